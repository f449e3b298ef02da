"""Where a trainer's memory plan gets its GPUs from: before the input is read, in a dry run, and in the run itself."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.models.devices.claims import gpus_at_hand, release_memory, training_dtype
from pprmctl.models.devices.inference import number_width
from pprmctl.models.devices.memory_plan import Box, Choices, Job
from pprmctl.models.devices.shape import if_measurable
from pprmctl.models.prompts import estimated_tokens
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row
from pprmctl.records.observations import in_context
from pprmctl.training.world import World, is_rank

# Dense mathematics has this many more tokens than the usual estimate, and a plan must allow for the worst.
_DENSE_MARGIN = 1.2
_PROMPT_TOKENS = 64
# What a plan assumes of input that it has not seen: the longest solution with its problem, and the longest prompt.
ASSUMED_TOKENS, ASSUMED_PROMPT_TOKENS = 2048, 1024


def training_width(model: ModelSettings) -> int:
    """Returns the bytes of one number in training's arithmetic, which is float32 on a GPU without bfloat16."""
    devices = gpus_at_hand(model.device)
    return training_dtype(model.dtype, devices[0]).itemsize if devices else number_width(model)


def _box_at_hand(model: ModelSettings) -> Box | None:
    """The GPUs that the run would have if all were empty, as they will be once the stage before it has ended."""
    if not (devices := gpus_at_hand(model.device)):
        return None
    box = Box.of(devices).emptied()
    return replace(box, count=int(os.environ["WORLD_SIZE"])) if is_rank() else box


def refuse_early(job: Callable[[int], Job], model: ModelSettings) -> None:
    """Refuses a job that these GPUs cannot hold, whatever its input turns out to be."""
    if model.memory_check and (box := _box_at_hand(model)) and (planned := if_measurable(lambda: job(1))):
        planned.refuse_unless_it_fits(box)


def dry_run(
    run: Run, job: Callable[[int | None], Any], longest: int | None, gpus: str | None, model: ModelSettings
) -> Record | None:
    """Gives the plan for the GPUs described, or else this machine's. `longest` is from the input, if there is any."""
    if not (box := Box.described(gpus) if gpus else _box_at_hand(model)):
        raise UsageError("there is no GPU here to plan for; describe yours, as in `gpus='8x80'`")
    report = (planned := job(longest)).report(box)
    report |= {"remedies": list(map(run.spell, report["remedies"])), "longest_tokens": planned.longest}
    return run.outputs.write_object(None, {**report, "lengths_from_input": longest is not None})


def longest_example(rows: Iterable[Row], fields: tuple[str, ...]) -> int | None:
    """Estimates, with no tokenizer, the most tokens in a problem and one of these fields. None if there is no row."""

    def size(record: Record) -> int:
        texts = (
            "\n\n".join([record["problem"], *(in_context(record, name) if record.get(name) else ())])
            for name in ("", *fields)
        )
        return _PROMPT_TOKENS + round(_DENSE_MARGIN * max(map(estimated_tokens, texts)))

    return max((size(row.record) for row in rows), default=None)


def settle_memory(job: Callable[[], Job], model: ModelSettings, world: World) -> Choices:
    """Returns the settings that fit the fullest GPU of the run, alike in every process. A CPU needs none."""
    if world.device.type != "cuda" or (planned := if_measurable(job)) is None:
        return {}
    release_memory()
    fullest = min(world.gather([Box.of([world.device])]), key=lambda box: box.free)
    return planned.settle(replace(fullest, count=world.size), check=model.memory_check)
