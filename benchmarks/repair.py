"""How much of the error that a link adds to a network's depth does the picture's repair remove?

    python -m benchmarks.repair DATA livingroom --model Intel/dpt-large

DATA holds the named TUM folder and analog_breakup, which the real noise is taken from. Every frame
is repaired. Every nth goes to the network, and is fitted to the true depth.
"""

import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import click
import cv2
import numpy as np

from analog_depth_ros.arrays import Size
from analog_depth_ros.evaluation.metrics import aligned, errors, scored
from analog_depth_ros.geometry.alignment import scale_and_shift
from analog_depth_ros.reasons import RejectedFrameError
from analog_depth_ros.recordings.bank import MANIFEST
from analog_depth_ros.recordings.calibration import open_preprocessor
from analog_depth_ros.recordings.sources import open_source
from analog_depth_ros.recordings.truth import Truth
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.noise import Link, Noise
from analog_depth_ros.video import repair
from benchmarks.distillation import write_banks
from benchmarks.stored import print_row, stored_engine

CAP_M = 10
NOISES = {"clean": "none", "real": "bank", "simulated": "analog"}


def changed(name, change):
    function = getattr(repair, name)
    return patch.object(repair, name, lambda *given: change(function, *given))


ABLATIONS = {
    "no earlier frames": patch.object(repair, "MAX_GAP_NS", -1),
    "no optical flow": changed("_sources", lambda sources, flow, size: sources(0 * flow, size)),
    "all lines alike": changed(
        "_line_map", lambda lines, noise, *rest: lines(0 * noise + noise.mean(), *rest)
    ),
    "no colour median": patch.object(repair, "COLOUR_STEP", 255),
    "no check for new things": changed(
        "_compare", lambda compare, change, weight: (compare(change, weight)[0], 0 * weight)
    ),
}


def pictures(frames, size, repaired):
    """By the frame's index, and the CPU's milliseconds for each."""
    preprocessor, found = open_preprocessor(Config(repair=repaired), size), {}
    start_s = time.process_time()
    for index, frame in enumerate(frames):
        with suppress(RejectedFrameError):
            found[index] = preprocessor.prepare(frame)
    return found, 1000 * (time.process_time() - start_s) / len(frames)


def abs_rels(engine, found, truths):
    """Each scored picture becomes a keyframe of the next."""
    engine.reset()
    values = []
    for index, truth in truths.items():
        depth = engine.infer(found[index].color).depth
        engine.keep()
        if engine.spec.inverse:
            scale, shift = scale_and_shift(depth, truth)
            depth = 1 / np.maximum(scale * depth + shift, 1 / CAP_M)
        else:
            depth = aligned(depth, truth)
        values.append(errors(*scored(depth, truth, CAP_M))["abs_rel"])
    return np.array(values)


def removed(clean, noisy, repaired):
    """With the range of 90% of the frames' bootstrap samples."""
    picks = np.random.default_rng(0).integers(len(clean), size=(2000, len(clean)))
    gained, added = noisy - repaired, noisy - clean
    low, high = np.quantile(gained[picks].sum(1) / added[picks].sum(1), (0.05, 0.95))
    return f"{gained.sum() / added.sum():.0%} ({low:.0%} to {high:.0%})"


def pole_shown(frames, size, found):
    """How much of a faint pole's contrast is there in its first frame. It is 4 pixels wide."""
    shares = []
    for index in list(found)[8::8]:
        *earlier, last = frames[index - 8 : index + 1]
        image, middle = last.image.copy(), last.image.shape[1] // 2
        image[:, middle : middle + 4] = cv2.subtract(image[:, middle : middle + 4], (40,) * 4)
        without, shown, plain, true = (
            pictures([*earlier, each], size, repaired)[0][8].color[:, size.width // 2].mean()
            for repaired in (True, False)
            for each in (last, replace(last, image=image))
        )
        shares.append((without - shown) / (plain - true))
    return f"{np.mean(shares):.0%}"


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("name")
@click.option("--model", default="Intel/dpt-large")
@click.option("--size", default="")
@click.option("--every", default=5, help="Score every nth frame.")
@click.option("--adapter", "adapters", multiple=True, help="Also score this with the repair.")
@click.option("--ablate", is_flag=True, help="Also leave out each part of the repair.")
@click.option("--out", default="runs", type=click.Path(path_type=Path))
def main(data, name, model, size, every, adapters, ablate, out):
    cv2.setNumThreads(1)
    if not (out / "test" / MANIFEST).exists():
        write_banks(data, out)
    engine, *adapted = (
        stored_engine(model, out / "stored", each, size) for each in ("", *adapters)
    )
    size = engine.spec.size
    with open_source(str(data / name), Config()) as source:
        truth, frames = Truth.of(source), list(source.frames())
        clean = pictures(frames, size, repaired=False)[0]
        depths = {n: truth.at(frames[n], clean[n].optics) for n in list(clean)[every - 1 :: every]}
    print_row("Noise", "Repair", "AbsRel", "repaired", "Added error removed", "New pole", "ms")
    for label, noise in NOISES.items():
        link = Link(Noise.open(noise, out / "test", Size.of(frames[0].image), True, False))
        noisy = [replace(frame, image=link(frame.image)) for frame in frames]
        plain, plain_ms = pictures(noisy, size, repaired=False)
        truths = {n: depth for n, depth in depths.items() if n in plain and depth is not None}
        best, before = (abs_rels(engine, each, truths) for each in (clean, plain))
        arms = [("whole", nullcontext(), engine)]
        arms += [(each.spec.adapter, nullcontext(), each) for each in adapted]
        arms += [(*each, engine) for each in ABLATIONS.items() if ablate and noise != "none"]
        for arm, change, network in arms:
            with change:
                found, ms = pictures(noisy, size, repaired=True)
                pole = pole_shown(noisy, size, found)
            after = abs_rels(network, found, truths)
            share = "" if noise == "none" else removed(best, before, after)
            print_row(label, arm, before.mean(), after.mean(), share, pole, f"{ms - plain_ms:.1f}")


if __name__ == "__main__":
    main()
