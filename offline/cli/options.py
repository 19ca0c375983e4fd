"""What the commands that train share."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analog_depth_ros.cli.options import (
    Command,
)
from analog_depth_ros.io.files import claim

if TYPE_CHECKING:
    from accelerate import Accelerator

    from offline.training import Schedule

Options = dict[str, Any]
COUNT = click.IntRange(1)


def training_options(command: Command) -> Command:
    """The command gets these in its `**options`, for `begin` and `schedule`."""
    for option in (
        click.option("--overwrite", is_flag=True, help="Start again, instead of resuming."),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
        click.option(
            "--precision",
            type=click.Choice(["auto", "fp32", "bf16", "fp16"]),
            default="auto",
            show_default=True,
        ),
        click.option(
            "--validate-every", type=COUNT, help="Steps between checkpoints.  [default: a tenth]"
        ),
        click.option("--rate", type=click.FloatRange(0, min_open=True), help="The learning rate."),
        click.option("--batch", type=COUNT, help="Samples in a step, for each process."),
        click.option("--steps", type=COUNT, help="The length of the run."),
        click.option(
            "--preset",
            type=click.Choice(["default", "paper"]),
            default="default",
            show_default=True,
        ),
    ):
        command = option(command)
    return command


def begin(
    out: Path, sources: Sequence[str], options: Options, stages: Sequence[str] = ("",)
) -> "Accelerator":
    """`stages` are the folders in `out` that the command trains in. Nothing else is its own."""
    from offline.training import CHECKPOINT, start

    accelerator = start(options["precision"])
    patterns = (CHECKPOINT, f"trial[0-9]*/{CHECKPOINT}")
    checkpoints = [
        file for stage in stages for each in patterns for file in (out / stage).glob(each)
    ]
    # Only a run that goes on from a checkpoint may write over what is there.
    first = out / stages[0] / ("trial0" if options.get("search") and not stages[0] else "")
    resumes = (first / CHECKPOINT).exists() and not options.get("patch")
    claim(out, options["overwrite"] or resumes, [Path(name) for name in sources if name])
    accelerator.wait_for_everyone()
    for file in checkpoints if options["overwrite"] and accelerator.is_main_process else ():
        file.unlink()
    accelerator.wait_for_everyone()
    return accelerator


def schedule(
    options: Options,
    accelerator: "Accelerator",
    steps: int,
    batch: int,
    rate: float,
    paper_samples: int,
) -> "Schedule":
    """The papers count in epochs, which `paper_samples` turns into steps."""
    from offline.training import Schedule

    batch, paper = options["batch"] or batch, options["preset"] == "paper"
    steps = math.ceil(paper_samples / (batch * accelerator.num_processes)) if paper else steps
    return Schedule(
        steps=options["steps"] or steps,
        batch=batch,
        rate=options["rate"] or rate,
        decay=not paper,
        validate_every=options["validate_every"] or 0,
        precision=accelerator.mixed_precision,
        seed=options["seed"],
    )
