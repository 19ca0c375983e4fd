"""Everything in a frame but the network, on one core: on a rendered flight and a recording.

python -m benchmarks.overhead FOLDER   (a TUM folder with depth and poses)
"""

import os
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
import torch

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.arrays import Size
from analog_depth_ros.engines.engine import Engine, Prediction, Spec
from analog_depth_ros.evaluation.timing import stage_means, time_frame
from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.recordings.calibration import open_preprocessor
from analog_depth_ros.recordings.sources import open_source
from analog_depth_ros.recordings.truth import Truth
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.flight import Flight
from analog_depth_ros.sim.noise import Link
from benchmarks.stored import print_row

CAMERA, OUTPUT = Size(640, 480), Size(504, 378)
FLIGHT_S, RATE_HZ = 6, 30


class Free:
    """A network of no cost, which gives the depth that it was last handed."""

    name = "free"

    def __init__(self, size: Size) -> None:
        self.depth = np.full(size[::-1], 2, np.float32)
        self.confidence = np.full(size[::-1], 3, np.float32)

    def upload(self, image):
        """Nothing to do."""

    def run(self, stage):
        """Nothing to do."""

    def download(self):
        return Prediction(self.depth, self.confidence)


def free_engine(size: Size, metric_focal_px: float = 0) -> Engine:
    return Engine(Spec("free", "", size, 1, "exact", False, metric_focal_px), Free(size))


def recorded(folder, pipeline):
    """Frames and their true depth. Poses go into the pipeline on the way."""
    config = Config(odometry=f"{folder}/groundtruth.txt")
    preprocessor = open_preprocessor(config, pipeline.engine.spec.size)
    with open_source(folder, config) as source:
        truth = Truth.of(source)
        for frame in source.frames(pipeline.add_pose):
            yield frame, truth.at(frame, preprocessor.prepare(frame).optics)


def rendered(link, pipeline):
    flight = Flight(CAMERA)
    for index in range(FLIGHT_S * RATE_HZ):
        view, stamp_ns = flight.render(index / RATE_HZ), SECOND + index * SECOND // RATE_HZ
        pipeline.add_pose(Pose(stamp_ns, view.world_from_body))
        true = cv2.resize(view.depth_m, pipeline.engine.spec.size, interpolation=cv2.INTER_NEAREST)
        yield Frame(stamp_ns, link(view.image), flight.camera), true


def time_frames(frames, size):
    pipeline, timings = open_pipeline(Config(), free_engine(size)), []
    for frame, true in frames(pipeline):
        pipeline.engine.runtime.depth = np.nan_to_num(true, nan=np.nanmedian(true))
        if (timing := time_frame(pipeline, frame)).metric:
            timings.append(timing)
    return timings


@click.command()
@click.argument("folder")
def main(folder):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    torch.set_num_threads(1)  # or, after the link's noise, its idle threads spin on this core
    heads = "Frames in metres", "Mean (ms)", "Median", "99th percentile", "Stages"
    print_row("Input", "Output size", *heads)
    for name, frames, size in (
        ("rendered, 30 Hz", partial(rendered, np.asarray), OUTPUT),
        ("rendered, 30 Hz", partial(rendered, np.asarray), CAMERA),
        ("rendered, 30 Hz, analog link", partial(rendered, Link()), OUTPUT),
        (Path(folder).name, partial(recorded, folder), OUTPUT),
    ):
        timings = time_frames(frames, size)
        times = [1000 * each.seconds for each in timings]
        print_row(
            name,
            size,
            len(times),
            *(f"{ms:.1f}" for ms in (np.mean(times), *np.percentile(times, [50, 99]))),
            ", ".join(f"{name} {1000 * s:.1f}" for name, s in stage_means(timings).items()),
        )


if __name__ == "__main__":
    main()
