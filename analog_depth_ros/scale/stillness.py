"""A picture that stands still while odometry moves on shows where the drone was, not where it is.

The signal check needs `freeze_timeout` to be sure, and cannot see a freeze under capture noise.
"""

from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, middle
from analog_depth_ros.geometry.poses import inverse
from analog_depth_ros.scale.adjust import expected_nearness
from analog_depth_ros.scale.odometry import Odometry
from analog_depth_ros.scale.structure import Anchor
from analog_depth_ros.scale.tracker import Tracks

MISSING_MOTION = 0.06  # radians that the typical corner should have moved, and has not


class Sighting(NamedTuple):
    tracks: Tracks
    world_from_camera: Array
    jumps: int  # of odometry


class Stillness:
    def __init__(self, odometry: Odometry) -> None:
        self._odometry = odometry
        self._since: Sighting | None = None

    def stale(self, tracks: Tracks, network: Array, metres: Anchor, pose: Array | None) -> bool:
        """`network` is the network's nearness at the tracks, and `pose` is odometry's."""
        since, jumps = self._since, self._odometry.jumps
        if pose is None or not since or since.jumps != jumps or tracks.moved_from(since.tracks):
            self._since = None if pose is None else Sighting(tracks, pose, jumps)
            return False
        shared = tracks.shared_with(since.tracks)
        if not shared.any():
            return False
        rays, step = tracks.rays[shared], inverse(pose) @ since.world_from_camera
        per_m = expected_nearness(network[shared], rays, metres.warp) / metres.median_depth
        expected = rays @ step[:3, :3].T + per_m[:, None] * step[:3, 3]
        motion = expected[:, :2] / np.maximum(expected[:, 2:], 0.05) - rays[:, :2]
        return middle(np.linalg.norm(motion, axis=1)) > MISSING_MOTION
