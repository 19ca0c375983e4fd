"""More landmarks, where the tracker has none: on faint texture, and on what is near and fast.

A plane sweep: each patch is looked up in an earlier keyframe, at several multiples of the network's
depth. The network's slant undoes the change of shape, so even faint patches match, and the best
multiple measures its error. This runs at keyframes; between them, the points move with the camera.

Shapes: F factors, N patches, S samples of a patch.
"""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.estimation.thin_obstacles import FAR_M
from analog_depth_ros.estimation.tracker import WINDOW, Tracks, draw_discs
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
BASELINE = 0.015  # in median depths: the newest keyframe that is so far away is used
FACTORS = np.geomspace(0.5, 2.8, 32, dtype=np.float32)  # of the network's inverse depth
# An edge that runs along the motion matches anywhere, and must not push a surface away.
LEAST_FACTOR = 0.8
SIGMA_PX, MAX_SIGMA = 0.7, 0.25  # of a match, and of the log depth that is worth keeping
INDEPENDENT_SAMPLES, LEAST_MISMATCH = 10, 0.02  # of a patch; they weigh the lesser matches
MIN_NEIGHBOURS, REACH, AGREEMENT = 2, 0.2, 0.12  # within picture widths, and a log ratio
MAX_WIDTH = 400  # a wider picture is halved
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
    pixels = _faint_corners(live, camera.project(own.rays[own.information > 1]))
    if not len(pixels):
        return NONE
    u, v = pixels.T[..., None] + PATCH
    small_m = cv2.resize(depth_m, camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    per_m: Array = 1 / sample(small_m.clip(0.05, FAR_M), u, v)
    x, y, _ = reproject(pose, camera, FACTORS[:, None, None] * per_m, (u, v))
    seen = sample(before, x.reshape(len(x), -1), y.reshape(len(y), -1)).reshape(x.shape)
    middle = PATCH.shape[2] // 2
    there = np.stack([x[..., middle], y[..., middle]], -1)
    factors, variance = _best_match(_likeness(sample(live, u, v), seen), there, camera.size)
    kept = np.flatnonzero((factors > LEAST_FACTOR) & (variance < MAX_SIGMA**2))
    kept = kept[_supported(pixels[kept] / camera.size.width, np.log(factors[kept]))]
    rays = camera.rays(pixels[kept].astype(float))
    return Landmarks(rays, (factors * per_m[:, middle])[kept], 1 / variance[kept])


def _best_match(likeness: Array, there: Array, size: Size) -> tuple[Array, Array]:
    """From (F, N) and the (F, N, 2) pixels: each patch's factor, and its log's variance or Inf."""
    logs, patches = np.log(FACTORS), np.arange(likeness.shape[1])
    spacing, best = float(logs[1] - logs[0]), likeness.argmax(0)
    around = best.clip(1, len(logs) - 2) + np.array([[-1], [0], [1]]), patches
    (below, peak, above), (start, pixel, stop) = likeness[around], there[around]
    shift: Array = (below - above) / np.minimum(2 * (below - 2 * peak + above), -1e-6)
    found: Array = logs[best] + spacing * shift.clip(-1, 1)  # by a parabola
    # A second match, or a broad one, leaves the depth open.
    mismatch: Array = 1 + LEAST_MISMATCH - likeness
    odds: Array = np.exp(INDEPENDENT_SAMPLES / 2 * (1 - mismatch / mismatch.min(0)))
    spread = np.average((logs[:, None] - found) ** 2, 0, odds)
    parallax_px: Array = np.hypot(*(stop - start).T) / (2 * spacing)
    good = (best == around[0][1]) & (peak > MIN_LIKENESS)
    good &= ((pixel > PATCH.max()) & (pixel < np.array(size) - 1 - PATCH.max())).all(1)
    return np.exp(found), np.where(good, spread + (SIGMA_PX / (parallax_px + 1e-6)) ** 2, np.inf)


def _supported(places: Array, logs: Array) -> Array:
    """Among so many factors, noise finds a match too. But its neighbours find other ones."""
    near = np.linalg.norm(places[:, None] - places, axis=2) < REACH
    agreeing: Array = near & (abs(logs[:, None] - logs) < AGREEMENT)
    supported: Array = agreeing.sum(1) > MIN_NEIGHBOURS
    return supported


def _faint_corners(texture: Array, taken: Array) -> Array:
    half = cv2.pyrDown(texture)
    spacing, free = round(SPACING * half.shape[1]), np.zeros_like(half)
    free[WINDOW // 4 : -WINDOW // 4, WINDOW // 4 : -WINDOW // 4] = 1
    draw_discs(free, taken / 2, spacing, 0)
    corners = cv2.goodFeaturesToTrack(half, POINTS, QUALITY, 1.5 * spacing, mask=free)
    return np.empty((0, 2), np.float32) if corners is None else 2 * corners.reshape(-1, 2)


def _likeness(patches: Array, seen: Array) -> Array:
    """The correlations (F, N) of (N, S) with (F, N, S)."""
    a, b = (each - each.mean(-1, np.float32, keepdims=True) for each in (patches, seen))
    powers: Array = np.einsum("ns,ns->n", a, a) * np.einsum("fns,fns->fn", b, b)
    likeness: Array = np.einsum("ns,fns->fn", a, b) / np.sqrt(powers + 1e-6)
    return likeness
