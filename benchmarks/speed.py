"""A whole frame here against the official DA3 code and the ROS peers' recipe, side by side.

    python -m benchmarks.speed [--model FOLDER]

Every rival lives in a process of its own, on the same weights, size and frames. They take short
turns, since a computer's speed drifts. Our frame is the whole pipeline, to metres, the map and a
scan, and its keyframe work. Theirs is a resize and the network. On a GPU the engine is also timed
alone. Without --model the weights are random, which is as fast, but gives no metres.
"""

import itertools
import math
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.arrays import Size
from analog_depth_ros.engines.window import keyframe_rate_hz
from analog_depth_ros.evaluation.bench import operations
from analog_depth_ros.evaluation.timing import Laps, time_frame
from analog_depth_ros.loading.choose import open_engine
from analog_depth_ros.settings import KEYFRAME_RATE_HZ, Config, parse_size
from benchmarks import peers
from benchmarks.stored import print_row


class Case(NamedTuple):
    views: int
    mode: str
    camera_hz: int = 30
    network_rate: int = 0

    def __str__(self):
        window = f"{self.views} views, {self.mode}" if self.views > 1 else "1 view"
        paced = f", {self.camera_hz} Hz camera, network at {self.network_rate} Hz"
        return window + (f"{paced} (not a pass on every frame)" if self.network_rate else "")

    @property
    def period(self):
        """Frames from one keyframe to the next."""
        step = self.camera_hz // (self.network_rate or self.camera_hz)
        return step * math.ceil(self.camera_hz / keyframe_rate_hz(self.network_rate) / step)


CASES = {
    "exact-3": Case(3, "exact"),
    "cached-3": Case(3, "cached"),
    "fast-3": Case(3, "fast"),
    "single-1": Case(1, "exact"),
    "cached-3-paced": Case(3, "cached", network_rate=10),
    "fast-3-paced": Case(3, "fast", network_rate=10),
    "cached-10": Case(10, "cached", camera_hz=90),
    "fast-10": Case(10, "fast", camera_hz=90),
}
CAMERA = Size(640, 480)
TURN_S, CALIBRATION_FRAMES = 1.0, 12
PRECISIONS = {"onnx": "fp32", "int8": "int8"}  # of the backends that run a bundle


def ours(case, config):
    """Calls for the next whole frame, and for the engine's next frame."""
    pipeline, laps = (
        open_pipeline(config, engine := open_engine(config)),
        Laps(CAMERA, case.camera_hz),
    )
    frames, numbers = laps.frames(pipeline), itertools.count()
    small = [cv2.resize(laps.image(number), engine.spec.size) for number in range(case.period)]

    def whole():
        timing = time_frame(pipeline, next(frames))
        return timing.seconds, timing.metric, "network" in timing.stages

    def alone():
        engine.infer(small[number := next(numbers) % case.period])
        if number == 0:
            engine.keep()

    next((True for _ in range(case.camera_hz) if whole()[1]), None)  # until there are metres
    return {"frame": whole, "engine": timed(alone)}


def theirs(make, source, views, size):
    laps = Laps(CAMERA, KEYFRAME_RATE_HZ)
    calls = make(source, [laps.image(number) for number in range(views)], size)
    for _ in range(2):  # ONNX Runtime plans its memory in one run, and takes it in the next
        calls["frame"]()
    return {part: timed(call) for part, call in calls.items()}


def timed(call):
    def timing():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start, False, True

    return timing


_calls = {}  # of the one rival in this process


def enter(make, *arguments):
    _calls.update(make(*arguments))


def take_turn(part, period):
    """For each call, over whole keyframe periods: its seconds, metres, and network passes."""
    calls = []
    while sum(call[0] for call in calls) < TURN_S or len(calls) % period:
        calls.append(_calls[part]())
    return calls


def matrix_rate():
    """Operations a second in a large matrix product, by the fastest library at hand."""
    import torch

    from analog_depth_ros.engines.torch_runtime import best_device
    from analog_depth_ros.models.layers import Linear

    dtype, side = (torch.float16, 16384) if torch.cuda.is_available() else (torch.float32, 2048)
    with best_device():
        layer, x = Linear(side, side, dtype=dtype), torch.rand(2 * side, side, dtype=dtype)
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        with torch.no_grad():
            float(layer(x)[0, 0])
        seconds.append(time.perf_counter() - start)
    return 4 * side**3 / min(seconds)


def peak_megabytes(on_gpu):
    if on_gpu:
        import torch

        return torch.cuda.memory_reserved() >> 20
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) // 1024


def export_ours(config, precision, folder):
    from analog_depth_ros.export.export import export

    def footage(size):
        laps = Laps(size, KEYFRAME_RATE_HZ)
        return np.stack([laps.image(number) for number in range(CALIBRATION_FRAMES)])

    export(config, folder, precision, footage=footage if precision == "int8" else None)


def rivals(model, size, cases, backends, out, on_gpu):
    """Name -> how to make it, and for ours the case and its peer; and path -> how to export it."""
    found, exports, sides = {}, {}, Size(*parse_size(size))
    for case in (CASES[name] for name in cases):
        if (case.views == 1 or case.network_rate) and not on_gpu:
            peer, file = "peers' recipe, 1 view", out / "peers.onnx"
            exports[file] = peers.export_official, model, sides
            found[peer] = (theirs, peers.exported, file, 1, sides), None
        else:
            views = 1 if case.network_rate else case.views
            peer = f"official, {views} view{'s' * (views > 1)}"
            found[peer] = (theirs, peers.official, model, views, sides), None
        network = {"model": str(model), "size": size, "views": case.views, "mode": case.mode}
        for backend in backends:
            if precision := PRECISIONS.get(backend):
                folder = out / f"{case.mode}-{case.views}-{precision}"
                exports[folder] = export_ours, Config(**network), precision
                settings = {"engine": str(folder), "backend": "onnx"}
            else:
                settings = network | {"backend": "torch", "compile": backend == "compiled"}
            config = Config(**settings, network_rate=case.network_rate)
            found[f"{case}, {backend}"] = (ours, case, config), (case, peer)
    return found, exports


@click.command()
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="DA3-Small's folder.")
@click.option("--size", default="504x378")
@click.option("--turns", default=5)
@click.option("--cases", default=",".join(list(CASES)[:6]), help=f"Of {', '.join(CASES)}.")
@click.option(
    "--backends", help="Of onnx, int8, torch and compiled. Unset: onnx, or on a GPU the others."
)
@click.option(
    "--out",
    default="runs/speed",
    type=click.Path(path_type=Path),
    help="For exports, which later runs reuse.",
)
def main(model, size, turns, cases, backends, out):
    import torch

    from tests.official import write_random_checkpoint

    on_gpu, spawn = torch.cuda.is_available(), get_context("spawn")
    (out := out / f"{model.resolve().name if model else 'random'}-{size}").mkdir(
        parents=True, exist_ok=True
    )
    model = model or write_random_checkpoint(out / "random", "da3-small")
    backends = (backends or ("torch,compiled" if on_gpu else "onnx")).split(",")
    found, exports = rivals(model, size, cases.split(","), backends, out, on_gpu)
    with ProcessPoolExecutor(2, spawn) as pool:
        for job in [pool.submit(*how, path) for path, how in exports.items() if not path.exists()]:
            job.result()
    pools = {name: ProcessPoolExecutor(1, spawn) for name in found}
    for name, (maker, _) in found.items():
        pools[name].submit(enter, *maker).result()
    parts, calls = ["frame", "engine"][: 1 + on_gpu], defaultdict(list)
    for part, _, (name, (_, mine)) in itertools.product(parts, range(turns), found.items()):
        if not (mine and mine[0].network_rate and part == "engine"):
            period = mine[0].period if mine else 1
            calls[part, name] += pools[name].submit(take_turn, part, period).result()

    rate = matrix_rate()
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}: {rate / 1e9:.0f} GFLOP/s")
    heads = "Depth frames a second", "Mean (ms)", "Median", "99th percentile", "Peak (MB)"
    print_row("Part", "Case", *heads, "Faster by", "Than", "Matrix rate", "Passes", "In metres")
    for (part, name), each in calls.items():
        times, metric, passes = np.transpose(each)
        mean, versus = times.mean(), [""] * 5
        if mine := found[name][1]:
            case, peer = mine
            network = Size(*parse_size(size)), case.views, case.mode
            pace = case.network_rate or case.camera_hz, bool(case.network_rate)
            work = passes.mean() * operations(*network, *pace)
            versus = [
                f"{np.mean(calls[part, peer], 0)[0] / mean:.2f}x",
                peer,
                *(f"{share:.0%}" for share in (work / mean / rate, passes.mean(), metric.mean())),
            ]
        print_row(
            part,
            name,
            f"{1 / mean:.3g}",
            *(f"{1000 * each:.{2 * on_gpu}f}" for each in (mean, *np.percentile(times, [50, 99]))),
            pools[name].submit(peak_megabytes, on_gpu).result(),
            *versus,
        )


if __name__ == "__main__":
    main()
