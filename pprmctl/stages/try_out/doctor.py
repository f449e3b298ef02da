from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.reports.tables import Report
from pprmctl.settings import option
from pprmctl.stages.calls import run_stage
from pprmctl.stages.results import Result, ResultSettings, publish
from pprmctl.stages.stage import Stage
from pprmctl.stages.try_out.doctor_checks import findings


def doctor(*, self_test: bool | None = None, **settings: Any) -> Result:
    """Say what this machine can run, and how to mend whatever is missing or in conflict.

    It fails only if a package that every model command needs is broken, or if a check of --self-test fails.

    Example: pprmctl doctor

    `settings` takes the other flags of `pprmctl doctor --help` as keywords.

    >>> [check["status"] for check in pprmctl.doctor()["checks"] if check["name"] == "torch"]
    ['ok']
    """
    return run_stage(DoctorStage, None, self_test=self_test, **settings)


def _reports(result: Result) -> list[Report]:
    rows: Any = [[check["name"], check["status"], check["found"]] for check in result["checks"]]
    cures: Any = [f"{check['name']}: {check['cure']}" for check in result["checks"] if check["cure"]]
    return [Report("This machine", ["", "status", "found"], rows, cures, numeric=False)]


@dataclass(kw_only=True)
class DoctorStage(Stage[Result]):
    """Runs the checks, and fails if one shows a fault."""

    name = "doctor"

    shown: ResultSettings
    self_test: bool = option(
        "Also run each path that this machine could take, on tiny random models. It takes a few minutes, and "
        "downloads nothing.",
        default=False,
    )

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        found = list(findings())
        if self.self_test and not any(finding.status == "broken" for finding in found):
            from pprmctl.stages.try_out.self_test import self_test

            found += self_test()
        result = publish(run, self, self.shown, {"checks": list(map(asdict, found))}, _reports)
        if broken := [f"{finding.name} ({finding.cure})" for finding in found if finding.status == "broken"]:
            raise PprmctlError(f"broken: {', '.join(broken)}")
        if failed := [finding.name for finding in found if finding.status == "failed"]:
            raise PprmctlError(f"the self-test failed in: {', '.join(failed)}; please report it, with the table")
        return result
