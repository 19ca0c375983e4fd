"""Each command as users call it, on a short, a long and a large rendered recording.

    python -m benchmarks.interfaces BUNDLE

A small bundle shows best what the commands add to the network. Times are the processor's, for the
whole process, so they include its start. Recordings are kept under --out.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from multiprocessing import Pool
from pathlib import Path

import click

from analog_depth_ros.arrays import Size
from analog_depth_ros.evaluation.timing import circle
from analog_depth_ros.frames import SECOND
from analog_depth_ros.recordings.calibration import write_calibration
from analog_depth_ros.recordings.video import VideoWriter
from analog_depth_ros.sim.flight import Flight
from analog_depth_ros.sim.record import record
from benchmarks.stored import print_row
from tests.log_helpers import estimates, write_ulg

RATE_HZ = 30
INPUTS = {
    "short": (Size(640, 480), 60),
    "long": (Size(640, 480), 600),
    "large": (Size(1440, 1080), 60),
}
COMMANDS = {
    "run": "run {bag} {engine}",
    "run, analog link": "run {noisy} {engine}",
    "run, to a folder": "run {bag} {engine} --out {out}",
    "run, to a bag": "run {bag} {engine} --out {out}.mcap",
    "run, to a video": "run {bag} {engine} --out {out}.mp4",
    "run, to a figure": "run {bag} {engine} --out {out}.png",
    "run, a video with a log": "run {video} {engine} --calibration {lens} --odometry {log}",
    "eval": "eval {bag} {engine} --out {out}",
    "reconstruct": "reconstruct {bag} {engine} --out {out}.ply",
    "latency": "latency {bag}",
    "mask": "mask {video} --out {out}.png",
}


def write_inputs(folder, size, frames):
    """In a process of its own, since a command's peak memory starts from its parent's."""
    from analog_depth_ros.sim.noise import Link

    names = {"bag": "clean.mcap", "noisy": "noisy.mcap", "video": "dvr.mp4", "log": "log.ulg"}
    files = {key: folder / name for key, name in (names | {"lens": "camera.yaml"}).items()}
    if not files["lens"].exists():
        folder.mkdir(parents=True, exist_ok=True)
        flight = Flight(size, path=circle)
        record(files["bag"], flight, frames, RATE_HZ)
        record(files["noisy"], flight, frames, RATE_HZ, Link())
        with closing(VideoWriter(files["video"])) as video:
            for index in range(frames):
                video.write(index * SECOND // RATE_HZ, flight.render(index / RATE_HZ).image)
        write_ulg(files["log"], estimates(circle, frames / RATE_HZ))
        write_calibration(files["lens"], flight.camera)
    return files


def cost(words):
    """Seconds of the processor, and peak megabytes."""
    quiet = subprocess.DEVNULL
    command = sys.executable, "-m", "analog_depth_ros", *words
    _, status, used = os.wait4(subprocess.Popen(command, stdout=quiet, stderr=quiet).pid, 0)
    found = f"{used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss >> 10} MB"
    return found + " (refused)" * bool(status)


@click.command()
@click.argument("bundle", type=click.Path(exists=True))
@click.argument("names", nargs=-1, type=click.Choice(list(COMMANDS)))
@click.option("--out", default="runs/interfaces", type=click.Path(path_type=Path))
def main(bundle, names, out):
    with Pool(1) as pool:
        inputs = pool.starmap(write_inputs, [(out / name, *form) for name, form in INPUTS.items()])
    print_row("Command", *(f"{frames} frames of {size}" for size, frames in INPUTS.values()))
    for name in names or COMMANDS:
        with tempfile.TemporaryDirectory(dir=out) as scratch:
            places = (
                files | {"engine": f"--engine={bundle}", "out": f"{scratch}/{index}"}
                for index, files in enumerate(inputs)
            )
            words = COMMANDS[name].split()
            print_row(name, *(cost(word.format(**each) for word in words) for each in places))


if __name__ == "__main__":
    main()
