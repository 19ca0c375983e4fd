"""`python -m offline COMMAND`. Commands import their work late, so `--help` is instant."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analog_depth_ros.cli.options import (
    NOISES,
    Command,
    Commands,
    bank_option,
    configured,
    out_option,
    overwrite_option,
)
from analog_depth_ros.config import Config
from analog_depth_ros.io.files import claim

if TYPE_CHECKING:
    from accelerate import Accelerator

    from offline.training import Schedule

main = Commands(
    "offline",
    help="Noise banks, distillation, fine-tuning and patch attacks.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COUNT = click.IntRange(1)


def training_options(command: Command) -> Command:
    """The command gets these in its `**options`, for `_start` and `_schedule`."""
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


def _start(out: Path, sources: Sequence[str], options: dict[str, Any]) -> "Accelerator":
    from offline.training import CHECKPOINT, start

    accelerator = start(options["precision"])
    resuming = (out / CHECKPOINT).exists()
    claim(out, options["overwrite"] or resuming, [Path(source) for source in sources if source])
    accelerator.wait_for_everyone()
    if options["overwrite"] and accelerator.is_main_process:
        (out / CHECKPOINT).unlink(missing_ok=True)
    accelerator.wait_for_everyone()
    return accelerator


def _schedule(
    options: dict[str, Any],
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


@main.command("noise-bank")
@click.argument("videos", metavar="VIDEO...", nargs=-1, required=True)
@out_option("The bank's folder.")
@overwrite_option
def noise_bank(videos: Sequence[str], out: Path, overwrite: bool) -> None:
    """Keep the noise of a link, from recordings of a clamped camera."""
    claim(out, overwrite, [Path(video) for video in videos])
    from offline.noise.bank import build_bank

    bank, analysis = build_bank(list(dict.fromkeys(videos)), out)
    figures = ", ".join(f"{name} {value:.3f}" for name, value in analysis.figures().items())
    click.echo(f"Wrote {out}: {bank.count} residuals, {figures}. See {out / 'report.html'}")


@main.command()
@click.argument("clean", metavar="CLEAN...", nargs=-1, required=True)
@out_option("The adapter's folder. A run that was stopped goes on from it.")
@click.option(
    "--noise", type=NOISES, help="[default: analog; analog+bank with --bank; bank in the paper]"
)
@bank_option
@click.option(
    "--rank", type=click.IntRange(1, 256), default=8, show_default=True, help="Alpha is twice this."
)
@training_options
@configured("model")
def distill(
    clean: Sequence[str],
    out: Path,
    noise: str | None,
    bank: Path | None,
    rank: int,
    config: Config,
    **options: Any,
) -> None:
    """Train a LoRA adapter that sees through a link's noise."""
    from analog_depth_ros.engines.torch_runtime import describe
    from analog_depth_ros.evaluate.report import write_report
    from analog_depth_ros.models.load import Weights
    from offline.datasets.find import open_clips
    from offline.distill import Distillation, Recipe
    from offline.training import train

    accelerator = _start(out, [*clean, config.model, str(bank or "")], options)
    paper = options["preset"] == "paper"
    weights = Weights.find(config)
    model = weights.load()
    recipe = Recipe(noise or ("analog+bank" if bank else "analog"), bank, rank, 2 * rank)
    if paper:
        config = replace(config, size=config.size or "476x476")
        recipe = replace(
            recipe, noise=noise or "bank", stride=5, posed=model.multi_view, clean_share=0
        )
    spec = describe(model, weights, config)
    clips = open_clips(clean, spec.size, with_poses=recipe.posed)
    job = Distillation(weights, model, spec, clips, recipe, options["seed"])
    schedule = _schedule(options, accelerator, 2000, 4, 1e-4 if paper else 1e-3, 10 * job.moments)
    about = {"footage": [(clip.name, len(clip)) for clip in clips]} | asdict(spec) | asdict(recipe)
    history = train(job, schedule, accelerator, out, about)
    if accelerator.is_main_process:
        write_report(out, f"Adapter for {spec}", [history.section("drift")], asdict(history))
        before, (step, after) = history.validations[0][1], history.best
        click.echo(f"Wrote {out}: drift {before:.4f} at the start, and {after:.4f} at step {step}.")
