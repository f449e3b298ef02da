"""Fuzzes the reading and checking of steps: `python -m tests.support.fuzzing -max_total_time=120`, with atheris.

A finding is an exception, a check that breaks its contract, or (by libFuzzer's limits) a hang or a large allocation.
"""

import sys

# Fragments reach the parser's inner rules far sooner than bytes do.
_NOTATION = r"""
0 1 2 3 7 10 99 400 4096 999999999 0.5 .33 1,000 1.414... 0.\overline{3} x y n i e a_1 AB f(x) f(2) C(
+ - * / ^ _ ! % ( ) [ ] { } | , . : $ $$ & = = = < > ≈ ≡ ≠ ÷ × ° ² << >> ^{ _{ ^\circ ^{-1}
\( \) \[ \] \\ \frac \frac{ }{ \sqrt{ \sqrt[3] \binom \pi \pm \le \pmod{7} \mod \sum_{k=1}^{ \prod_{k=1}^
\sin \tan \arccos \log \log_ \ln \exp \gcd( lcm( \lfloor \rfloor \text{ \boxed{ \implies \begin{align}
"""
FRAGMENTS = [
    *_NOTATION.split(),
    *(" ", " ", "\n", " hours", " minutes", " cents", " of ", " so ", " Simplifying, ", " Total", " base ", " modulo "),
    *(" is prime", " is divisible by ", " remainder ", "The gcd of ", " and ", " is ", " complex ", "\0", "\0"),
    *(
        " Substituting ",
        " we get ",
        " Adding the equations, ",
        " Solving this system, ",
        " By AM-GM, ",
        " For ",
        " Let ",
    ),
    *(" The roots are ", "The divisors of ", " are ", " The answer is ", " where ", " as ", "A", "B", "f'(x)", '"'),
    *(r"\begin{pmatrix}", r"\end{pmatrix}", r"\max(", r"\equiv", r"\mid"),
]


def check(text):
    """NUL parts the problem and the steps."""
    from pprmctl.signals.checker import verify_solutions

    problem, *steps = text.split("\0") if "\0" in text else ("", text)
    for record in verify_solutions([{"id": name, "problem": problem, "steps": steps} for name in "ab"]):
        assert len(record["step_checks"]) == len(record["step_support"]) == len(steps)
        for value, failure in zip(record["step_checks"], record["step_failures"], strict=True):
            assert value in (0, 1, None)
            assert (value == 0) == bool(failure)
            assert len(failure or "") <= 200
        assert all(0 <= value <= 1 for value in record["step_consistency"])


def check_bytes(data):
    """ASCII stands for itself, and any other byte for a fragment."""
    check("".join(chr(byte) if byte < 128 else FRAGMENTS[(byte - 128) % len(FRAGMENTS)] for byte in data))


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["pprmctl.checks"]):
        import pprmctl.signals.checker  # noqa: F401

    atheris.Setup([sys.argv[0], "-timeout=20", "-rss_limit_mb=1024", "-max_len=400", *sys.argv[1:]], check_bytes)
    atheris.Fuzz()
