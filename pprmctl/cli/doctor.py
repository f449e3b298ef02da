from dataclasses import asdict
from typing import Any

from pprmctl.cli.flags import ResultSettings
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError


def doctor(session: Session, shown: ResultSettings) -> None:
    """Say what this machine can run, what is missing or clashes, and the cure for each.

    It exits with 1 only if a package that every model command needs is broken.

    Example: pprmctl doctor
    """
    from pprmctl.cli.results import print_result
    from pprmctl.reports.tables import Report
    from pprmctl.stages.doctor_checks import findings

    def reports(result: dict[str, Any]) -> list[Report]:
        rows: Any = [[check["name"], check["status"], check["found"]] for check in result["checks"]]
        cures: Any = [f"{check['name']}: {check['cure']}" for check in result["checks"] if check["cure"]]
        return [Report("This machine", ["", "status", "found"], rows, cures, numeric=False)]

    found = list(findings())
    print_result(session, {"checks": list(map(asdict, found))}, reports, shown)
    if broken := [finding.name for finding in found if finding.status == "broken"]:
        raise PprmctlError(f"broken: {', '.join(broken)}; the cures are above")
