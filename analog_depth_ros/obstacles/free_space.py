"""Space that has been seen to be free, as *fans*: how far a picture saw at the body's height, in
each direction. They shrink as odometry drifts."""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.obstacles.sectors import SECTORS, sector_of

MAX_FANS, FAN_STEP_M, FAN_STEP_RAD = 16, 1.0, math.radians(30)
MAX_DRIFT_M = 0.3  # free space is forgotten before its obstacles


class Fan(NamedTuple):
    position: Array
    heading_rad: float
    free_m: Array  # by sector from that heading; 0 where it has not looked
    drift_m: float
    sure_m: float  # the camera's range, less the margin: what starts beyond may not have shown


class FreeSpace:
    def __init__(self, half_slab_m: float) -> None:
        self._half_slab_m = half_slab_m
        self._fans: list[Fan] = []

    def clear(self) -> None:
        self._fans = []

    def add(self, fan: Fan) -> None:
        """The one before stays only if it looked from another place, or another way."""
        if len(self._fans) > 1:
            kept, last = self._fans[-2:]
            if (
                math.dist(kept.position, last.position) < FAN_STEP_M
                and abs(kept.position[2] - last.position[2]) < self._half_slab_m
                and math.cos(kept.heading_rad - last.heading_rad) > math.cos(FAN_STEP_RAD)
            ):
                self._fans.pop()
        if self._fans:  # from now on, the body may fly to its end without another look
            last = self._fans[-1]
            self._fans[-1] = last._replace(free_m=last.free_m.clip(max=last.sure_m))
        self._fans = [*self._fans[1 - MAX_FANS :], fan]

    def holds(self, places: Array, height_m: float, drift_m: float) -> Array:
        """Whether each of (2, N) places has been seen to be free at about that height."""
        fans = [
            fan
            for fan in self._fans[:-1]
            if abs(fan.position[2] - height_m) <= self._half_slab_m
            and drift_m - fan.drift_m < MAX_DRIFT_M
        ] + self._fans[-1:]
        if not fans:
            return np.zeros(places.shape[1], bool)
        origins = np.array([(*fan.position[:2], fan.heading_rad) for fan in fans], np.float32)
        x, y = places.astype(np.float32)[:, None] - origins.T[:2, :, None]
        reach_m = np.array([fan.free_m - np.float32(drift_m - fan.drift_m) for fan in fans]).clip(0)
        sectors = sector_of(np.arctan2(y, x) - origins[:, 2:])
        sectors += SECTORS * np.arange(len(fans), dtype=np.int16)[:, None]
        free: Array = (x * x + y * y < (reach_m * reach_m).take(sectors)).any(0)
        return free
