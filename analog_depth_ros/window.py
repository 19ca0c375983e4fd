"""Which frames become keyframes."""

import numpy as np

from analog_depth_ros.frames import SECOND
from analog_depth_ros.scale.tracker import Tracks

SPACING_NS = 0.95 * SECOND / 6  # every fifth frame at 30 Hz, with room for jitter
MIN_MOTION = 0.01  # radians that the typical corner has moved
MIN_SHARED = 8


class Keyframes:
    """A new keyframe needs both time and motion, so that a hover keeps the views with parallax."""

    def __init__(self) -> None:
        self._newest: tuple[int, Tracks] | None = None

    def take(self, stamp_ns: int, tracks: Tracks) -> bool:
        """Whether this frame replaces the oldest keyframe. The first one is the whole window."""
        if self._newest is None:
            self._newest = stamp_ns, tracks
        elif stamp_ns - self._newest[0] >= SPACING_NS and _moved(self._newest[1], tracks):
            self._newest = stamp_ns, tracks
            return True
        return False


def _moved(before: Tracks, now: Tracks) -> bool:
    shared = now.shared_with(before)
    if shared.sum() < MIN_SHARED:  # another view altogether, unless both are blank
        return bool(max((tracks.ids >= 0).sum() for tracks in (before, now)) >= MIN_SHARED)
    return bool(np.median(np.linalg.norm((now.rays - before.rays)[shared], axis=1)) > MIN_MOTION)
