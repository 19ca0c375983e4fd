"""One distillation step against a plain loop on the official code with two copies of the model.

python -m benchmarks.training_step MODEL_FOLDER FOOTAGE   (same batch, size and precision)
"""

import tempfile
import time
from pathlib import Path

import click
import peft
import torch

from analog_depth_ros.config import Config
from analog_depth_ros.engines.torch_runtime import describe
from analog_depth_ros.models.load import Weights
from benchmarks.stored import print_row
from offline import losses
from offline.datasets.find import open_clips
from offline.distill import Distillation, Recipe
from offline.training import Schedule, start, train
from tests.official import load_official


def plain_step_seconds(folder, spec, steps, accelerator):
    teacher = load_official(folder).to(accelerator.device)
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=r"backbone.*attn\.(qkv|proj)")
    student = peft.get_peft_model(load_official(folder), lora).to(accelerator.device)
    optimizer = torch.optim.AdamW([each for each in student.parameters() if each.requires_grad])
    clean = torch.randn(4, spec.views, 3, *spec.size[::-1], device=accelerator.device)
    for step in range(steps + 1):
        if step == 1:
            began = time.perf_counter()
        with accelerator.autocast():
            with torch.no_grad():
                target = teacher(clean, ref_view_strategy="first").depth
            found = student(clean + 0.1 * torch.randn_like(clean), ref_view_strategy="first").depth
        loss = losses.distillation(found.float(), target.float()).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    return (time.perf_counter() - began) / steps


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("footage")
@click.option("--size", default="224x168")
@click.option("--steps", default=6)
@click.option("--precision", default="auto")
def main(model, footage, size, steps, precision):
    accelerator, config = start(precision), Config(model=str(model), size=size)
    weights = Weights.find(config)
    spec = describe(network := weights.load(), weights, config)
    job = Distillation(weights, network, spec, open_clips([footage], spec.size), Recipe(), 0)
    with tempfile.TemporaryDirectory() as folder:
        history = train(
            job, Schedule(steps, 4, 1e-4, validate_every=steps), accelerator, Path(folder), {}
        )
    ours, plain = history.seconds / steps, plain_step_seconds(model, spec, steps, accelerator)
    print_row("Precision", "Ours (s)", "Loading and noise", "Plain loop (s)", "Faster by")
    print_row(
        accelerator.mixed_precision,
        ours,
        f"{history.loading_seconds / history.seconds:.1%}",
        plain,
        f"{plain / ours:.2f}x",
    )


if __name__ == "__main__":
    main()
