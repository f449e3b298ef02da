"""Every public name. Each is also an attribute of `pprmctl`."""

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation.processbench import evaluate_processbench
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.models.generators.generator import Completion, Generator, Request
from pprmctl.models.language_model import LanguageModel
from pprmctl.pipeline.lazy_records import Records
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.signals.checks.checker import Checker, verify_solutions
from pprmctl.signals.combining.combined_rater import Combined
from pprmctl.signals.comparer import Comparer
from pprmctl.signals.judge.voting import Judge
from pprmctl.signals.pair_rm import PairRM
from pprmctl.signals.rater import Rater, Rating
from pprmctl.signals.reward_model.reward_rater import RewardModel
from pprmctl.signals.served_rater import ServedRater
from pprmctl.stages.build_graph import build_graph
from pprmctl.stages.calibrate import calibrate
from pprmctl.stages.combine import combine
from pprmctl.stages.data import data
from pprmctl.stages.demo import demo
from pprmctl.stages.doctor import doctor
from pprmctl.stages.eval_accuracy import eval_accuracy
from pprmctl.stages.eval_bon import eval_bon
from pprmctl.stages.eval_coverage import eval_coverage
from pprmctl.stages.eval_graph import eval_graph
from pprmctl.stages.eval_harness import eval_harness
from pprmctl.stages.eval_prmbench import eval_prmbench
from pprmctl.stages.eval_processbench import eval_processbench
from pprmctl.stages.eval_seeds import eval_seeds
from pprmctl.stages.export import export
from pprmctl.stages.filter import filter
from pprmctl.stages.grade import grade
from pprmctl.stages.judge import judge
from pprmctl.stages.repair import repair
from pprmctl.stages.report import report
from pprmctl.stages.rollout import rollout
from pprmctl.stages.sample import sample
from pprmctl.stages.score import score
from pprmctl.stages.search import search
from pprmctl.stages.select_pairs import select_pairs
from pprmctl.stages.select_uncertain import select_uncertain
from pprmctl.stages.serve import serve
from pprmctl.stages.show import show
from pprmctl.stages.stats import stats
from pprmctl.stages.train_policy import train_policy
from pprmctl.stages.train_rm import train_rm
from pprmctl.stages.verify import verify
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.maths.grader import Grader
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.physics.physics_task import Physics
from pprmctl.tasks.proofs.proof_tasks import Isabelle, Lean
from pprmctl.tasks.solutions import read_records
from pprmctl.tasks.task import Task

__all__ = [
    "Calibration",
    "Checker",
    "Code",
    "Combined",
    "Comparer",
    "Completion",
    "Generator",
    "Grader",
    "GraphBuilder",
    "Isabelle",
    "Judge",
    "LanguageModel",
    "Lean",
    "Maths",
    "PairRM",
    "Physics",
    "PprmctlError",
    "Provenance",
    "Rater",
    "Rating",
    "RecordError",
    "Records",
    "Request",
    "RewardModel",
    "ServedRater",
    "Task",
    "UsageError",
    "build_graph",
    "calibrate",
    "combine",
    "data",
    "demo",
    "doctor",
    "eval_accuracy",
    "eval_bon",
    "eval_coverage",
    "eval_graph",
    "eval_harness",
    "eval_prmbench",
    "eval_processbench",
    "eval_seeds",
    "evaluate_processbench",
    "export",
    "filter",
    "grade",
    "judge",
    "provenance_of",
    "read_calibration",
    "read_records",
    "read_weights",
    "repair",
    "report",
    "rollout",
    "sample",
    "score",
    "search",
    "select_pairs",
    "select_uncertain",
    "serve",
    "show",
    "stats",
    "train_policy",
    "train_rm",
    "verify",
    "verify_solutions",
]
