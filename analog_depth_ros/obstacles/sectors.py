"""The 72 directions around the body, counter-clockwise from straight ahead."""

import math

import numpy as np

from analog_depth_ros.arrays import Array

SECTORS = 72  # as in PX4's obstacle_distance
SECTOR_RAD = 2 * math.pi / SECTORS
DIRECTIONS = np.stack([side(SECTOR_RAD * np.arange(SECTORS)) for side in (np.cos, np.sin)], 1)
MAX_HALF_WIDTH_RAD = math.radians(30)
_SPANS = np.arange(round(2 * MAX_HALF_WIDTH_RAD / SECTOR_RAD) + 2)[:, None]
_REACHED = _SPANS * SECTORS + (np.arange(SECTORS) - _SPANS) % SECTORS


def sector_of(angles_rad: Array) -> Array:
    steps = np.rint(angles_rad / SECTOR_RAD).astype(np.int16)
    sectors: Array = steps - steps // SECTORS * SECTORS  # numpy's % is several times slower
    return sectors


def nearest(angles_rad: Array, ranges_m: Array, half_widths_rad: Array | float = 0.0) -> Array:
    """The least range in each sector, of things that may reach over several. +Inf if none."""
    half = np.minimum(half_widths_rad, np.float32(MAX_HALF_WIDTH_RAD))
    first, last = sector_of(angles_rad - half), sector_of(angles_rad + half)
    by_span = np.full((len(_SPANS), SECTORS), np.inf, ranges_m.dtype)
    np.minimum.at(by_span.reshape(-1), (last - first) % SECTORS * SECTORS + first, ranges_m)
    # Row k: of all that start in a sector, and reach at least k sectors on.
    reaching = np.minimum.accumulate(by_span[::-1])[::-1]
    least: Array = reaching.take(_REACHED).min(0)
    return least.astype(float)
