"""An engine's speed on this computer, and from that, the settings that keep up with a camera."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.arrays import Size
from analog_depth_ros.engines.engine import Engine, Spec
from analog_depth_ros.engines.window import keyframe_rate_hz
from analog_depth_ros.evaluation.timing import Laps, Timing, frame_period, stage_means, time_frame
from analog_depth_ros.frames import Frame
from analog_depth_ros.loading.weights import METRIC_FOCAL_PX
from analog_depth_ros.pipeline import Pipeline
from analog_depth_ros.settings import Config

MODES = "exact", "cached", "fast"
WIDTHS = range(504, 167, -56)
PATCH = 14
LOAD = 0.9  # of the time; the rest is for decoding and publishing
FEWEST_FRAMES = 6  # enough for a keyframe


@dataclass(frozen=True)
class Bench:
    spec: Spec
    camera_hz: float
    timings: list[Timing]  # with a pass on every frame
    period_s: float  # the same, overlapped
    carried_s: float  # for a frame between two passes

    @classmethod
    def run(cls, engine: Engine, laps: Laps, seconds: float) -> "Bench":
        """A warm-up until there are metres, and three parts. Each gets a quarter of the time."""
        pipeline = open_pipeline(Config(), engine)
        frames = laps.frames(pipeline)
        next((each for each in _timings(pipeline, frames, laps, seconds / 4) if each.metric), None)
        timings = list(_timings(pipeline, frames, laps, seconds / 4))
        period_s = frame_period(pipeline, list(itertools.islice(frames, len(timings))))
        pipeline = open_pipeline(Config(network_rate=laps.rate_hz / 3), engine)
        paced = _timings(pipeline, laps.frames(pipeline), laps, seconds / 4)
        carried = [each.seconds for each in paced if "network" not in each.stages]
        return cls(engine.spec, laps.rate_hz, timings, period_s, float(np.mean(carried or np.inf)))

    @property
    def choices(self) -> list[list[Spec]]:
        """A row for this size and each smaller one, and in it this mode and each faster one."""
        spec = self.spec
        if spec.inverse or spec.metric_focal_px not in (0, METRIC_FOCAL_PX):
            return [[spec]]  # all but DA3 resize every picture to their own size
        heights = {w: round(w * spec.size.height / spec.size.width / PATCH) * PATCH for w in WIDTHS}
        smaller = [Size(w, h) for w, h in heights.items() if w < spec.size.width and h >= 4 * PATCH]
        modes = MODES[MODES.index(spec.mode) :] if spec.views > 1 else [spec.mode]
        return [[replace(spec, size=x, mode=mode) for mode in modes] for x in (spec.size, *smaller)]

    def network_rate(self, spec: Spec) -> float:
        """The most passes a second at which such an engine keeps up with the camera, or 0.

        The network's time is taken to follow its arithmetic, and the rest to stay as it is.
        """
        means = stage_means(self.timings)
        network_s = means["network"] + means.get("keyframe", 0)
        host_s = sum(means.values()) - network_s
        timed = operations(self.spec.size, self.spec.views, self.spec.mode, self.camera_hz)
        for rate in (self.camera_hz, *range(int(self.camera_hz / 2), 0, -1)):
            paced = rate != self.camera_hz
            pass_s = network_s * operations(spec.size, spec.views, spec.mode, rate, paced) / timed
            if paced:
                busy = rate * (pass_s + host_s) + (self.camera_hz - rate) * self.carried_s
            else:
                busy = rate * max(host_s, self.period_s - network_s + pass_s)
            if busy <= LOAD:
                return rate
        return 0


def operations(size: Size, views: int, mode: str, rate_hz: float, paced: bool = False) -> float:
    """Multiplications and additions in a pass of DA3-Small, with its share of keyframe work."""
    tokens, keyframes = size.width * size.height / PATCH**2, views - 1
    linear, attention = 24 * 384**2 * tokens, 4 * 384 * tokens**2  # in one block, for one view
    alone = 12 * (linear + attention) + 15e6 * tokens
    joint = keyframes * (6 * linear + 3 * attention * views)  # keyframes among themselves
    new_keyframes = (keyframes > 0) / math.ceil(rate_hz / keyframe_rate_hz(paced * rate_hz))
    return {
        "exact": alone + joint + 7 * attention * keyframes + new_keyframes * (linear + attention),
        "cached": alone + 4 * attention * keyframes + new_keyframes * (linear + attention + joint),
        "fast": alone + 2 * attention * keyframes - 2.4e6 * tokens,
    }[mode]


def _timings(
    pipeline: Pipeline, frames: Iterator[Frame], laps: Laps, seconds: float
) -> Iterator[Timing]:
    """For so many seconds of work, or two of flight."""
    for count in range(max(FEWEST_FRAMES, round(2 * laps.rate_hz))):
        if seconds <= 0 and count >= FEWEST_FRAMES:
            return
        yield (timing := time_frame(pipeline, next(frames)))
        seconds -= timing.seconds
