"""Train one patch that spoils a model's depth wherever it is placed."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from analog_depth_ros.evaluation.report import Section
from analog_depth_ros.evaluation.sections import HEADS, STRIP_NOTE
from analog_depth_ros.files.writing import staged
from offline.datasets.clip import Clip, FrameSet, footage_of
from offline.datasets.splits import split
from offline.losses import ATTACK_LOSSES
from offline.patch import Pyramid
from offline.target import Target
from offline.training import Batch, History, Job, Schedule, batch_of, train

PATCH = "patch.png"
VALIDATION_FRAMES = 8


class Attack(Job):
    files = (PATCH,)
    start_counts = False  # a grey disc would pass for an attack that the model withstands

    def __init__(
        self, target: Target, patch: Pyramid, clips: Sequence[Clip], loss: str, outside: bool
    ) -> None:
        super().__init__()
        self.target, self.patch, self.loss, self.outside = target, patch, loss, outside
        self.training_set, self.held_out = map(FrameSet, split(clips))
        self.frame_count = len(self.training_set)
        self._alignments: dict[int, Tensor] = {}

    def sample(self, index: int, seed: int) -> Batch:
        sample = self.target.sample(*self.training_set[index], seed)
        return sample | {"index": torch.tensor(index)}

    def prepare(self, batch: Batch) -> Batch:
        if self.target.spec.metric_focal_px:
            return batch
        for row, index in enumerate(indices := batch["index"].tolist()):
            if index not in self._alignments:
                one = {name: tensor[row, None] for name, tensor in batch.items()}
                clean = self.target.raw(one["images"] / 255)
                self._alignments[index] = self.target.alignment(clean, one)
        return batch | {"alignment": torch.cat([self._alignments[index] for index in indices])}

    def _error(self, batch: Batch, loss: str) -> Tensor:
        depth, disc, _ = self.target.attacked(self.patch.patch(), batch)
        truth = batch["depth"].masked_fill(disc & self.outside, torch.nan)
        cap_m = self.target.cap_m
        return ATTACK_LOSSES[loss](depth.clamp(0.01, cap_m), truth.clamp(max=cap_m))

    def forward(self, batch: Batch) -> Tensor:
        return -self._error(batch, self.loss)

    def validate(self, device: torch.device) -> float:
        """Minus the AbsRel, whatever the loss, so that a search can compare losses."""
        errors = []
        for index in self.held_out.spread(VALIDATION_FRAMES):
            sample = self.target.sample(*self.held_out[index], index)
            sample["index"] = torch.tensor(-1 - index)
            with torch.autocast(device.type, enabled=False):
                batch = self.prepare(batch_of([sample], device))
            errors.append(self._error(batch, "abs_rel"))
        return -float(torch.stack(errors).mean())

    def save(self, folder: Path) -> None:
        self.patch.patch().save(folder / PATCH)


def train_patch(
    target: Target,
    clips: Sequence[Clip],
    schedule: Schedule,
    accelerator: Accelerator,
    folder: Path,
    settings: dict[str, Any],
    trials: int = 0,
    restart: Callable[[], None] | None = None,
) -> tuple[History, list[dict[str, Any]]]:
    """`settings` has `loss`, `additive` and `outside`. Each trial draws another loss and rate."""
    random = np.random.default_rng(schedule.seed)
    plans = [(settings["loss"], schedule.rate)]
    plans += [
        (str(random.choice(list(ATTACK_LOSSES))), schedule.rate * 10 ** random.uniform(-1, 1))
        for _ in range(trials)
    ]
    histories, rows = [], []
    for index, (loss, rate) in enumerate(plans):
        job = Attack(target, Pyramid(settings["additive"]), clips, loss, settings["outside"])
        about = settings | {"loss": loss, "model": str(target.spec), "footage": footage_of(clips)}
        about |= {"cap_m": target.cap_m, "every_view": target.every_view}
        out = folder / f"trial{index}" if trials else folder
        histories.append(train(job, replace(schedule, rate=rate), accelerator, out, about, restart))
        if accelerator.is_main_process:
            abs_rel = -histories[-1].best[1]
            rows.append({"Trial": index, "Loss": loss, "Rate": rate, "Validation AbsRel": abs_rel})
    best = max(range(len(rows)), key=lambda index: rows[index]["Validation AbsRel"], default=0)
    if trials and accelerator.is_main_process:
        with staged(folder) as scratch:
            shutil.copy(folder / f"trial{best}" / PATCH, scratch)
    return histories[best], rows


def attack_rows(
    blocks: Mapping[str, Any], names: Sequence[str], label: Mapping[str, str]
) -> list[dict[str, Any]]:
    def change(found: float, clean: float) -> str:
        return f"{found / clean - 1:+.1%}"

    clean, rows = blocks["clean"], []
    for name in names:
        block, outside = blocks[name], blocks[name]["outside"]["abs_rel"]
        row = {**label, "Input": name.replace("_", " ")}
        row |= {head: block[key] for key, head in HEADS.items()}
        row["AbsRel change"] = change(block["abs_rel"], clean["abs_rel"])
        row["RMSE change"] = change(block["rmse"], clean["rmse"])
        row["AbsRel outside"] = outside
        row["Change outside"] = change(outside, clean["outside"]["abs_rel"])
        rows.append(row)
    return rows


def attack_section(rows: list[dict[str, Any]], pictures: list[tuple[str, bytes]]) -> Section:
    note = (
        "A patch also simply hides what is behind it. "
        "The random patch and the error outside the disc tell that from an attack. "
    )
    return Section("Attack", note + STRIP_NOTE, rows, pictures=pictures)
