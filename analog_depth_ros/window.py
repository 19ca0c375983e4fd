"""Which frames become keyframes."""

from analog_depth_ros.frames import SECOND
from analog_depth_ros.scale.tracker import Tracks

SPACING_NS = 0.95 * SECOND / 6  # every fifth frame at 30 Hz, with room for jitter


class Keyframes:
    """A new keyframe needs both time and motion, so that a hover keeps the views with parallax."""

    def __init__(self) -> None:
        self._newest: tuple[int, Tracks] | None = None

    def take(self, stamp_ns: int, tracks: Tracks) -> bool:
        """Whether this frame replaces the oldest keyframe. The first one is the whole window."""
        if self._newest is None:
            self._newest = stamp_ns, tracks
        elif stamp_ns - self._newest[0] >= SPACING_NS and tracks.moved_from(self._newest[1]):
            self._newest = stamp_ns, tracks
            return True
        return False
