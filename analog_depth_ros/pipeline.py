"""The whole job, as stages in order. It reads no clock, and knows nothing of ROS or files."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.engines.window import Window
from analog_depth_ros.errors import UserError
from analog_depth_ros.estimation.depth_builder import DepthBuilder
from analog_depth_ros.estimation.mount import MountEstimator
from analog_depth_ros.estimation.network_pace import NetworkPace
from analog_depth_ros.estimation.pose_buffer import PoseBuffer, camera_mount
from analog_depth_ros.estimation.relative_depth import RelativeDepth
from analog_depth_ros.estimation.scale import Live, ScaleEstimator
from analog_depth_ros.estimation.tracker import Tracker, Tracks
from analog_depth_ros.estimation.visual_odometry import VisualOdometry
from analog_depth_ros.frames import Frame, Result
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.obstacles.scan import Scan, Scanner
from analog_depth_ros.reasons import Reason, RejectedFrameError
from analog_depth_ros.settings import Config
from analog_depth_ros.video.preprocessor import Optics, Picture, Preprocessor


class Started(NamedTuple):
    """A frame between the two halves of a step."""

    frame: Frame
    sequence: int  # counts the breaks in the video
    views: Sequence[tuple[Picture, Tracks]]  # of the skipped frames, and last of this one
    outcome: RelativeDepth | Result  # the network's; or a rejection, or carried depth


class Pipeline:
    def __init__(
        self,
        config: Config,
        preprocessor: Preprocessor,
        engine: Engine,
        odometry: PoseBuffer | None = None,
    ) -> None:
        if config.scale == "model" and not engine.spec.metric_focal_px:
            raise UserError(
                f"{engine.spec.model} gives no metres of its own. Use odometry for the scale, "
                "or a metric model such as depth-anything/DA3METRIC-LARGE."
            )
        self.config, self.preprocessor, self.engine = config, preprocessor, engine
        self.odometry = odometry or PoseBuffer(camera_mount(config))
        self.optics: Optics | None = None  # of the last finished frame
        self._started_sequence = self._finished_sequence = 0
        self._exposed_ns = 0  # of the last frame with depth
        self.window = Window(engine, config.network_rate)
        self.visual_odometry = VisualOdometry(free_warp=engine.spec.inverse)
        self.mount = MountEstimator(self.odometry, config.capture_latency)
        metric_focal_px = engine.spec.metric_focal_px * (config.scale == "model")
        self.scale = ScaleEstimator(self.odometry, self.mount, metric_focal_px)
        self.depth = DepthBuilder(self.odometry, config.max_range)
        self.pace = NetworkPace(config.network_rate, self.odometry, config.max_range)
        self.scanner = Scanner(config, self.odometry)
        self._blas = ThreadpoolController().select(internal_api="openblas")

    def add_pose(self, pose: Pose) -> None:
        """Before the frames that need it, and from any thread."""
        self.odometry.add(pose)

    def step(self, frame: Frame, skipped: Sequence[Frame] = (), with_scan: bool = True) -> Result:
        """`skipped` came before `frame` while the network was busy. They are only tracked.

        Depth in metres goes into the obstacle map. The result's scan is that at the frame's stamp.
        """
        return self.finish(self.start(frame, skipped), with_scan)

    def start(self, frame: Frame, skipped: Sequence[Frame] = ()) -> Started:
        """A step as far as the network. Unless `network_rate` is set, it needs no poses, and may
        run while another thread finishes the frame before."""
        views: list[tuple[Picture, Tracks]] = []
        outcome: RelativeDepth | Result | None
        try:
            pictures = self._prepare(skipped, frame)
            if is_due := self.pace.is_due(pictures[-1]):
                self.window.start(pictures[-1])  # from here on, a GPU works meanwhile
            views = [(each, self.tracker.track(each.color)) for each in pictures]
            outcome = None if is_due else self.pace.carry(frame, *views[-1])
            if not (is_due or outcome):  # the picture has changed too much
                self.window.start(pictures[-1])
            outcome = outcome or self.window.finish(*views[-1])
        except RejectedFrameError as rejected:
            outcome = Result(frame, rejected.reason)
        return Started(frame, self._started_sequence, views, outcome)

    def finish(self, started: Started, with_scan: bool = True) -> Result:
        """The rest of a step: metres, the obstacle map and the scan."""
        result = self.finish_depth(started)
        if (depth := result.depth) and depth.metres is not None:
            self.scanner.add(depth.metres, depth.camera, depth.exposed_ns, depth.scale_sigma)
        if with_scan and isinstance(scan := self.scan_at(result.frame.stamp_ns), Scan):
            return replace(result, scan=scan.ranges_m, level_from_body=scan.level_from_body)
        return result

    def finish_depth(self, started: Started) -> Result:
        """`finish` for a caller that keeps the obstacle map elsewhere."""
        # numpy and OpenCV each bring a pool of threads. On small matrices they stall each other.
        with self._blas.limit(limits=1):
            return self._estimate(started)

    def scan_at(self, stamp_ns: int) -> Scan | Reason:
        """From the obstacle map and the newest pose, at any rate, and from any thread."""
        return self.scanner.scan_at(stamp_ns)

    def _prepare(self, skipped: Sequence[Frame], frame: Frame) -> list[Picture]:
        """The pictures of the current sequence. Only the last frame can be rejected."""
        pictures: list[Picture] = []
        for each in (*skipped, frame):
            with nullcontext() if each is frame else suppress(RejectedFrameError):
                pictures.append(picture := self.preprocessor.prepare(each))
                if picture.starts_sequence:
                    self.tracker = Tracker(picture.optics.camera, picture.optics.masked)
                    self.window.reset()
                    self.pace.reset()
                    self._started_sequence += 1
                    del pictures[:-1]
        return pictures

    def _estimate(self, started: Started) -> Result:
        frame, sequence, views, outcome = started
        self.mount.declare(frame.mount)
        if views and sequence != self._finished_sequence:
            self._restart(sequence, views[0][0].optics)
        for picture, tracks in views if isinstance(outcome, Result) else views[:-1]:
            self.scale.freeze_check.watch(tracks, picture.exposed_ns - self.mount.delay_ns)
            if fit := self.visual_odometry.update_without_depth(picture, tracks):
                self.scale.follow(picture, fit)
        if isinstance(outcome, Result):
            self._exposed_ns = outcome.depth.exposed_ns if outcome.depth else self._exposed_ns
            return outcome
        picture, tracks = views[-1]
        fit = self.visual_odometry.update(picture, tracks, outcome.inverse_depth_at(tracks.rays))
        # When a longer delay is measured, time stands still until it has caught up.
        self._exposed_ns = max(picture.exposed_ns - self.mount.delay_ns, self._exposed_ns + 1000)
        jumps, pose = self.odometry.jumps, self.odometry.pose(self._exposed_ns)
        mount = self.odometry.body_from_camera
        live = Live(picture, tracks, outcome, fit, self._exposed_ns, jumps, pose, mount)
        scale = self.scale.update(live)
        result = Result(frame, scale.reason, self.depth.build(live, scale))
        self.pace.hold(result, picture, tracks)
        return result

    def _restart(self, sequence: int, optics: Optics) -> None:
        if self.optics and self.optics.camera != optics.camera:
            self.mount.reset()
            self.scale.forget_views()
        self.optics, self._finished_sequence, self._exposed_ns = optics, sequence, -(2**62)
        for stage in (self.visual_odometry, self.scale, self.depth):
            stage.reset()
