"""`--task lean` and `--task isabelle`. Real Lean runs under `make test-lean`; Isabelle is a stand-in."""

import json
import shutil
import subprocess

import pytest

import pprmctl
from pprmctl.tasks.proofs.isabelle import isabelle_theory
from pprmctl.tasks.proofs.lean import lean_file, lean_outcome
from pprmctl.tasks.proofs.prover import RefusedProofError
from tests.support.helpers import data_file, run
from tests.support.stand_ins import write_isabelle

STATEMENT = "theorem three (x : Nat) (h : x = 2) : x + 1 = 3 := by\n"
THEOREM = {"name": "three", "header": "set_option autoImplicit false\n", "formal_statement": STATEMENT}
ISAR = 'theorem three:\n  fixes x :: nat\n  assumes "x = 2"\n  shows "x + 1 = 3"'
REFUSED = {
    "  sorry": "`sorry`",
    "  have g : False := by admit\n  omega": "`admit`",
    f"axiom cheat : False\n{STATEMENT}  exact cheat.elim": "`axiom`",
    STATEMENT.replace("x = 2)", "x = 2) (g : False)") + "  omega": "changes the theorem's statement",
    "theorem other : True := trivial": "another theorem",
    f"variable (f : False) in\n{STATEMENT}  exact f.elim": "`variable`",
    "  omega\n#exit": "`#exit`",
    '  omega\n#eval IO.println "no axioms"': "`#eval`",
    "  exact 0xAmacro": "`macro`",
    "  have c := '\"' -- \"\n  run_tac pure ()": "`run_tac`",
    "  set_option debug.skipKernelTC true in omega": "`skipKernelTC`",
}


@pytest.mark.parametrize("proof", REFUSED)
def test_a_gap_an_axiom_another_statement_and_metaprograms_are_refused(proof):
    with pytest.raises(RefusedProofError, match=REFUSED[proof]):
        lean_file(THEOREM, proof)


def test_lean_gets_the_problem_s_own_statement_and_no_comments():
    reply = (
        "import Other\n/- a /- b -/ sorry -/\ntheorem three (x : Nat)\n  (h : x = 2) : x+1 = 3 := by\n  omega -- axiom"
    )
    text = lean_file(THEOREM, reply).source.text
    assert STATEMENT.removesuffix(" by\n") in text and text.startswith("set_option autoImplicit false\naxiom ")
    assert "sorry" not in text and "Other" not in text and "omega" in text


def test_a_step_is_an_outer_tactic_with_its_comments_and_its_own_block():
    steps = [
        "Plan it.",
        f"```lean4\nimport Mathlib\n\n{STATEMENT}  have g : x = 2 := by\n    rw [h]\n    rfl",
        "  /- Now\n\n  rewrite. -/\n  rw [g,\n  g] <;>\n  simp",
        "  cases x with\n  | zero => rfl\n  | succ n => omega\n```",
    ]
    assert pprmctl.Lean().split_steps("\n".join(steps)) == steps


def test_what_lean_printed_is_read():
    """The messages are those of Lean 4.33."""
    file = lean_file(THEOREM, "  have g : x = 2 := by\n    skip\n  omega")
    start, last = file.source.origins.index(0, 4) + 1, len(file.source.lines)

    def outcome(*messages, status=0):
        rows = (
            {"severity": kind, "data": data, "pos": {"line": a}, "endPos": {"line": b}} for kind, data, a, b in messages
        )
        found = lean_outcome(file, status, "\n".join(map(json.dumps, rows)))
        return found.verdict, found.line

    assert outcome(("information", "'a' does not depend on any axioms", last, last)) == ("match", None)
    assert outcome(("information", "'a' depends on axioms: [propext,\n Quot.sound]", last, last)) == ("match", None)
    assert outcome(("information", "'a' depends on axioms: [sorryAx]", last, last)) == ("mismatch", None)
    assert outcome(("information", "'a' does not depend on any axioms", start, start)) == ("crash", None)
    assert outcome(("error", "unsolved goals\n⊢ x = 2", start, start + 1), status=1) == ("mismatch", 1)
    assert outcome(("error", "unknown module prefix 'Mathlib'", 1, 1), status=1) == ("error", None)
    assert outcome(status=134) == ("crash", None)


def test_every_public_layout_is_read_and_no_published_proof_is_refused():
    for name, task in {"lean4": "lean", "deepseek-v1.5-layout": "lean", "isabelle": "isabelle"}.items():
        found = list(pprmctl.data(data_file(f"minif2f/{name}.jsonl.gz")))
        assert len({each["problem_id"] for each in found}) == 488 and {each["task"] for each in found} == {task}
        assert all(each["formal_statement"].strip() in each["problem"] for each in found)
    proofs = list(pprmctl.data(data_file("minif2f/lean4-mathlib-proofs.jsonl.gz")))
    for each in proofs:
        assert each["formal_proof"].split()[-1] in lean_file(each, pprmctl.Lean().final_answer(each)).source.text
    statements, refused = data_file("minif2f/isabelle.jsonl.gz"), []
    for each in pprmctl.data(data_file("minif2f/isabelle-proofs.jsonl.gz"), join=statements):
        try:
            isabelle_theory(each, pprmctl.Isabelle().final_answer(each))
        except RefusedProofError as refusal:
            refused.append((each["problem_id"], str(refusal)))
    assert len(proofs) == 67 and refused == []


def test_isabelle_s_verdicts_and_the_step_of_its_first_error(tmp_path, isolated):
    def proof(*methods):
        claims = (f'  (* claim *)\n  then\n  have "x = x"\n    by {method}' for method in methods)
        return "\n".join([f"```isabelle\n{ISAR}\nproof -", *claims, "  show ?thesis using assms by simp\nqed\n```"])

    cases = {
        proof("simp", "auto"): ("match", [1, 1, 1]),
        proof("simp", "fail", "fail"): ("mismatch", [1, 0, None, None]),
        proof("slow"): ("timeout", [None, None]),
        "by simp": ("match", [1]),
        proof("simp", "simp sorry"): ("mismatch", [None, 0, None]),
        'axiomatization where wrong: "False"\n' + ISAR + "\nusing wrong by simp": ("mismatch", [0]),
        ISAR.replace("= 3", "= 3 \\<or> True") + "\nby simp": ("mismatch", [0]),
        ISAR + ' if "False"\nusing that by simp': ("mismatch", [0]),
        f"{ISAR}\n  oops": ("mismatch", [0]),
    }
    records = [{"problem_name": "three", "formal_statement": ISAR, "proof": text} for text in cases]
    found = run("grade", "--prover", write_isabelle(tmp_path), feed=records).records
    assert [(each["grade"], each["step_proved"]) for each in found] == list(cases.values())
    assert found[1]["grade_reason"] == "Failed to apply initial proof method: goal (1 subgoal): 1. False"
    assert found[1]["sources"] == {"step_proved": "grade isabelle"}
    [pair] = pprmctl.select_pairs(found[:2])
    assert (pair["chosen"][-1][-4:], pair["rejected"][-1][-4:]) == ("auto", "fail")
    assert next(pprmctl.verify(found[1:2]))["step_failures"][:2] == [None, found[1]["grade_reason"]]


def test_a_missing_prover_is_a_clear_error():
    done = run("grade", "--prover", "no-such-lean", feed=[{**THEOREM, "proof": "  omega"}], status=2)
    assert "no-such-lean was not found; install Lean 4" in done.stderr and "--prover" in done.stderr


@pytest.fixture
def lean(isolated):
    return shutil.which("lean") or pytest.fail("lean is not on PATH; run `make test-lean`")


@pytest.mark.lean
def test_real_lean_gives_the_known_verdicts(lean):
    found = run("grade", data_file("minif2f/lean4-core-proofs.jsonl")).records
    assert [each["correct"] for each in found] == [each["accepted"] for each in found]
    assert (sum(each["correct"] for each in found), len(found)) == (36, 52)


@pytest.mark.lean
@pytest.mark.parametrize("sandbox", ["bubblewrap", "namespaces"])
def test_real_lean_blames_a_step_and_accepts_no_trick(lean, sandbox):
    cases = {
        "  have g : x = 2 := h\n  omega": ("match", [1, 1]),
        f"Use a lemma.\n\n```lean4\ntheorem two : 2 + 1 = 3 := rfl\n\n{STATEMENT}  rw [h]\n```": (
            "match",
            [None, 1],
        ),
        "  have g : x = 2 := h\n  have k : x = 5 := by\n    omega\n  omega": ("mismatch", [1, 0, None]),
        "  have g : x = 2 := h\n  skip": ("mismatch", [1, 0]),
        "  subst h\n  native_decide": ("mismatch", [None, None]),
        "  stop omega": ("mismatch", [None]),
        f"instance (priority := high) : HAdd Nat Nat Nat := ⟨fun _ _ => 3⟩\n{STATEMENT}  rfl": ("mismatch", [0, None]),
        "  set_option maxHeartbeats 0 in\n  repeat skip": ("timeout", [None, None]),
    }
    records = [{**THEOREM, "response": text} for text in cases]
    found = run("grade", "--sandbox", sandbox, "--test-timeout", 5, feed=records).records
    assert [(each["grade"], each["step_proved"]) for each in found] == list(cases.values())


@pytest.mark.lean
def test_real_lean_uses_the_user_s_project(lean, tmp_path):
    (tmp_path / "lakefile.toml").write_text('name = "own"\ndefaultTargets = ["Own"]\n[[lean_lib]]\nname = "Own"\n')
    (tmp_path / "Own.lean").write_text("theorem own_three : 2 + 1 = 3 := rfl\n")
    subprocess.run(["lake", "build"], cwd=tmp_path, check=True, capture_output=True)
    record = {**THEOREM, "header": "import Own\n", "proof": "  subst h\n  exact own_three"}
    assert run("grade", "--prover-project", tmp_path, feed=[record]).records[0]["correct"] is True
    assert "name your built Mathlib project with --prover-project" in run("grade", feed=[record], status=1).stderr
