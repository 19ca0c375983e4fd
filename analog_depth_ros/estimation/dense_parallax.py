"""More landmarks, where the tracker has none: on faint texture, and on what is near and fast.

An earlier keyframe is laid over the live picture, pixel by pixel, at the network's depth. That
undoes most of the parallax and the change of shape, so even faint patches match. What is left of
their motion measures the network's error. This runs at keyframes; between them, the points are
moved with the camera.
"""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.estimation.tracker import WINDOW, Tracks, draw_discs, match
from analog_depth_ros.estimation.visual_odometry import (
    MIN_TRACKS,
    DepthFit,
    Landmarks,
    Trajectory,
    located,
    moved,
)
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import inverse, rotation_angle
from analog_depth_ros.geometry.reprojection import reproject
from analog_depth_ros.video.rectify import sample

POINTS, QUALITY, SPACING = 80, 0.001, 1 / 22  # the last of the picture's width
BASELINE = 0.03  # in median depths: the newest keyframe that is so far away is used
SIGMA_PX, MAX_MISS_PX = 1.0, 2.0  # along the line on which depth moves a point, and across it
MAX_WIDTH = 400  # a wider picture is halved
MIN_PARALLAX_PX = 3.0
MAX_APPROACH = 1.2  # in one step; nearer than that, an error has grown too much
MIN_FIT, MAX_TURN_RAD = 0.85, 0.2  # the shared corners must fix the pose across the whole picture
MIN_LIKENESS = 0.6  # the correlation of two patches
PATCH = np.mgrid[-6:7:2, -6:7:2].reshape(2, 1, -1).astype(np.float32)
NONE = Landmarks(np.empty((0, 3)), np.empty(0), np.empty(0))


class DenseParallax:
    def __init__(self) -> None:
        self._points = NONE  # in the last camera, and per metre

    def extended(
        self, fit: DepthFit, tracks: Tracks, depth_m: Array, camera: Camera, last_from_live: Array
    ) -> DepthFit:
        """A fit in metres, with these points among its landmarks."""
        if fit.landmarks is None:
            return fit
        if fit.trajectory:
            own = fit.landmarks._replace(
                inverse_depth=fit.landmarks.inverse_depth / fit.median_depth
            )
            self._points = _measure(fit.trajectory, own, tracks, depth_m, camera)
        else:
            rays, per_m = moved(inverse(last_from_live), *self._points[:2])
            pixels = camera.project(rays)
            kept = ((pixels > 0) & (pixels < camera.size)).all(1)
            kept &= per_m < MAX_APPROACH * self._points.inverse_depth
            self._points = Landmarks(rays[kept], per_m[kept], self._points.information[kept])
        more = self._points._replace(inverse_depth=self._points.inverse_depth * fit.median_depth)
        return fit._replace(
            landmarks=Landmarks(*map(np.concatenate, zip(fit.landmarks, more, strict=True)))
        )


def _measure(
    trajectory: Trajectory, own: Landmarks, tracks: Tracks, depth_m: Array, camera: Camera
) -> Landmarks:
    baselines = np.linalg.norm(trajectory.state.poses[:, :3, 3], axis=1)
    earlier = trajectory.views[-1 - int(np.minimum(baselines, BASELINE)[::-1].argmax())]
    if (shared := tracks.shared_with(earlier)).sum() < MIN_TRACKS:
        return NONE
    pose, fit = located(own.rays[shared], own.inverse_depth[shared], earlier.rays[shared], tracks)
    if fit.mean() < MIN_FIT or rotation_angle(pose) > MAX_TURN_RAD:
        return NONE
    live, before = (
        cv2.pyrDown(each.texture) if each.texture.shape[1] > MAX_WIDTH else each.texture
        for each in (tracks, earlier)
    )
    camera = camera.resized(Size.of(live))
    inverse_depth: Array = 1 / cv2.max(cv2.resize(depth_m, camera.size), 0.05)
    x, y, _ = reproject(pose, camera, inverse_depth)
    laid_over = sample(before, x, y)
    pixels = _faint_corners(live, camera.project(own.rays[own.information > 1]))
    if not len(pixels):
        return NONE
    found, good = match(live, laid_over, pixels, pixels, levels=2)
    good &= _likeness(live, pixels, laid_over, found) > MIN_LIKENESS
    there = np.hstack([sample(each, *found.T[:, :, None].copy()) for each in (x, y)])
    good &= ((there > WINDOW / 2) & (there < np.array(camera.size) - WINDOW / 2)).all(1)
    if not good.any():
        return NONE
    expected = sample(inverse_depth, *pixels[good].T[:, :, None].copy()).ravel()
    return _triangulated(pixels[good], there[good], pose, camera, expected)


def _triangulated(
    pixels: Array, there: Array, pose: Array, camera: Camera, expected: Array
) -> Landmarks:
    """The inverse depth at which each ray passes closest to where its patch was found."""
    rays, seen = camera.rays(pixels.astype(float)), camera.rays(there.astype(float))
    turned, step = rays @ pose[:3, :3].T, pose[:3, 3]
    gap, slope = seen[:, :2] * turned[:, 2:] - turned[:, :2], step[:2] - seen[:, :2] * step[2]
    per_m = (gap * slope).sum(1) / ((slope * slope).sum(1) + 1e-12)
    miss_px = np.linalg.norm(gap - per_m[:, None] * slope, axis=1) * camera.fx
    # By the further of the two depths, or noise alone would pass for something near.
    parallax_px = np.minimum(per_m, expected) * np.linalg.norm(slope, axis=1) * camera.fx
    kept = (miss_px < MAX_MISS_PX) & (parallax_px > MIN_PARALLAX_PX)
    return Landmarks(rays[kept], per_m[kept], (parallax_px[kept] / SIGMA_PX) ** 2)


def _faint_corners(texture: Array, taken: Array) -> Array:
    half = cv2.pyrDown(texture)
    spacing, free = round(SPACING * half.shape[1]), np.zeros_like(half)
    free[WINDOW // 4 : -WINDOW // 4, WINDOW // 4 : -WINDOW // 4] = 1
    draw_discs(free, taken / 2, spacing, 0)
    corners = cv2.goodFeaturesToTrack(half, POINTS, QUALITY, 1.5 * spacing, mask=free)
    return np.empty((0, 2), np.float32) if corners is None else 2 * corners.reshape(-1, 2)


def _likeness(first: Array, first_at: Array, second: Array, second_at: Array) -> Array:
    a, b = (
        sample(image, *(at.T[..., None] + PATCH)).astype(np.float32)
        for image, at in ((first, first_at), (second, second_at))
    )
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    likeness: Array = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1) + 1e-6)
    return likeness
