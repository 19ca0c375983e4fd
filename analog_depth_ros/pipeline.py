"""The whole job. It reads no clock and knows nothing of ROS, so a replay gives what a flight gave.

frame -> signal check, field, rectify -> network over the window -> steady unit -> metres -> clean
"""

import numpy as np

from analog_depth_ros.config import Config
from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import SECOND, Depth, Frame, Result
from analog_depth_ros.geometry.cleaning import unreliable
from analog_depth_ros.scale.anchoring import Shape, pull_nearer
from analog_depth_ros.scale.metres import Metres, Scale
from analog_depth_ros.scale.odometry import Odometry, camera_mount
from analog_depth_ros.scale.stillness import Stillness
from analog_depth_ros.scale.structure import Anchor, Structure
from analog_depth_ros.scale.tracker import Tracker
from analog_depth_ros.video.front import Front, NoPictureError, Optics, Picture
from analog_depth_ros.window import Keyframes

MAX_PAUSE_NS = 5 * SECOND


class Pipeline:
    def __init__(self, config: Config, engine: Engine, odometry: Odometry | None = None) -> None:
        if config.scale == "model" and not engine.spec.metric_focal_px:
            raise UserError(
                f"{engine.spec.model} gives no metres of its own. Use odometry for the scale, "
                "or a metric model such as depth-anything/DA3METRIC-LARGE."
            )
        self.config, self.engine = config, engine
        self.odometry = odometry or Odometry(camera_mount(config))
        self.front = Front(config, engine.spec.size)
        self.optics: Optics | None = None  # None until the next picture starts a new history
        self._seen_ns: int | None = None
        self._used_ns = 0
        self._keep_pending = False

    def step(self, frame: Frame) -> Result:
        self.settle()
        seen_ns, self._seen_ns = self._seen_ns, frame.stamp_ns
        if frame.stamp_ns == seen_ns:
            return Result(frame, "the stamp repeats" if seen_ns else "the driver sets no stamps")
        try:
            picture = self.front.prepare(frame)
        except NoPictureError as fault:
            return Result(frame, str(fault))
        if (
            picture.optics is not self.optics
            or not 0 < frame.stamp_ns - self._used_ns < MAX_PAUSE_NS
        ):
            self._restart(picture.optics)
        self._used_ns = frame.stamp_ns

        self.engine.start(picture.color)
        tracks = self._tracker.step(picture.color)  # while a GPU works
        prediction = self.engine.runtime.download()
        camera = picture.optics.camera
        if (shape := Shape.of(prediction.depth, self.engine.spec.inverse, camera)) is None:
            self.reset()
            return Result(frame, "the engine gave invalid depth")
        self._keep_pending = self._keyframes.take(frame.stamp_ns, tracks)
        exposed_ns = frame.stamp_ns - self.config.latency_ns
        network = shape.nearness_at(tracks)
        anchor = self._structure.step(exposed_ns, tracks, network, picture.repeated)
        scale = self._scale(exposed_ns, picture, anchor, shape.median_nearness)

        relative, metres = shape.depth(anchor), None
        unknown = unreliable(relative, prediction.confidence, picture.optics.masked)
        relative[unknown] = np.nan
        pose, confidence = self.odometry.pose(exposed_ns), prediction.confidence
        if scale.anchor and self._stillness.stale(tracks, network, scale.anchor, pose):
            scale = Scale(reason="the picture stands still while odometry moves")
        if scale.anchor is not None:
            metres = shape.depth(scale.anchor)
            pull_nearer(metres, camera, scale.anchor)
            metres[metres > self.config.max_range] = np.inf
            metres[unknown] = np.nan
        depth = Depth(camera, picture.color, relative, confidence, metres, scale.sigma, pose)
        return Result(frame, scale.reason, depth)

    def settle(self) -> None:
        """The last frame's keyframe work. Call it once that frame is out, or `step` will."""
        if self._keep_pending:
            self._keep_pending = False
            self.engine.keep()

    def reset(self) -> None:
        self.optics, self._keep_pending = None, False

    def _restart(self, optics: Optics) -> None:
        self.optics = optics
        self.engine.reset()
        self._tracker = Tracker(optics.camera, optics.masked)
        self._keyframes = Keyframes()
        self._structure = Structure(free_warp=self.engine.spec.inverse)
        self._metres, self._stillness = Metres(self.odometry), Stillness(self.odometry)

    def _scale(
        self, exposed_ns: int, picture: Picture, anchor: Anchor, median_nearness: float
    ) -> Scale:
        if not picture.optics.calibrated:
            return Scale(reason="no calibration")
        if self.config.scale == "model":
            median_m = picture.optics.camera.fx / self.engine.spec.metric_focal_px / median_nearness
            return Scale(Anchor(median_m, np.zeros(3)))
        return self._metres.step(exposed_ns, anchor, picture.repeated)
