import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.serving.settings import ServerSettings, TrainerRewardSettings
from pprmctl.signals.lookup import named_rater, refuse_model_at_chance
from pprmctl.signals.served_rater import KEY_VARIABLE
from pprmctl.stages.calls import Model, run_stage
from pprmctl.stages.stage import Stage
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.grading import RunGrader

_log = logging.getLogger(__name__)


def serve(*, model: Model, host: str | None = None, port: int | None = None, **settings: Any) -> None:
    """Serve a reward model, or any other rater, over HTTP.

    POST /score takes and returns {"records": [...]}, as `score` would write them. POST /get_reward is OpenRLHF's
    protocol, and the only route that uses gold answers: a right solution gets more than any wrong one. GET /health
    states the rater and the limits. Other commands take the server's URL as their reward model.

    It batches all callers' records together. On SIGTERM it has 20 seconds to finish its requests, and ends.

    Example: pprmctl serve -m Qwen/Qwen2.5-Math-PRM-7B --port 8700

    `settings` takes the other flags of `pprmctl serve --help` as keywords.

    >>> pprmctl.serve(model="prm/", port=8700)  # doctest: +SKIP
    """
    run_stage(ServeStage, None, model=model, host=host, port=port, **settings)


@dataclass(kw_only=True)
class ServeStage(Stage[None]):
    """Loads a rater, and answers requests until it is stopped."""

    name = "serve"

    server: ServerSettings
    reward: TrainerRewardSettings

    def execute(self, run: Run, sources: Sequence[Source]) -> None:
        from pprmctl.serving.app import build_app
        from pprmctl.serving.listening import bound_socket, serve_until_stopped, url_of

        task = chosen_task(self.reward.task_choice, self.reward.grading)
        server = replace(self.server, api_key=self.server.api_key or os.environ.get(KEY_VARIABLE, "").strip())
        if server.open_access and server.api_key:
            raise UsageError(f"`open_access=True` contradicts the key in `api_key=` or {KEY_VARIABLE}; leave one out")
        if not (server.api_key or server.open_access or server.is_local):
            raise UsageError(
                f"with `host={server.host!r}`, anyone who can reach this machine could use the server; "
                f"set {KEY_VARIABLE}, or add `open_access=True`"
            )
        listener = run.enter_context(bound_socket(server.host, server.port))
        refuse_model_at_chance(self.reward.rating)
        served = named_rater(self.reward.rating, reuse_prefixes=True)
        with served as rater, RunGrader(task, self.reward.grading) as grader:
            limits = "{records:,} records or {bytes:,} bytes a request, and {queue:,} records queued"
            _log.info("serving %s at %s; at most %s", rater.name, url_of(listener), limits.format(**server.limits))
            serve_until_stopped(build_app(rater, grader, server, self.reward.outcome), listener)
