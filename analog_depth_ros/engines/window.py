"""The network's stage of the pipeline: which frames become keyframes, and when that work runs."""

from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.estimation.relative_depth import RelativeDepth
from analog_depth_ros.estimation.tracker import Tracks
from analog_depth_ros.frames import SECOND
from analog_depth_ros.reasons import Cause, RejectedFrameError
from analog_depth_ros.settings import KEYFRAME_RATE_HZ, PACED_KEYFRAME_RATE_HZ
from analog_depth_ros.video.preprocessor import Picture


def keyframe_rate_hz(network_rate: float) -> float:
    return PACED_KEYFRAME_RATE_HZ if network_rate else KEYFRAME_RATE_HZ


def spacing_ns(network_rate: float = 0) -> float:
    return 0.95 * SECOND / keyframe_rate_hz(network_rate)  # with room for jitter


class Keyframes:
    """A new keyframe needs both time and motion, so that a hover keeps the views with parallax."""

    def __init__(self, network_rate: float = 0) -> None:
        self._spacing_ns = spacing_ns(network_rate)
        self._newest: tuple[int, Tracks] | None = None

    def take(self, stamp_ns: int, tracks: Tracks) -> bool:
        """Whether this frame replaces the oldest keyframe. The first one is the whole window."""
        if self._newest is None:
            self._newest = stamp_ns, tracks
        elif stamp_ns - self._newest[0] >= self._spacing_ns and tracks.moved_from(self._newest[1]):
            self._newest = stamp_ns, tracks
            return True
        return False


class Window:
    def __init__(self, engine: Engine, network_rate: float = 0) -> None:
        self.engine, self._network_rate = engine, network_rate
        self.reset()

    def reset(self) -> None:
        self.engine.reset()
        self._keyframes, self._keyframe_waits = Keyframes(self._network_rate), False

    def start(self, picture: Picture) -> None:
        """A GPU works on in the background until `finish`."""
        self.commit_keyframe()
        self.engine.start(picture.color)

    def finish(self, picture: Picture, tracks: Tracks) -> RelativeDepth:
        values, confidence = self.engine.finish()
        depth = RelativeDepth.of(
            values, confidence, self.engine.spec.inverse, picture.optics.camera
        )
        if depth is None:
            self.reset()  # whatever spoilt this frame may be in the window
            raise RejectedFrameError(Cause.INVALID_DEPTH)
        self._keyframe_waits = self._keyframes.take(picture.stamp_ns, tracks)
        return depth

    def commit_keyframe(self) -> None:
        """The last frame's keyframe work. Call it once that frame is out, or `start` will."""
        if self._keyframe_waits:
            self._keyframe_waits = False
            self.engine.keep()
