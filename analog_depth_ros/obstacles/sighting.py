"""What one depth map says: where obstacles are, and along which directions it has looked."""

import math
from functools import cached_property, reduce

import cv2
import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.estimation.thin_obstacles import FAR_M, STANDS_OUT, THIN_SHARE
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import rotation_from_vector
from analog_depth_ros.obstacles.sectors import SECTOR_RAD, SECTORS

MAX_ROWS = 48  # of blocks
TOUCHING_M = 0.05  # stands for a depth of -Inf
FLOOR_SLOPE = 0.35  # 20 degrees
LEVEL_RAD = 0.015  # half a block: from the ground, far floor shares one with the horizon
SLANT = 1.05  # how far a pixel may be behind its block's nearest, on the same surface
MAX_NOISE = 1.5  # two depths that differ by a greater factor are of different things
MAX_OUTWARD = 1.15  # of averaging, so that the margin still covers something new
MIN_SEEN = 0.6  # of a sector's band along the horizon
MIN_SOUND = 0.25  # of the sectors that a picture faces; with fewer seen, the camera is as if dead
_AZIMUTHS, _ELEVATIONS = np.meshgrid(
    SECTOR_RAD * (np.arange(5 * SECTORS) - 2) / 5, np.radians([-1.5, 0, 1.5]), indexing="ij"
)
HORIZON = np.array([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS), _ELEVATIONS], "f4").reshape(3, -1)


class Sighting:
    """A depth map in square blocks of pixels. Each keeps its nearest, so a thin pole survives.

    Points are (3, N) float32, in a frame whose z is up.
    """

    def __init__(self, depth_m: Array, camera: Camera, map_from_camera: Array) -> None:
        self._depth_m, self._camera = depth_m.copy(), camera  # the map keeps it for a frame
        pose = map_from_camera.astype(np.float32)
        self._rotation, self._position = pose[:3, :3], pose[:3, 3:]
        self._side = side = 2 * math.ceil(camera.size.height / (2 * MAX_ROWS))
        self.block_rad = side / camera.fy
        rows, columns = camera.size.height // side, camera.size.width // side
        lines = depth_m[: rows * side, : columns * side].reshape(rows, side, columns * side)
        # What shows only in the even or only in the odd lines is an outlier, or a dropout.
        even, odd = (reduce(np.fmin, lines.swapaxes(0, 1)[first::2]) for first in (0, 1))
        strips = np.maximum(even, odd).reshape(-1, side)
        picks = np.fmin(strips, np.inf).argmin(1) + side * np.arange(len(strips))
        self._blocks_m = np.maximum(strips.ravel()[picks], TOUCHING_M).reshape(rows, columns)
        u = picks.reshape(rows, columns) - columns * side * np.arange(rows)[:, None]
        v = side * np.arange(rows)[:, None] + (side - 1) / 2

        z = np.where(np.isinf(self._blocks_m), np.nan, self._blocks_m)
        x = z * ((u - camera.cx) / camera.fx)
        y = z * ((v - _lines_cut_off(lines, picks) - camera.cy) / camera.fy)
        offsets = self._rotation @ np.array([x, y, z], np.float32).reshape(3, -1)
        self._obstacle_blocks = np.flatnonzero(
            ~_floor(*offsets.reshape(3, *z.shape)) & ~np.isnan(z)
        )
        self.obstacles = offsets.take(self._obstacle_blocks, 1) + self._position  # less the floor
        self._factors = np.ones(z.size, np.float32)  # by which `average` has moved each block
        self._slants = (self._surface_m(np.ceil(v).astype(int), u) / z).take(self._obstacle_blocks)

    def thin(self) -> Array:
        """Which obstacles stand out from what is on both sides of them."""
        return self._thin_m.take(self._obstacle_blocks) < FAR_M

    def thin_ratios(self, points: Array) -> Array:
        """As `depth_ratios`, for what is thin in each point's block or beside it. Else huge."""
        seen, v, u, z = self._project(self._rotation.T @ (points - self._position))
        around_m = cv2.erode(self._thin_m, np.ones((3, 3), np.uint8))
        ratios = np.full(points.shape[1], np.inf, np.float32)
        ratios[seen] = around_m[v // self._side, u // self._side] / z
        return ratios

    @cached_property
    def _thin_m(self) -> Array:
        blocks_m = np.fmin(self._blocks_m, FAR_M)
        across = np.ones((1, round(THIN_SHARE * blocks_m.shape[1]) | 1), np.uint8)
        # What the picture's edge cuts off may be wide.
        padded = cv2.copyMakeBorder(blocks_m, 0, 0, across.size, across.size, cv2.BORDER_REPLICATE)
        behind = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, across)[:, across.size : -across.size]
        return np.where(blocks_m < STANDS_OUT * behind, blocks_m, np.float32(FAR_M))

    def average(self, earlier: "Sighting | None", weight: float) -> Array:
        """Blends in an earlier sighting of the same surfaces. Gives each obstacle's factor."""
        factors = np.ones(len(self._obstacle_blocks), np.float32)
        if earlier:
            # A block's middle lies behind its nearest pixel. That is no news of the surface.
            ratios = earlier.depth_ratios(self.obstacles) / self._slants
            np.power(ratios, weight, factors, where=(ratios > 1 / MAX_NOISE) & (ratios < MAX_NOISE))
            np.minimum(factors, MAX_OUTWARD, out=factors)
            self._factors[self._obstacle_blocks] = factors
        return factors

    def depth_ratios(self, points: Array) -> Array:
        """The depth seen towards each point, over that point's own. NaN where nothing is seen."""
        seen, v, u, z = self._project(self._rotation.T @ (points - self._position))
        ratios = np.full(points.shape[1], np.nan, np.float32)
        ratios[seen] = self._surface_m(v, u) / z
        return ratios

    def in_view(self, points: Array) -> Array:
        """The indices of those that fall in the picture."""
        return self._project(self._rotation.T @ (points - self._position))[0]

    def seen_sectors(self, heading_rad: float) -> tuple[Array, bool]:
        """Only rays along the horizon stay at the body's height, and can show that it is free.

        Also whether the picture is sound: valid in a fair share of the sectors that it faces.
        """
        map_from_level = rotation_from_vector(np.array([0, 0, heading_rad]))
        rotation = (self._rotation.T @ map_from_level).astype(np.float32)
        faced, v, u, _ = self._project(rotation @ HORIZON)
        valid, rays = faced[~np.isnan(self._surface_m(v, u))], HORIZON.shape[1] // SECTORS
        seen = np.bincount(valid // rays, minlength=SECTORS) >= MIN_SEEN * rays
        return seen, bool(seen.sum() > MIN_SOUND * len(faced) / rays)

    def _surface_m(self, v: Array, u: Array) -> Array:
        """The averaged depth of the nearest surface in each pixel's block. NaN if it is invalid."""
        block = v // self._side * self._blocks_m.shape[1] + u // self._side
        own, least = self._depth_m.take(v * self._camera.size.width + u), self._blocks_m.take(block)
        depth_m = np.where(own > SLANT * least, least, np.maximum(own, least))
        averaged_m: Array = depth_m * self._factors.take(block)
        return averaged_m

    def _project(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Of points in the optical frame: which fall in the picture, their pixels, and their z."""
        camera, (x, y, z), (rows, columns) = self._camera, points, self._blocks_m.shape
        ahead = np.maximum(z, 1e-6)
        u, v = camera.fx * x / ahead + (camera.cx + 0.5), camera.fy * y / ahead + (camera.cy + 0.5)
        inside = (u >= 0) & (u < columns * self._side) & (v >= 0) & (v < rows * self._side)
        index = np.flatnonzero(inside & (z > 1e-6))
        return index, v.take(index).astype(np.int32), u.take(index).astype(np.int32), z.take(index)


def _lines_cut_off(lines: Array, picks: Array) -> Array:
    """Invalid ones at the foot of each block. Uncounted, they would make a floor seem steep."""
    counts, cut = np.zeros(len(picks)), np.flatnonzero(np.isnan(lines[:, -1]).take(picks))
    rows, u = np.divmod(picks[cut], lines.shape[2])
    counts[cut] = np.isnan(lines[rows, ::-1, u]).argmin(1)
    return counts.reshape(len(lines), -1)


def _floor(x: Array, y: Array, z: Array) -> Array:
    """Blocks below the camera that carry on, nearly level, from the block under them.

    The front edge of a table or a rail does not: under it is something as far, or further.
    """
    distance = np.sqrt(x * x + y * y)
    run, rise = distance[:-1] - distance[1:], abs(z[:-1] - z[1:])
    level, none = rise < FLOOR_SLOPE * run, np.zeros((1, z.shape[1]), bool)
    nothing_under = np.vstack([np.isnan(z[1:]), ~none])
    continues = np.where(nothing_under, np.vstack([none, level]), np.vstack([level, none]))
    floor: Array = continues & (z < LEVEL_RAD * distance)
    return floor
