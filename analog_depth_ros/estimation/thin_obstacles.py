"""Keeps a thin obstacle as near as it was seen to be.

A pole has no corners of its own, and a network that places it well from afar lets it recede as it
comes close, or loses it in a band of snow. So its points are carried along with the camera's
motion, for as long as the network keeps showing something thin in their place. A sighting can only
bring a point nearer: even a small pull outward adds up, frame after frame, as the pole recedes.
"""

from typing import NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.geometry.camera import Camera, pixel_rays
from analog_depth_ros.geometry.poses import transform

COLUMNS = 126  # of the grid that points are kept on, at most one to a cell
THIN_SHARE = 1 / 6  # of the picture's width: 8 cm at 0.25 m
LEAST_LENGTH = 1 / 6
STANDS_OUT = 0.7  # of the depth on both sides
NEAR_M, FAR_M = 3.0, 1e6  # the second stands for nothing
MIN_HITS, MAX_MISSES = 3, 5  # frames before a point counts, and before it is given up
MAX_PULL = 1.25  # of one sighting, as a factor
FIRST_WEIGHT = 0.17  # a sighting weighs as much as the flight since the last one, over its depth


class Limits(NamedTuple):
    """How far the pixels of thin obstacles can be at most."""

    pixels: Array  # flat indices
    farthest_m: Array

    def apply(self, depth_m: Array) -> None:
        depth_m.put(self.pixels, np.minimum(depth_m.take(self.pixels), self.farthest_m))


class ThinObstacles:
    def __init__(self) -> None:
        self._points = np.empty((0, 3))  # in metres, in the last camera
        self._weights, self._hits, self._misses = np.empty((3, 0))

    def update(self, depth_m: Array, camera: Camera, live_from_last: Array) -> Limits | None:
        grid = camera.resized(Size(COLUMNS, COLUMNS * camera.size.height // camera.size.width))
        depth = _resized(depth_m, grid.size).clip(max=FAR_M)
        behind = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, _square(round(THIN_SHARE * COLUMNS) | 1))
        limit = np.minimum(STANDS_OUT * behind, NEAR_M)
        thin = _elongated(depth < limit)
        if not (len(self._points) or thin.any()):
            return None
        cells = self._follow(live_from_last, grid, np.where(thin, depth, np.float32(FAR_M)))

        # Points spread apart as they come closer, so each speaks for the cells around it.
        trusted = self._hits >= MIN_HITS
        sums, (z, weights) = (
            np.zeros((depth.size, 3), np.float32),
            (self._points[:, 2], self._weights),
        )
        sums[cells[trusted]] = np.stack([weights / z, weights, np.ones(len(z))], 1)[trusted]
        inverse, weight, count = cv2.split(
            cv2.boxFilter(sums.reshape(*depth.shape, 3), -1, (5, 7), normalize=False)
        )
        known = count > 0.5
        mean_m: Array = weight / inverse.clip(1e-6)
        remembered: Array = np.where(known, mean_m, np.float32(FAR_M))
        unseen = np.zeros(depth.shape, np.uint8)
        unseen.flat[cells[trusted & (self._misses > 0)]] = 1

        thin.flat[cells] = False
        new = pixel_rays(grid)[thin] * np.minimum(depth, remembered)[thin, None]
        self._points = np.concatenate([self._points, new])
        inherited: Array = weight[thin] / count[thin].clip(1)
        hits: Array = np.where(known[thin], MIN_HITS, 1)
        self._weights = np.append(weights, inherited.clip(FIRST_WEIGHT))
        self._hits = np.append(self._hits, hits)
        self._misses = np.append(self._misses, np.zeros(len(new)))

        if not known.any():
            return None
        limit[cv2.dilate(unseen, np.ones((7, 3), np.uint8)) > 0] = np.inf
        limit[~known] = -np.inf
        pixels = np.flatnonzero(depth_m <= _resized(limit, camera.size))
        return Limits(pixels, _resized(remembered, camera.size).take(pixels))

    def _follow(self, live_from_last: Array, grid: Camera, thin_depth: Array) -> Array:
        """Keeps the points that are still in sight, the best of each cell. Gives their cells."""
        points = transform(live_from_last, self._points)
        points[:, 2] = z = np.maximum(points[:, 2], 0.05)
        x, y = np.rint(grid.project(points)).astype(int).T
        inside = (x >= 0) & (x < grid.size.width) & (y >= 0) & (y < grid.size.height)
        cells = np.where(inside, y * grid.size.width + x, 0)
        seen = cv2.erode(thin_depth, _square(3)).flat[cells]
        ratio, hit = seen / z, seen < FAR_M
        added = (np.linalg.norm(live_from_last[:3, 3]) / z + 1e-3) * (ratio < 1)
        # What was seen from further off is less precise.
        nearing: Array = z / self._points[:, 2]
        weights: Array = self._weights * nearing.clip(max=1) + added
        points *= (1 + added / weights * (ratio.clip(1 / MAX_PULL, 1) - 1))[:, None]
        hits, misses = self._hits + hit, np.where(hit, 0, self._misses + 1)
        order = np.flatnonzero(inside & (misses <= MAX_MISSES * (hits >= MIN_HITS)))
        order = order[np.argsort(-weights[order])]
        kept = order[np.unique(cells[order], return_index=True)[1]]
        self._points, self._weights = points[kept], weights[kept]
        self._hits, self._misses = hits[kept], misses[kept]
        kept_cells: Array = cells[kept]
        return kept_cells


def _elongated(mask: Array) -> Array:
    """The tip of any broad thing is thin too, but short."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    lengths = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT])
    long = (lengths > LEAST_LENGTH * COLUMNS) & (lengths**2 > 5 * boxes[:, cv2.CC_STAT_AREA])
    found: Array = np.take(long, np.asarray(labels, int)) & mask
    return found


def _resized(values: Array, size: Size) -> Array:
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _square(side: int) -> Array:
    return np.ones((side, side), np.uint8)
