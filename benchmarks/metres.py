"""How right the metres are on TUM-style folders with poses, also when the inputs are faulty.

python -m benchmarks.metres FOLDER... --model Intel/dpt-large --fault all
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.estimation.pose_buffer import PoseBuffer, camera_mount
from analog_depth_ros.frames import SECOND, Depth, Frame
from analog_depth_ros.geometry.cloud import points_of
from analog_depth_ros.geometry.poses import rigid, rotation_from_vector
from analog_depth_ros.recordings.replay import replay
from analog_depth_ros.recordings.sources import open_source
from analog_depth_ros.recordings.truth import Truth
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.noise import Link
from benchmarks.stored import print_row, stored_engine
from benchmarks.tally import HEADS, Tally

FAULTS = (
    "link",
    "noise",
    "delay",
    "frozen",
    "jumps",
    "small jumps",
    "heading",
    "turning",
    "no odometry",
)


def faulty(events, fault, true_poses):
    random, link, index, first_ns, held = np.random.default_rng(0), Link(), -1, None, None
    for event in events:
        if isinstance(event, Frame):
            yield replace(event, image=link(event.image)) if fault == "link" else event
            continue
        true_poses.add(event)
        if fault == "no odometry":
            continue
        index, first_ns = index + 1, first_ns or event.stamp_ns
        stamp_ns, rotation, position = event.stamp_ns, event.matrix[:3, :3], event.matrix[:3, 3]
        if fault == "noise":
            rotation = rotation @ rotation_from_vector(random.normal(0, np.radians(1), 3))
            position = position + random.normal(0, 0.02, 3)
        elif fault == "delay":
            stamp_ns -= SECOND // 10
        elif fault == "frozen" and index >= 33:
            rotation, position = held = held or (rotation, position)
        elif fault.endswith("jumps"):
            position = position + index // 25 * np.array([0.6, 0.2, 0.5]) / (
                1 + 3 * ("small" in fault)
            )
        elif fault == "heading":
            position = rotation_from_vector(np.array([0, 1.0, 0])) @ position
        elif fault == "turning":
            turn = 0.35 * (stamp_ns - first_ns) / SECOND
            rotation = rotation @ rotation_from_vector(np.array([0, turn, 0]))
        yield event._replace(stamp_ns=stamp_ns, matrix=rigid(rotation, position))


def height_ratio(depth: Depth) -> float:
    """The floor just ahead against the recorded height, for a world whose y points down."""
    height, width = depth.metres.shape
    floor = points_of(depth.metres, depth.camera)[
        int(0.85 * height) :, int(0.4 * width) : int(0.6 * width)
    ]
    return np.nanmedian(floor @ depth.world_from_camera[1, :3]) / -depth.world_from_camera[1, 3]


def measure(folder, engine, fault, network_rate=0):
    config = Config(odometry=str(folder / "groundtruth.txt"), network_rate=network_rate)
    pipeline, tally, heights = open_pipeline(config, engine), Tally(), []
    passes, start = [], pipeline.window.start
    pipeline.window.start = lambda picture: (passes.append(1), start(picture))
    true_poses = PoseBuffer(camera_mount(config))
    with open_source(str(folder), config) as source:
        truths, events = Truth.of(source), faulty(source.events, fault, true_poses)
        for result, _ in replay(pipeline, replace(source, events=events)):
            truth = truths and result.depth and truths.at(result.frame, pipeline.optics)
            tally.add(result, truth, true_poses.pose(result.frame.stamp_ns))
            if result.state == "metric" and not truths:
                heights.append(abs(height_ratio(result.depth) - 1))
    note = f"height off by {np.nanmedian(heights):.0%}; " if heights else ""
    known = np.mean(tally.values["known"] or [0])
    return *tally.cells(), f"{note}{len(passes)} passes; {known:.0%} of pixels known"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="Intel/dpt-large")
@click.option("--size", default="")
@click.option("--fault", "faults", type=click.Choice([*FAULTS, "all"]), multiple=True)
@click.option("--network-rate", default=0.0)
@click.option("--store", default="runs/stored", type=click.Path(path_type=Path))
def main(folders, model, size, faults, network_rate, store):
    print_row("Folder", "Fault", *HEADS, "")
    for fault in ("none", *(FAULTS if "all" in faults else faults)):
        for folder in folders:
            engine = stored_engine(model, store, size=size)
            print_row(folder.name, fault, *measure(folder, engine, fault, network_rate))


if __name__ == "__main__":
    main()
