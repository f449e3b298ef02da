from typing import Annotated, Literal

import typer

from pprmctl.cli.session import Session


def demo(
    session: Session,
    model: Annotated[
        str | None,
        typer.Option(
            "-m",
            "--model",
            metavar="MODEL",
            help="Default: Qwen2.5-Math-1.5B-Instruct on a GPU, else SmolLM2-135M-Instruct.",
        ),
    ] = None,
    problems: Annotated[
        Literal["easy", "hard"] | None,
        typer.Option(help="The model must solve them only some of the time. Default: hard on a GPU, else easy."),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N problems of each file.")] = None,
) -> None:
    """Run the whole pipeline, small: label, pair, train, evaluate and filter. Its files go to a new folder here.

    Example: pprmctl demo
    """
    from pprmctl.cli.demo_run import Demo

    Demo(session, model, problems, limit).run()
