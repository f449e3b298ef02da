"""The unfinished runs in tests/stored/."""

from tests.support import samples


def _in(folder, lines):
    return {f"{folder}/{name}": line for name, line in lines.items()}


# The command line that began each run, by the run's place in tests/stored/.
KILLED = _in("unfinished-2", samples.EARLIER_KILLED) | _in("2c50dd3/unfinished", samples.KILLED)
KILLED["unfinished-3/sample"] = f"sample {samples.POLICY} -n 2 --seed 1 problems.jsonl"
KILLED["unfinished-4/sample-budget"] = f"sample {samples.POLICY} -n 2 --max-tokens 60 problems.jsonl"
KILLED |= {f"unfinished-{version}/sample": KILLED["unfinished-3/sample"] for version in (5, 6, 7)}
KILLED_WAITING = _in("2c50dd3/unfinished", samples.KILLED_WAITING)
KILLED_TRAINING = _in("unfinished-2", samples.EARLIER_KILLED_TRAINING)
KILLED_TRAINING |= _in("2c50dd3/unfinished", samples.KILLED_TRAINING)
KILLED_PLAYING = _in("2c50dd3/unfinished", samples.KILLED_PLAYING)
