"""Corrects the network's shape where parallax has measured the depth.

Model: the network's error of log depth is a Gaussian process. One part depends on its depth alone,
which bends the whole depth curve. The other is shared by pixels that are close both in the picture
and in depth, so a correction stays on its own side of an edge. The constants were tuned as
docs/evaluation.md says.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, median
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.video.rectify import sample

CURVE_SIGMA, LOCAL_SIGMA = 0.2, 0.15
USUAL_ERROR, GAINS = 0.05, (0.25, 4)  # the median error that those are for
REACH = 0.12  # of the picture's width
DEPTH_REACH = 0.3  # as a log ratio
LANDMARK_SIGMA = 0.05  # however good its parallax, a corner may lie on either side of an edge
# Reflections and dirt on the lens track as far points, and too far is what crashes.
OUTWARD_DOUBT = 2.0  # times the variance
AROUND = 6 * np.array([(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])[:, None]  # within its patch
EDGE = 0.2  # as a log ratio
GRID, LEVELS = Size(16, 48), 24
# Added to inverse depth, so that the horizon is no special case, and far errors count for little.
HORIZON_PER_M = 0.05
NEAREST, FARTHEST = math.log(0.05), -math.log(HORIZON_PER_M)


def correct(depth_m: Array, camera: Camera, fit: DepthFit) -> None:
    """In place."""
    if fit.landmarks is None or not (known := fit.landmarks.information > 1).any():
        return
    rays, inverse_depth, information = (part[known] for part in fit.landmarks)
    with np.errstate(divide="ignore"):
        softened = np.reciprocal(depth_m)
    softened += HORIZON_PER_M
    logs: Array = cv2.log(cv2.min(softened, math.exp(-NEAREST)))  # of the inverse depth
    pixels, per_m = camera.project(rays).astype(np.float32), inverse_depth / fit.median_depth
    measured = np.maximum(-np.log(per_m + HORIZON_PER_M), NEAREST)
    information = information * (1 + HORIZON_PER_M / per_m) ** 2
    predicted = -_own_side(logs, pixels, -measured)
    errors = measured - predicted
    variance = (LANDMARK_SIGMA**2 + 2 / information) * np.where(errors > 0, OUTWARD_DOUBT, 1)

    # Between the landmarks, a network is about as far off as at them: much further in noise.
    # A part that is much too far counts too, however well the rest fits.
    typical = max(median(abs(errors)), -np.sort(errors)[len(errors) // 12] / 2.5)
    gain = np.clip(typical / USUAL_ERROR, *GAINS) ** 2
    variance /= gain
    across, down = pixels.T / np.float32(REACH * camera.size.width)
    levels = predicted / np.float32(DEPTH_REACH)
    local = _bell((across[:, None] - across) ** 2 + (down[:, None] - down) ** 2)
    prior = _kernel(levels, levels) * (CURVE_SIGMA**2 + LOCAL_SIGMA**2 * local)
    weights = _solve(prior, variance, errors)
    variance += (
        variance * weights
    ) ** 2 / gain  # what the first fit leaves: outliers lose their weight
    weights = _solve(prior, variance, errors)

    # The result is tabled by row, depth and column, and looked up with one remap.
    columns, rows, depths, map_x, first_row = _table_axes(camera.size)
    by_depth = _kernel(depths, levels) * weights
    by_row = (_kernel(rows, down)[:, None] * by_depth).reshape(-1, len(weights))
    table = LOCAL_SIGMA**2 * by_row @ _kernel(columns, across).T
    table += np.tile(CURVE_SIGMA**2 * by_depth.sum(1), len(rows))[:, None]
    logs *= (1 - LEVELS) / (FARTHEST - NEAREST)
    logs += first_row
    softened *= sample(cv2.exp(-table), map_x, logs)
    softened -= HORIZON_PER_M
    with np.errstate(divide="ignore"):
        np.reciprocal(cv2.max(softened, 0.0), out=depth_m)


def _own_side(logs: Array, pixels: Array, measured: Array) -> Array:
    """The network's value at each corner. At an edge, that of the side that fits it best."""
    around = np.rint(pixels + AROUND).astype(int).clip(0, np.array(Size.of(logs)) - 1)
    values = logs[around[..., 1], around[..., 0]]
    best = np.take_along_axis(values, abs(values - measured).argmin(0)[None], 0)[0]
    chosen: Array = np.where(np.ptp(values, axis=0) > EDGE, best, values[0])
    return chosen


def _solve(prior: Array, variance: Array, errors: Array) -> Array:
    covariance = prior + np.diag(variance.astype(np.float32))
    return cv2.solve(covariance, errors.astype(np.float32)[:, None], flags=cv2.DECOMP_CHOLESKY)[
        1
    ].ravel()


def _kernel(a: Array, b: Array) -> Array:
    return _bell((a[:, None] - b) ** 2)


def _bell(squared_distances: Array) -> Array:
    """Never so small that the processor slows down for it."""
    return cv2.exp(cv2.max(np.float32(-0.5) * squared_distances, -30.0))


@lru_cache(maxsize=1)
def _table_axes(size: Size) -> tuple[Array, ...]:
    reach_px = REACH * size.width
    columns = np.linspace(0, size.width - 1, GRID.width) / reach_px
    rows = (np.arange(GRID.height) + 0.5) * size.height / GRID.height / reach_px
    depths = np.linspace(NEAREST, FARTHEST, LEVELS) / DEPTH_REACH
    map_x = np.tile(np.linspace(0, GRID.width - 1, size.width), (size.height, 1))
    bands = np.arange(size.height)[:, None] * GRID.height // size.height
    first_row = bands * LEVELS - NEAREST * (LEVELS - 1) / (FARTHEST - NEAREST)
    return tuple(each.astype(np.float32) for each in (columns, rows, depths, map_x, first_row))
