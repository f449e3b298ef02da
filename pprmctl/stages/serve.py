import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pprmctl.files.reading import Source
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings
from pprmctl.pipeline.runner import Run
from pprmctl.serving.settings import OutcomeSettings, ServerSettings
from pprmctl.signals.combining.settings import OtherRaterSettings
from pprmctl.signals.lookup import plan_raters
from pprmctl.signals.served_rater import KEY_VARIABLE
from pprmctl.stages.stage import Stage
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.tasks.user_grader import chosen_task, open_grader

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class ServeStage(Stage):
    """Serve a reward model, or any other rater, over HTTP.

    POST /score takes and returns {"records": [...]}, as `score` would write them. POST /get_reward is OpenRLHF's
    protocol. GET /health states the rater and the limits. Other commands take the server's URL as their reward model.

    It batches all callers' records together. On SIGTERM it finishes the requests that it has, and ends.

    Example: pprmctl serve -m Qwen/Qwen2.5-Math-PRM-7B --port 8700

    >>> pprmctl.serve(model="prm/", port=8700)  # doctest: +SKIP
    """

    main_flags = ("--model", "--host", "--port")
    returns = "None"

    model: ModelSettings
    server: ServerSettings
    layout: FormatSettings
    others: OtherRaterSettings
    outcome: OutcomeSettings
    packing: PackingSettings
    engine: EngineSettings
    task_choice: TaskSettings
    grading: GraderSettings

    def execute(self, run: Run, sources: Sequence[Source]) -> None:
        from pprmctl.serving.app import build_app
        from pprmctl.serving.listening import bound_socket, is_local, serve, url_of

        task = chosen_task(self.task_choice, self.grading)
        server = replace(self.server, api_key=self.server.api_key or os.environ.get(KEY_VARIABLE, "").strip())
        listener = run.enter_context(bound_socket(server.host, server.port))
        if not (is_local(listener) or server.api_key):
            _log.warning("anyone who can reach this machine can use the server; set %s", KEY_VARIABLE)
        settings = self.model, self.others, self.layout, self.packing, self.engine
        plan = plan_raters(*settings, lambda: None, reuse_prefixes=True)
        with plan.start() as rater, open_grader(task, self.grading) as grader:
            limits = "{records:,} records or {bytes:,} bytes a request, and {queue:,} records queued"
            _log.info("serving %s at %s; at most %s", rater.name, url_of(listener), limits.format(**server.limits))
            serve(build_app(rater, grader, server, self.outcome), listener)
