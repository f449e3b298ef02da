from pprmctl.cli.flags import Files, Grouped, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.signals.settings import PairSettings, QSettings


def select_pairs(
    session: Session,
    signal: SignalSettings,
    pairing: PairSettings,
    q: QSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    grouped: Grouped = False,
) -> None:
    """Pair good steps with bad ones at the same depth, siblings first.

    Example: pprmctl select-pairs tree.jsonl -o pairs.jsonl
    """
    from pprmctl.pipeline.grouping import by_problem
    from pprmctl.records.signals import LABELS, SignalChoice
    from pprmctl.signals import pairs

    choice = SignalChoice(signal.signal, signal.threshold, LABELS, needs=("problem", "steps"), besides=pairing.agree)
    checks = [choice.check, *([SignalChoice(pairing.agree, None).check] if pairing.agree else [])]
    reader = session.reader(files, lambda record: [check(record) for check in checks], reading)
    with session.stage(reader, output, signal, pairing, q) as stage:
        for task in stage.tasks(by_problem(reader, grouped=grouped), "problems") or ():
            selected = pairs.select_pairs(task.records, choice.signal, pairing, q)
            session.tally["problems without a pair"] += not selected
            stage.finish(task, selected)
