"""A picture that stands still while odometry moves on shows where the drone was, not where it is.

The signal check needs `freeze_timeout` to be sure, and cannot see a freeze under capture noise.
So this predicts the tracks' motion from odometry and their depth, and looks whether they made it.
"""

from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.estimation.bundle_adjustment import network_prior
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.estimation.relative_depth import RelativeDepth
from analog_depth_ros.estimation.tracker import Tracks
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.geometry.poses import inverse

MISSING_MOTION = 0.06  # radians that the typical corner should have moved, and has not


class Sighting(NamedTuple):
    tracks: Tracks
    world_from_body: Array  # not the camera's, which turns when the mount is measured
    jumps: int  # of odometry


class FreezeCheck:
    def __init__(self, odometry: PoseBuffer) -> None:
        self._odometry = odometry
        self._since: Sighting | None = None

    def watch(self, tracks: Tracks, exposed_ns: int) -> None:
        """Takes in every frame, to know since when the picture has stood still."""
        since, jumps = self._since, self._odometry.jumps
        if not since or since.jumps != jumps or tracks.moved_from(since.tracks):
            pose, mount = self._odometry.pose(exposed_ns), self._odometry.body_from_camera
            self._since = None if pose is None else Sighting(tracks, pose @ inverse(mount), jumps)

    def stale(
        self,
        pose: Array | None,
        mount: Array,
        tracks: Tracks,
        network: RelativeDepth,
        metres: DepthFit,
    ) -> bool:
        """Of the frame that was watched last. `pose` is odometry's, read with that `mount`."""
        if pose is None or not (since := self._since) or since.tracks is tracks:
            return False
        shared = tracks.shared_with(since.tracks)
        if not shared.any():
            return False
        rays, step = tracks.rays[shared], inverse(pose) @ since.world_from_body @ mount
        per_m = (
            network_prior(network.inverse_depth_at(rays), rays, metres.warp) / metres.median_depth
        )
        expected = rays @ step[:3, :3].T + per_m[:, None] * step[:3, 3]
        motion = expected[:, :2] / np.maximum(expected[:, 2:], 0.05) - rays[:, :2]
        return median(np.linalg.norm(motion, axis=1)) > MISSING_MOTION
