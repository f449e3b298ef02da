"""Every public name. Each is also an attribute of `pprmctl`.

A function and its command give equal results, except that a score's last digits depend on what shared its batch. None
stands for a keyword that is not given, and NumPy's arrays and numbers count as lists and numbers. Loading keywords,
such as `device`, do not apply to a model that is already loaded. Training in several processes needs its reward model
as a name. The functions leave the caller's streams, signal handlers and logging settings alone.
"""

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation.processbench import evaluate_processbench
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.models.generator import Completion, Generator, Request
from pprmctl.models.language_model import LanguageModel
from pprmctl.pipeline.lazy_records import Records
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.signals.checker import Checker, verify_solutions
from pprmctl.signals.combining.combined_rater import Combined
from pprmctl.signals.comparer import Comparer
from pprmctl.signals.judges.judge import Judge
from pprmctl.signals.pair_rm import PairRM
from pprmctl.signals.rater import Rater, Rating
from pprmctl.signals.reward_model.reward_rater import RewardModel
from pprmctl.signals.served_rater import ServedRater
from pprmctl.stages.evaluate.eval_accuracy import eval_accuracy
from pprmctl.stages.evaluate.eval_bon import eval_bon
from pprmctl.stages.evaluate.eval_coverage import eval_coverage
from pprmctl.stages.evaluate.eval_graph import eval_graph
from pprmctl.stages.evaluate.eval_harness import eval_harness
from pprmctl.stages.evaluate.eval_prmbench import eval_prmbench
from pprmctl.stages.evaluate.eval_processbench import eval_processbench
from pprmctl.stages.evaluate.eval_robustness import eval_robustness
from pprmctl.stages.evaluate.eval_seeds import eval_seeds
from pprmctl.stages.filter.build_graph import build_graph
from pprmctl.stages.filter.calibrate import calibrate
from pprmctl.stages.filter.filter import filter
from pprmctl.stages.rate.combine import combine
from pprmctl.stages.rate.judge import judge
from pprmctl.stages.rate.label import label
from pprmctl.stages.rate.rollout import rollout
from pprmctl.stages.rate.score import score
from pprmctl.stages.rate.serve import serve
from pprmctl.stages.rate.verify import verify
from pprmctl.stages.solve.data import data
from pprmctl.stages.solve.grade import grade
from pprmctl.stages.solve.pick import pick
from pprmctl.stages.solve.repair import repair
from pprmctl.stages.solve.sample import sample
from pprmctl.stages.solve.search import search
from pprmctl.stages.train.export import export
from pprmctl.stages.train.select_pairs import select_pairs
from pprmctl.stages.train.select_uncertain import select_uncertain
from pprmctl.stages.train.train_policy import train_policy
from pprmctl.stages.train.train_rm import train_rm
from pprmctl.stages.try_out.demo import demo
from pprmctl.stages.try_out.doctor import doctor
from pprmctl.stages.view.report import report
from pprmctl.stages.view.show import show
from pprmctl.stages.view.stats import stats
from pprmctl.tasks.agent import Agent
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.maths.grader import Grader
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.physics.physics_task import Physics
from pprmctl.tasks.proofs.proof_tasks import Isabelle, Lean
from pprmctl.tasks.solutions import read_records
from pprmctl.tasks.task import Task

__all__ = [
    "Agent",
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
    "eval_robustness",
    "eval_seeds",
    "evaluate_processbench",
    "export",
    "filter",
    "grade",
    "judge",
    "label",
    "pick",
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
