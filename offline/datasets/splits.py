"""Which frames are trained on, and which are kept away from training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analog_depth_ros.errors import UserError
from offline.datasets.clip import Clip

HELD_OUT_SHARE = 0.15
PAPER_FRAMES = 50_000


def split(clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """For training and held out: by flight, or by block if no flight can be spared."""
    flights = list(dict.fromkeys(clip.flight for clip in clips))
    if len(flights) > 1:
        spared = flights[-max(1, round(HELD_OUT_SHARE * len(flights))) :]
        held_out = [clip for clip in clips if clip.flight in spared]
        if sum(map(len, held_out)) <= sum(map(len, clips)) / 2:
            return [clip for clip in clips if clip.flight not in spared], held_out
    if min(map(len, clips)) < 2:
        raise UserError("A recording has under 2 usable frames, too few to hold some out.")
    cuts = [len(clip) - max(1, round(HELD_OUT_SHARE * len(clip))) for clip in clips]
    return (
        [replace(clip, frames=clip.frames[:cut]) for clip, cut in zip(clips, cuts, strict=True)],
        [replace(clip, frames=clip.frames[cut:]) for clip, cut in zip(clips, cuts, strict=True)],
    )


def protocol(clips: Sequence[Clip], name: str, needs_test: bool) -> tuple[list[Clip], list[Clip]]:
    """For training and for the test. M4Depth's test flights are never trained on."""
    if name == "paper":
        training, test = split(clips) if needs_test else (list(clips), [])
        return thinned(training, PAPER_FRAMES), test
    if not all(clip.flight[-4:-3] == "/" and clip.flight[-3:].isdecimal() for clip in clips):
        raise UserError("The m4depth split is for Mid-Air alone.")
    slow = [replace(clip, frames=clip.frames[::4], rate_hz=clip.rate_hz / 4) for clip in clips]
    training, test = (
        [clip for clip in slow if (int(clip.flight[-3:]) % 3 == 0) == tested]
        for tested in (False, True)
    )
    if not training or (needs_test and not test):
        raise UserError("The m4depth split tests on every third flight, and these are too few.")
    return training, test


def thinned(clips: Sequence[Clip], most: int) -> list[Clip]:
    """About so many frames, taken evenly from every clip."""
    share = min(1.0, most / sum(map(len, clips)))
    return [
        replace(
            clip,
            frames=[clip.frames[index] for index in np.arange(0, len(clip), 1 / share).astype(int)],
            rate_hz=clip.rate_hz * share,
        )
        for clip in clips
    ]


def check_apart(training: Sequence[Clip], test: Sequence[Clip]) -> None:
    if both := {clip.flight for clip in training} & {clip.flight for clip in test}:
        raise UserError(f"The flight {min(both)} is in both the training and the test footage.")
