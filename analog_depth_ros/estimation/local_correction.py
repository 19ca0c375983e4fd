"""Corrects the network's shape where parallax has measured the depth.

Model: the network's error of log depth is a Gaussian process over a pixel's column, row and depth.
A broad part tilts and bends the whole scene, and so reaches a near floor that has no corners. A
local part is shared by pixels that are close both in the picture and in depth, so it stays on its
own side of an edge. The constants were tuned as docs/evaluation.md says.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, median
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.video.rectify import sample

# Each part's sigma, and its reach: across and down in picture widths, and in log depth.
PARTS = (0.2, (1.0, 0.35, 1.0)), (0.1, (0.12, 0.12, 0.3))
NEIGHBOURHOOD = 0.25, 0.25, 0.6  # a reach too
USUAL_ERROR, GAINS = 0.05, (0.25, 4)  # the median error that those are for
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
    places = np.vstack([pixels.T / np.float32(camera.size.width), predicted])
    weights = _fit(places, errors, variance)

    # The result is tabled by row, depth and column, and looked up with one remap.
    *axes, map_x, first_row = _table_axes(camera.size)
    table = np.zeros((GRID.height, LEVELS * GRID.width), np.float32)
    for sigma, reaches in PARTS:
        by_column, by_row, by_depth = map(_kernel, axes, places, reaches)
        by_both: Array = by_depth[:, None] * by_column
        table += (sigma**2 * weights * by_row) @ by_both.reshape(-1, len(weights)).T
    logs *= (1 - LEVELS) / (FARTHEST - NEAREST)
    logs += first_row
    softened *= sample(cv2.exp(-table).reshape(-1, GRID.width), map_x, logs)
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


def _fit(places: Array, errors: Array, variance: Array) -> Array:
    """The landmarks' weights, from their (3, N) places. Outliers lose theirs in a second fit."""
    gaps = np.square(places[:, :, None] - places[:, None]).reshape(3, -1)

    def closeness(reaches: tuple[float, ...]) -> Array:
        return _bell((np.array(reaches, np.float32) ** -2 @ gaps).reshape(len(errors), -1))

    prior = sum(sigma**2 * closeness(reaches) for sigma, reaches in PARTS)
    gain = _gains(errors, closeness(NEIGHBOURHOOD))
    variance = variance / gain
    column = errors.astype(np.float32)[:, None]

    def solved(variance: Array) -> Array:
        covariance = prior + np.diag(variance.astype(np.float32))
        return cv2.solve(covariance, column, flags=cv2.DECOMP_CHOLESKY)[1].ravel()

    residuals = variance * solved(variance)
    return solved(variance + residuals**2 / gain)


def _gains(errors: Array, closeness: Array) -> Array:
    """Between the landmarks, a network is about as far off as at them: much further in noise.

    A part that is much too far counts too, however well the rest fits, and so do the neighbours.
    """
    sizes = abs(errors)
    typical = max(median(sizes), -np.sort(errors)[len(errors) // 12] / 2.5)
    nearby: Array = (closeness @ sizes - sizes) / (closeness.sum(1) - 0.5)  # less its own
    gains: Array = np.clip(np.maximum(typical, nearby) / USUAL_ERROR, *GAINS) ** 2
    return gains


def _kernel(a: Array, b: Array, reach: float) -> Array:
    return _bell(((a[:, None] - b) / reach) ** 2)


def _bell(squared_distances: Array) -> Array:
    """Never so small that the processor slows down for it."""
    return cv2.exp(cv2.max(np.float32(-0.5) * squared_distances, -30.0))


@lru_cache(maxsize=1)
def _table_axes(size: Size) -> tuple[Array, ...]:
    columns = np.linspace(0, size.width - 1, GRID.width) / size.width
    rows = (np.arange(GRID.height) + 0.5) * size.height / GRID.height / size.width
    depths = np.linspace(NEAREST, FARTHEST, LEVELS)
    map_x = np.tile(np.linspace(0, GRID.width - 1, size.width), (size.height, 1))
    bands = np.arange(size.height)[:, None] * GRID.height // size.height
    first_row = bands * LEVELS - NEAREST * (LEVELS - 1) / (FARTHEST - NEAREST)
    return tuple(each.astype(np.float32) for each in (columns, rows, depths, map_x, first_row))
