"""Views whose metres are known, so that looking at one of them again gives the scale back.

Odometry only says which keyframe to try, and where its landmarks should be. They count once they
are found in the live picture, and one camera pose explains them.
"""

from typing import NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.estimation.tracker import Tracks, match
from analog_depth_ros.estimation.visual_odometry import located, moved
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import inverse, rotation_angle
from analog_depth_ros.geometry.reprojection import homography

MAX_KEYFRAMES = 48  # 9 MB; the one that was used longest ago goes
# Distances between views: the angle in radians, plus twice the baseline over the depth.
SAME_VIEW, IN_REACH = 0.25, 0.8
MIN_INLIERS = 20


class MapKeyframe(NamedTuple):
    stamp_ns: int
    texture: Array
    rays: Array  # (P, 3)
    inverse_depth: Array  # (P,) per metre
    sigma: float  # of the scale
    world_from_body: Array | None  # from odometry, unless that has jumped since


class Recall(NamedTuple):
    """A keyframe's landmarks in the live view."""

    rays: Array
    inverse_depth: Array
    sigma: float


class KeyframeMap:
    def __init__(self) -> None:
        self._keyframes: list[MapKeyframe] = []

    def add(self, keyframe: MapKeyframe) -> None:
        """Unless a keyframe of this view is about as good."""
        index, distance = self._nearest(keyframe.world_from_body)
        if distance < SAME_VIEW:
            if self._keyframes[index].sigma < 1.2 * keyframe.sigma:
                return
            del self._keyframes[index]
        self._keyframes = [*self._keyframes[1 - MAX_KEYFRAMES :], keyframe]

    def forget_since(self, stamp_ns: int) -> None:
        self._keyframes = [each for each in self._keyframes if each.stamp_ns < stamp_ns]

    def forget_poses(self) -> None:
        """After a jump of odometry. Only the view in use can still be found without it."""
        self._keyframes = [each._replace(world_from_body=None) for each in self._keyframes[-1:]]

    def recall(
        self, tracks: Tracks, camera: Camera, pose: Array | None, mount: Array, below: float
    ) -> Recall | None:
        """`pose` is odometry's, of the body. Only a keyframe with a sigma `below` this is tried."""
        if all(each.sigma >= below for each in self._keyframes):
            return None
        index, distance = self._nearest(pose)
        if (keyframe := self._keyframes[index]).sigma >= below:
            return None
        guess = np.eye(4)
        if distance < IN_REACH:
            assert pose is not None
            assert keyframe.world_from_body is not None
            guess = inverse(pose @ mount) @ keyframe.world_from_body @ mount
        elif np.isfinite(distance):
            return None
        found = _find(keyframe, tracks, camera.resized(Size.of(tracks.texture)), guess)
        if found:
            self._keyframes.append(self._keyframes.pop(index))
        return found

    def _nearest(self, pose: Array | None) -> tuple[int, float]:
        """Without poses it is the last one used, at an infinite distance."""
        distances = [_distance(each, pose) for each in self._keyframes]
        least = min(distances, default=np.inf)
        return (distances.index(least) if least < np.inf else -1), least


def _distance(keyframe: MapKeyframe, pose: Array | None) -> float:
    if pose is None or (own := keyframe.world_from_body) is None:
        return np.inf
    parallax = float(np.linalg.norm(own[:3, 3] - pose[:3, 3]) * keyframe.inverse_depth.mean())
    return rotation_angle(own[:3, :3].T @ pose[:3, :3]) + 2 * parallax


def _find(keyframe: MapKeyframe, tracks: Tracks, camera: Camera, guess: Array) -> Recall | None:
    # The keyframe is turned to the live view first, so that its patches have the right shape.
    turn = homography(guess, camera)
    turned = cv2.warpPerspective(keyframe.texture, turn, camera.size, borderValue=(128,))
    start, expected = (
        camera.project(moved(guess, keyframe.rays, each)[0]).astype(np.float32)
        for each in (0 * keyframe.inverse_depth, keyframe.inverse_depth)
    )
    pixels, good = match(turned, tracks.texture, start, expected, levels=3)
    if good.sum() < MIN_INLIERS:
        return None
    rays, inverse_depth = moved(guess, keyframe.rays[good], keyframe.inverse_depth[good])
    seen_at = camera.rays(pixels[good].astype(float))
    pose, inliers = located(rays, inverse_depth, seen_at, tracks)
    if inliers.sum() < max(MIN_INLIERS, len(rays) / 2):
        return None
    return Recall(seen_at[inliers], moved(pose, rays, inverse_depth)[1][inliers], keyframe.sigma)
