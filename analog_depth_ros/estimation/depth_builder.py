"""The frame's results: depth maps, corrected and cleaned, and the camera's pose from vision."""

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.estimation.dense_parallax import DenseParallax
from analog_depth_ros.estimation.local_correction import correct
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.estimation.scale import Live, Scale
from analog_depth_ros.estimation.suspect_region import SuspectRegion
from analog_depth_ros.estimation.thin_obstacles import ThinObstacles
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.frames import SECOND, Depth, VisionPose
from analog_depth_ros.geometry.cleaning import unreliable
from analog_depth_ros.geometry.poses import inverse, rotation_angle

# The camera's pose is anchored anew once the mount or the delay in use has changed by so much.
NEW_MOUNT_RAD, NEW_DELAY_NS = 0.02, SECOND // 50


class DepthBuilder:
    def __init__(self, odometry: PoseBuffer, max_range_m: float) -> None:
        self._odometry, self._max_range_m = odometry, max_range_m
        self.reset()

    def reset(self) -> None:
        self._thin, self._jumps = ThinObstacles(), self._odometry.jumps
        self._dense, self._suspect = DenseParallax(), SuspectRegion()
        # Of the last frame in metres: the fit, odometry's pose, and vision's in odometry's frame.
        self._last: DepthFit | None = None
        self._reported: Array | None = None
        self._aligned: Array | None = None
        self._anchored_with = np.eye(3), 0

    def build(self, live: Live, scale: Scale) -> Depth:
        network, fit, picture = live.network, live.fit, live.picture
        relative, metres, suspect = network.depth(fit), None, None
        unknown = unreliable(relative, network.confidence, picture.optics.masked, picture.damaged)
        confidence = network.confidence
        if picture.damaged is not None:
            confidence = np.where(picture.damaged, np.float32(1), confidence)
        relative[unknown] = np.nan
        if scale.fit:
            step = self._move(live, scale.fit.median_depth / fit.median_depth)
            metres = network.depth(scale.fit)
            # Before the correction, which would move a pole out with the corners behind it.
            thin = self._thin.update(metres, network.camera, inverse(step))
            measured = self._dense.extended(scale.fit, live.tracks, metres, network.camera, step)
            suspect = self._suspect.limit(metres, network.camera, measured)
            correct(metres, network.camera, measured)
            if thin:
                thin.apply(metres)
            metres[metres > self._max_range_m] = np.inf
            metres[unknown] = np.nan
        pose = None if fit.world_from_camera is None else VisionPose(fit.world_from_camera, "")
        if pose and scale.fit and self._aligned is not None:
            pose = VisionPose(self._aligned, self._odometry.world_frame)
        maps = picture.color, relative, confidence, metres
        poses = live.pose, pose, live.exposed_ns, live.body_from_camera
        return Depth(network.camera, *maps, scale.sigma, *poses, suspect)

    def _move(self, live: Live, unit_m: float) -> Array:
        """Follows the camera since the last frame in metres. Gives last_from_live."""
        step = self._vision_step(live.fit, unit_m)
        mount = live.body_from_camera[:3, :3]
        delay_ns = live.picture.exposed_ns - live.exposed_ns
        if (
            self._jumps != live.jumps
            or rotation_angle(self._anchored_with[0].T @ mount) > NEW_MOUNT_RAD
            or abs(self._anchored_with[1] - delay_ns) > NEW_DELAY_NS
        ):
            self._jumps, self._reported, self._aligned = live.jumps, None, None
            self._anchored_with = mount, delay_ns
        self._aligned = live.pose if self._aligned is None else self._aligned @ step
        before, self._reported = self._reported, live.pose
        # Up close, the centimetres that vision is off by in a noisy frame matter.
        return step if before is None or live.pose is None else inverse(before) @ live.pose

    def _vision_step(self, fit: DepthFit, unit_m: float) -> Array:
        if fit.world_from_camera is None:
            return np.eye(4)
        if self._last and self._last.track_run != fit.track_run:
            self.reset()
        last, self._last = self._last or fit, fit
        assert last.world_from_camera is not None
        step: Array = inverse(last.world_from_camera) @ fit.world_from_camera
        step[:3, 3] *= unit_m
        return step
