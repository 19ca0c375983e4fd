"""A whole frame here against the official DA3 code and the ROS peers' recipe, side by side.

    python -m benchmarks.speed [--model FOLDER]

Every case runs in a process of its own, on the same weights, size and frames. Ours includes
the signal check, rectification, tracking, metres, cleaning and keyframe work. The peers' is a
resize and the network. Without --model the weights are random, which takes the same time.
"""

import itertools
import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import click
import cv2
import numpy as np

from analog_depth_ros.arrays import Size
from analog_depth_ros.config import Config, parse_size
from analog_depth_ros.engines.choose import open_engine
from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.pipeline import Pipeline
from analog_depth_ros.sim.flight import Flight
from benchmarks.stored import print_row

# Ours: views, mode, and frames between keyframes. Each is compared with the peer named last.
CASES = {
    "exact-3": (3, "exact", 5, "official-3"),
    "cached-3": (3, "cached", 5, "official-3"),
    "cached-10": (10, "cached", 15, "official-10"),
    "single-1": (1, "exact", 5, "peers-1"),
}


def time_ours(case, backend, model, size, out, frames):
    views, mode, spacing, _ = CASES[case]
    source = {"engine": str(out / case)} if backend == "onnx" else {"model": str(model)}
    config = Config(size=size, views=views, mode=mode, backend=backend, **source)
    pipeline, flight = Pipeline(config, open_engine(config)), Flight(Size(640, 480))
    for index in range(1 + -(-frames // spacing) * spacing):  # whole keyframe periods
        time_s = index / (6 * spacing)
        view, stamp_ns = flight.render(time_s), round((1 + time_s) * SECOND)
        pipeline.odometry.add(Pose(stamp_ns, view.world_from_body))
        start = time.perf_counter()
        pipeline.step(Frame(stamp_ns, view.image, flight.camera))
        pipeline.settle()
        yield time.perf_counter() - start


def peer_frames(views):
    flight = Flight(Size(640, 480))
    return [flight.render(index / 6).image for index in range(views)]


def peer_input(frames, size):
    resized = np.stack([cv2.resize(frame, parse_size(size)) for frame in frames])
    return resized.transpose(0, 3, 1, 2)[None].astype(np.float32, order="C") / np.float32(255)


def time_official(views, model, size, frames):
    import torch

    from tests.official import load_official, run_official

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net, captured = load_official(model).to(device), peer_frames(views)
    for _ in range(1 + frames):
        start = time.perf_counter()
        with torch.autocast(
            device, torch.bfloat16, enabled=device == "cuda"
        ):  # as its own API does
            run_official(net, torch.from_numpy(peer_input(captured, size)).to(device)).depth.cpu()
        yield time.perf_counter() - start


def time_peers(size, out, frames):
    import onnxruntime

    session, captured = onnxruntime.InferenceSession(out / "peers.onnx"), peer_frames(1)
    for _ in range(1 + frames):
        start = time.perf_counter()
        session.run(None, {"images": peer_input(captured, size)})
        yield time.perf_counter() - start


def export_peers(model, size, file):
    """The official network as it is, with one view, for depth and confidence."""
    import torch

    from tests.official import load_official

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = load_official(model)

        def forward(self, images):
            output = self.net(images)
            return output.depth, output.depth_conf

    images = torch.from_numpy(peer_input(peer_frames(1), size))
    with torch.no_grad():
        network = Network().eval()
        # Its table of patch positions is made by an operator that ONNX lacks, so make it first.
        backbone = network.net.backbone.pretrained
        table = backbone.position_getter(1, *(side // 14 for side in images.shape[-2:]), "cpu")
        backbone.position_getter = lambda *_, **__: table
        torch.onnx.export(
            network, (images,), file, input_names=["images"], opset_version=18, dynamo=False
        )


def work(folder, views, mode, size):
    """Multiplications and additions in a frame of ours: (live, each keyframe)."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from analog_depth_ros.models.load import Weights

    model = Weights.find(Config(model=str(folder))).load().to("meta")
    stages, buffers = model.program(Size(*parse_size(size)), views, mode)
    buffers, flops = {name: tensor.to("meta") for name, tensor in buffers.items()}, {}
    for name, stage in stages.items():
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            buffers.update(
                zip(stage.outputs, stage(*(buffers[key] for key in stage.inputs)), strict=True)
            )
        flops[name] = counter.get_total_flops()
    keyframe = flops.pop("keep", 0) + flops.pop("refresh", 0)
    return sum(flops.values()), keyframe


def matrix_rate():
    """Operations a second in a large matrix product, by the fastest library at hand."""
    import torch

    from analog_depth_ros.engines.torch_runtime import best_device
    from analog_depth_ros.models.layers import Linear

    dtype = torch.float16 if torch.cuda.is_available() else torch.float32
    layer, x = (
        Linear(2048, 2048).to(best_device(), dtype),
        torch.rand(4096, 2048).to(best_device(), dtype),
    )
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        with torch.no_grad():
            float(layer(x)[0, 0])
        seconds.append(time.perf_counter() - start)
    return 2 * 4096 * 2048**2 / min(seconds)


def peak_megabytes():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) // 1024


@click.command()
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="A DA3 folder.")
@click.option("--size", default="504x378")
@click.option("--frames", default=15)
@click.option("--cases", default=",".join(CASES))
@click.option(
    "--out", default="runs/speed", type=click.Path(path_type=Path), help="Keeps the exports."
)
@click.option("--only", hidden=True)
def main(model, size, frames, cases, out, only):
    if only:
        case, _, backend = only.partition(" ")
        if case in CASES:
            times = time_ours(case, backend, model, size, out, frames)
        elif case == "peers-1":
            times = time_peers(size, out, frames)
        else:
            times = time_official(int(case.split("-")[1]), model, size, frames)
        print(json.dumps([list(itertools.islice(times, 1, None)), peak_megabytes()]))
        return

    from analog_depth_ros.engines.export import export
    from tests.official import write_random_checkpoint

    model, cases = model or write_random_checkpoint(out / "random", "da3-small"), cases.split(",")
    for case in (case for case in cases if not (out / case / "manifest.json").exists()):
        export(
            Config(model=str(model), size=size, views=CASES[case][0], mode=CASES[case][1]),
            out / case,
            "fp32",
        )
    if "single-1" in cases:
        export_peers(model, size, out / "peers.onnx")

    seconds, megabytes = defaultdict(list), {}
    for case in cases:
        views, _, _, peer = CASES[case]
        # One view is a close race, so there the rivals take turns: a computer's speed drifts.
        for name in (peer, f"{case} torch", f"{case} onnx") * (4 if views == 1 else 1):
            count = max(3, frames // views) if name == peer else frames
            words = (
                "--model",
                model,
                "--size",
                size,
                "--out",
                out,
                "--frames",
                str(count),
                "--only",
                name,
            )
            output = subprocess.check_output(
                [sys.executable, "-m", "benchmarks.speed", *words], text=True
            )
            times, megabytes[name] = json.loads(output.splitlines()[-1])
            seconds[name] += times

    rate = matrix_rate()
    print(f"Matrix rate: {rate / 1e9:.0f} GFLOP/s")
    print_row(
        "Case",
        "Mean (ms)",
        "Median",
        "99th percentile",
        "Peak (MB)",
        "Faster by",
        "Share of matrix rate",
    )
    for name, times in seconds.items():
        mean, versus = np.mean(times), ["", ""]
        if (case := name.split()[0]) in CASES:
            views, mode, spacing, peer = CASES[case]
            live, keyframe = work(model, views, mode, size)
            versus = [
                f"{np.mean(seconds[peer]) / mean:.2f}x",
                f"{(live + keyframe / spacing) / mean / rate:.0%}",
            ]
        print_row(
            name,
            *(f"{1000 * value:.0f}" for value in (mean, *np.percentile(times, [50, 99]))),
            megabytes[name],
            *versus,
        )


if __name__ == "__main__":
    main()
