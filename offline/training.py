"""The one training loop: mixed precision, several processes, validation, and exact resumption.

A sample depends on its number alone. That is why a resumed run equals an unbroken one, and why
two processes equal one with twice the batch.
"""

import json
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, AutocastKwargs, DistributedDataParallelKwargs
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate
from tqdm import tqdm

from analog_depth_ros.arrays import Array
from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.evaluation.report import REPORT_FILES, Section, plot
from analog_depth_ros.export.attention import Substitute
from analog_depth_ros.files.formats import check_format
from analog_depth_ros.files.writing import Staging
from analog_depth_ros.interrupts import uninterrupted

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_FORMAT = 1
TRAINING_FILES = CHECKPOINT, *REPORT_FILES  # beside the job's own
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int  # for each process
    rate: float
    decay: bool = True  # a short warm-up and a cosine; otherwise a constant rate
    validate_every: int = 0  # steps; 0 is ten times in the run
    precision: str = "auto"
    seed: int = 0

    def rate_factor(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / max(1, self.steps // 20))
        return warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2 if self.decay else 1.0


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)  # step, and lower is better
    seconds: float = 0.0
    loading_seconds: float = 0.0
    start_counts = True  # the job's, and so not stored

    @property
    def best(self) -> tuple[int, float]:
        trained = [] if self.start_counts else self.validations[1:]
        return min(trained or self.validations, key=lambda each: each[1])

    def section(self, validated: str) -> Section:
        steps, values = zip(*self.validations, strict=True)
        row = {"Steps": len(self.losses), "At the start": values[0]}
        row |= {"Best": self.best[1], "At step": self.best[0], "Seconds": self.seconds}
        curves = [
            plot("step", "training loss", {"loss": (range(1, len(self.losses) + 1), self.losses)}),
            plot("step", validated, {"held out": (steps, values)}),
        ]
        note = f"Validation error: {validated}, on held-out frames. Lower is better."
        return Section("Training", note, [row], curves)


class Job(nn.Module, ABC):
    """What is trained. Calling it on a batch gives the loss to lower."""

    frame_count: int  # of the training set
    files: tuple[str, ...] = ()  # what `save` writes
    graphable = False  # whether every call runs the same kernels, with no CPU synchronisation
    start_counts = True  # whether the untrained state is the result if no later one is better

    @abstractmethod
    def sample(self, index: int, seed: int) -> Batch:
        """On the CPU, perhaps in a worker. `seed` is for everything random about it."""

    @abstractmethod
    def validate(self, device: torch.device) -> float:
        """Lower is better."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the result, whenever it is the best so far."""

    def prepare(self, batch: Batch) -> Batch:
        """On the device, without gradients and at full precision."""
        return batch

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """What to train, each group with its multiple of the rate."""
        return [([each for each in self.parameters() if each.requires_grad], 1.0)]


class Samples(Dataset[Batch]):
    """Every training frame once an epoch, in a new order each time."""

    def __init__(self, job: Job, seed: int) -> None:
        self._job, self._seed = job, seed

    def __getitem__(self, number: int) -> Batch:
        epoch, place = divmod(number, self._job.frame_count)
        index = _order(self._job.frame_count, self._seed, epoch)[place]
        seed = np.random.default_rng([self._seed, 1, number]).integers(2**62)
        return self._job.sample(int(index), int(seed))


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def batch_of(samples: list[Batch], device: torch.device) -> Batch:
    return _sent(default_collate(samples), device)


def _sent(batch: Batch, device: torch.device) -> Batch:
    """Seeds stay on the CPU, where they are read."""
    return {
        key: value if key == "seed" else value.to(device, non_blocking=True)
        for key, value in batch.items()
    }


def start(precision: str = "auto") -> Accelerator:
    """Call this first: under `accelerate launch` it joins the other processes."""
    on_gpu = torch.cuda.is_available()
    if precision == "auto" and on_gpu:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":  # without the instructions for it, bf16 is the slower one
        precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return Accelerator(
        cpu=not on_gpu,
        mixed_precision="no" if precision == "fp32" else precision,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def train(
    job: Job,
    schedule: Schedule,
    accelerator: Accelerator,
    folder: Path,
    about: dict[str, Any],
    restart: Callable[[], None] | None = None,
) -> History:
    """Goes on from the folder's checkpoint, if that was made with the same `about` and schedule.

    With `restart` it starts again instead, and calls that just before it first writes to the
    folder. An earlier result there stays until this run has validated a trained one.
    """
    with closing(Staging(folder, (*job.files, *TRAINING_FILES))) as staging:
        return _train(job, schedule, accelerator, staging, about, restart)


def _train(
    job: Job,
    schedule: Schedule,
    accelerator: Accelerator,
    staging: Staging,
    about: dict[str, Any],
    restart: Callable[[], None] | None,
) -> History:
    groups = job.to(accelerator.device).parameter_groups()
    parameters = [{"params": group} for group, _ in groups]
    optimizer = torch.optim.AdamW(parameters, weight_decay=0, fused=True)
    samples_a_step = schedule.batch * accelerator.num_processes
    settings = about | asdict(schedule) | {"batch": samples_a_step}
    settings = json.loads(json.dumps(settings, default=str))  # as a checkpoint stores them
    checkpoint = Checkpoint(staging.folder / CHECKPOINT, job, optimizer, accelerator, settings)
    history = History() if restart else checkpoint.load()
    history.start_counts = job.start_counts
    accelerator.wait_for_everyone()  # or a slow process would resume from a new checkpoint
    if history.validations:
        staging.earlier = []  # they are this run's own
    trained = [parameter for group, _ in groups for parameter in group]

    def validate() -> None:
        if accelerator.is_main_process:
            with torch.no_grad(), accelerator.autocast():
                error = job.eval().validate(accelerator.device)
            history.validations.append((len(history.losses), error))
            with saving_to(staging.folder):
                if history.best == history.validations[-1]:
                    job.save(staging.path)
                checkpoint.save(history, staging.path)
            if history.losses or not staging.earlier:
                with uninterrupted():
                    if restart:
                        restart()
                    staging.commit()
        job.train()
        accelerator.wait_for_everyone()

    if not history.validations:
        validate()
    steps = range(len(history.losses), schedule.steps)
    first = accelerator.process_index * schedule.batch
    starts = (step * samples_a_step + first for step in steps)
    numbers = [range(each, each + schedule.batch) for each in starts]
    samples, device = Samples(job.train(), schedule.seed), accelerator.device
    if steps and job.graphable and device.type == "cuda" and accelerator.num_processes == 1:
        _record(job, batch_of([samples[number] for number in numbers[0]], device), accelerator)
    batches = _batches(job, samples, numbers, device)
    batch = next(batches, {})
    wrapped, stepper = accelerator.prepare(job, optimizer)
    hidden = None if accelerator.is_main_process else True
    validate_every = schedule.validate_every or math.ceil(schedule.steps / 10)
    progress = tqdm(steps, initial=steps.start, total=schedule.steps, unit="step", disable=hidden)
    for step in progress:
        began = time.perf_counter()
        for group, (_, factor) in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = schedule.rate * factor * schedule.rate_factor(step)
        with _attention_for(accelerator):
            loss = wrapped(batch)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(trained, 1.0)
        stepper.step()
        stepper.zero_grad()
        loading_began = time.perf_counter()
        batch = next(batches, {})  # while a GPU works on this step
        history.loading_seconds += time.perf_counter() - loading_began
        history.losses.append(float(accelerator.reduce(loss.detach(), "mean")))
        if not math.isfinite(history.losses[-1]):
            raise UserError(
                f"The loss is not finite at step {step + 1}. Lower --rate, or use --precision fp32."
            )
        history.seconds += time.perf_counter() - began
        progress.set_postfix(loss=f"{np.mean(history.losses[-20:]):.4f}", refresh=False)
        if (step + 1) % validate_every == 0 or step + 1 == schedule.steps:
            validate()
    return history


def saving_to(folder: Path) -> AbstractContextManager[None]:
    """safetensors reports a full disk with an error of its own."""
    return explained(f"Cannot write to {folder}", SafetensorError)


def _attention_for(accelerator: Accelerator) -> AbstractContextManager[Any]:
    """torch's fused CPU attention gains nothing from bf16. Plain products are 2.5 times faster."""
    if accelerator.device.type == "cpu" and accelerator.mixed_precision == "bf16":
        return Substitute(lambda q, k, v: ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v)
    return nullcontext()


def _record(job: Job, batch: Batch, accelerator: Accelerator) -> None:
    """Both passes become CUDA graphs. Kernel launch overhead would otherwise dominate."""
    prepared = job.prepare(batch)
    with accelerator.autocast(AutocastKwargs(cache_enabled=False)):
        torch.cuda.make_graphed_callables(job, (prepared,), allow_unused_input=True)  # type: ignore[arg-type]


def _batches(
    job: Job, samples: Samples, numbers: list[range], device: torch.device
) -> Iterator[Batch]:
    on_gpu = device.type == "cuda"  # on a CPU, workers would only take cores from the network
    loader = DataLoader(
        samples,
        batch_sampler=numbers,  # type: ignore[arg-type]
        num_workers=min(8, len(os.sched_getaffinity(0))) * on_gpu,
        pin_memory=on_gpu,
        multiprocessing_context="fork" if on_gpu else None,  # clips hold closures and mappings
    )
    side = torch.cuda.Stream(device) if on_gpu else None  # so that this overlaps the running step
    for batch in loader:
        with torch.no_grad(), torch.cuda.stream(side):
            prepared = job.prepare(_sent(batch, device))
        if side:
            torch.cuda.current_stream().wait_stream(side)
        yield prepared


@dataclass(frozen=True)
class Checkpoint:
    """One file of plain tensors, replaced in one step. Frozen weights are not in it."""

    file: Path
    job: Job
    optimizer: torch.optim.Optimizer
    accelerator: Accelerator
    settings: dict[str, Any]

    def _weights(self) -> dict[str, Tensor]:
        frozen = {name for name, each in self.job.named_parameters() if not each.requires_grad}
        return {name: each for name, each in self.job.state_dict().items() if name not in frozen}

    def save(self, history: History, folder: Path) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in self._weights().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        scaler = self.accelerator.scaler
        record = {
            "format": CHECKPOINT_FORMAT,
            "settings": self.settings,
            "history": asdict(history),
            "scaler": scaler and scaler.state_dict(),
        }
        plain = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(plain, folder / self.file.name, {"record": json.dumps(record)})

    def load(self) -> History:
        if not self.file.exists():
            return History()
        hint = "Pass --overwrite to start again."
        kinds = SafetensorError, KeyError, ValueError
        with explained(f"Cannot resume from {self.file}", *kinds, hint=hint):
            stored = safe_open(self.file, "pt")
            record = json.loads(stored.metadata()["record"])
            check_format(self.file, record["format"], CHECKPOINT_FORMAT)
            for name, value in self.settings.items():
                if (before := record["settings"].get(name, False)) != value:
                    raise ValueError(f"it was trained with {name} {before}, not {value}")
            for name, tensor in self._weights().items():
                tensor.copy_(stored.get_tensor(f"weights/{name}"))
            state: dict[int, dict[str, Tensor]] = {}
            for key in (key for key in stored.keys() if key.startswith("optimizer/")):  # noqa: SIM118
                _, index, name = key.split("/")
                state.setdefault(int(index), {})[name] = stored.get_tensor(key)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        if self.accelerator.scaler and record["scaler"]:
            self.accelerator.scaler.load_state_dict(record["scaler"])
        history = History(**record["history"])
        log.info("Resuming after step %d.", len(history.losses))
        return history
