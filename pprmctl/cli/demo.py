from pprmctl.cli.session import Session


def demo(session: Session) -> None:
    """x"""
