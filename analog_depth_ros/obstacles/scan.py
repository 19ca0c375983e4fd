"""From metric depth, through the obstacle map, to the nearest obstacle in each direction."""

import math
import threading
from collections import deque
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import (
    heading,
    inverse,
    level_from_body,
    rigid,
    transform,
    upright_from_world,
)
from analog_depth_ros.obstacles.local_map import RADIUS_M, LocalMap
from analog_depth_ros.obstacles.sectors import DIRECTIONS, SECTOR_RAD, SECTORS
from analog_depth_ros.obstacles.sighting import Sighting
from analog_depth_ros.reasons import NO_REASON, Cause, Reason
from analog_depth_ros.settings import ScanConfig

SCAN_PERIOD_S = 0.05
SCALE_MARGIN = 0.85  # metres may be 15% off, so everything is reported at least that much nearer
MARGIN_SIGMAS = 1.645  # 95% of errors in the scale put an obstacle less far out than that
NEAR_M = 2.0  # what is nearer counts even in a sector that is mostly unseen
BLIND_SHARE = 0.25  # of max_age, when no odometry tells how far the body has flown meanwhile
MEMORY_S = 0.7  # after the last depth arrived; with that depth's own delay, under a second
PASS_SLACK = 1.25  # a slow network's next depth is awaited for so many of its periods
MAX_POSE_AGE_S = 0.3
MAX_REWIND_S = 1.0  # capture_latency may put an exposure so far after its stamp
GRID_CELL_M = 0.2
# Free space is looked up at so many distances, from where the camera's view has opened out.
FREE_STEPS, FIRST_STEP_M = 17, 1.0
EDGE_SLACK_M = 0.5  # a fan's sectors stop so far short of a wall that they graze


class Scan(NamedTuple):
    ranges_m: Array  # counter-clockwise from straight behind, as on `scan`
    beyond_m: Array  # in an unknown sector, an obstacle that the map has further out; else NaN
    level_from_body: Array  # the scan's frame has the body's place and heading, and is level


class MapView(NamedTuple):
    """The obstacle map for planners, in odometry's frame."""

    exposed_ns: int  # of its newest picture
    points: Array  # (N, 3), one for each occupied cell
    grid: Array  # (y, x) int8 at the body's height: 100 occupied, 0 free, -1 unknown
    cell_m: float  # of the grid
    world_from_grid: Array  # of its first cell's corner


def scan_limits(config: ScanConfig) -> tuple[float, float]:
    return config.min_range, SCALE_MARGIN * config.max_range


class Scanner:
    """Keeps the map in odometry's world. Its methods may be called from different threads."""

    def __init__(self, config: ScanConfig, odometry: PoseBuffer) -> None:
        self._config, self._odometry, self._blind = config, odometry, config.odometry == "none"
        self.limits_m = scan_limits(config)
        high = self.limits_m[1]
        self._steps_m = np.geomspace(min(FIRST_STEP_M, high / 2), high, FREE_STEPS)
        self._map, self._lock = LocalMap(config), threading.Lock()
        self._run = odometry.jumps, odometry.newest_ns  # the poses that the map is tied to
        self._map_from_world: Array | None = None  # None while the map is empty
        self._why_empty = Reason(Cause.NO_DEPTH)
        self._exposed_ns = self._arrived_ns = self._free_arrived_ns = 0
        self._periods_s = deque([0.0, 0.0], 2)  # between the last pictures

    def add(
        self,
        depth_m: Array,
        camera: Camera,
        exposed_ns: int,
        sigma: float | None = None,
        now_ns: int | None = None,
    ) -> Reason:
        """Takes in depth with its relative uncertainty, or says why it cannot.

        `now_ns` is when it has arrived. By default, that is the time of the newest pose.
        """
        with self._lock:
            self._check_run()
            if not self._blind and (missing := self._odometry.missing(exposed_ns)):
                self._why_empty = missing
                return missing
            period_s = (exposed_ns - self._exposed_ns) / SECOND
            if self._blind or period_s < -MAX_POSE_AGE_S:  # the two cannot be placed in one map
                self._map_from_world = None
            world_from_body = self._world_from_body(exposed_ns)
            if self._map_from_world is None:
                self._map.clear()
                upright = np.eye(4) if self._blind else upright_from_world(self._odometry.up)
                self._map_from_world = upright @ rigid(np.eye(3), -world_from_body[:3, 3])
            body = self._map_from_world @ world_from_body
            now_ns = self._odometry.newest_ns if now_ns is None else now_ns
            if exposed_ns - self._free_arrived_ns > self._config.max_age * SECOND:
                self._map.free_space.clear()  # nobody has watched it meanwhile
            self._periods_s.append(period_s if self._exposed_ns else 0.0)
            self._exposed_ns, self._arrived_ns = exposed_ns, max(exposed_ns, now_ns)
            sighting = Sighting(depth_m, camera, body @ self._odometry.body_from_camera)
            margin = 1 - min(SCALE_MARGIN, math.exp(-MARGIN_SIGMAS * (sigma or 0)))
            if self._map.add(sighting, body, exposed_ns, margin):
                self._free_arrived_ns = self._arrived_ns
            return NO_REASON

    def scan_at(self, stamp_ns: int) -> Scan | Reason:
        """The scan that holds at that moment, or why there is none."""
        with self._lock:
            if isinstance(body := self._body(stamp_ns), Reason):
                return body
            if problem := self._staleness(stamp_ns):
                return problem
            ranges, beyond = np.roll(self._ranges(body, stamp_ns), SECTORS // 2, 1).astype("f4")
        if np.isnan(ranges).all():  # PX4 would take an empty scan for a working sensor
            return Reason(Cause.SLAB_UNSEEN)
        return Scan(ranges, beyond, level_from_body(body))

    def map_at(self, stamp_ns: int) -> MapView | Reason:
        """Its obstacles outlast the scan, but its free space does not."""
        with self._lock:
            if isinstance(body := self._body(stamp_ns), Reason):
                return body
            assert self._map_from_world is not None
            position, cell_m = body[:3, 3], GRID_CELL_M
            side = 2 * math.ceil(RADIUS_M / cell_m)
            corner = (np.floor(position[:2] / cell_m) - side // 2) * cell_m
            grid = np.full((side, side), -1, np.int8)
            if not self._staleness(stamp_ns):
                places = (np.indices(grid.shape)[::-1].reshape(2, -1).T + 0.5) * cell_m + corner
                grid.flat[self._free(places.T, position, stamp_ns)] = 0
            cells = np.floor((self._map.occupied(position).T - corner) / cell_m).astype(int)
            x, y = cells[((cells >= 0) & (cells < side)).all(1)].T
            grid[y, x] = 100
            world_from_map = inverse(self._map_from_world)
            origin = world_from_map @ rigid(np.eye(3), np.append(corner, position[2]))
            points = transform(world_from_map, self._map.points)
            return MapView(self._exposed_ns, points, grid, cell_m, origin)

    def _check_run(self) -> None:
        """After a jump, poses may be in another world. So they may after a gap, which is how the
        autopilot links report an estimator's reset."""
        (jumps, newest_ns), odometry = self._run, self._odometry
        self._run = odometry.jumps, odometry.newest_ns
        if (
            not self._blind
            and newest_ns
            and (jumps != odometry.jumps or odometry.missing(newest_ns))
        ):
            self._map_from_world, self._why_empty = None, Reason(Cause.MAP_RESTARTED)

    def _world_from_body(self, stamp_ns: int) -> Array:
        if self._blind:
            return np.eye(4)
        pose: Array = self._odometry.predicted(stamp_ns) @ inverse(self._odometry.body_from_camera)
        return pose

    def _body(self, stamp_ns: int) -> Array | Reason:
        """map_from_body."""
        if self._map_from_world is None:
            return self._why_empty
        world_from_body = self._world_from_body(stamp_ns)
        self._check_run()  # after that, since another thread may break the run at any time
        if self._map_from_world is None:
            return self._why_empty
        behind_s = (stamp_ns - self._odometry.newest_ns) / SECOND
        if not self._blind and behind_s > MAX_POSE_AGE_S:
            return Reason(Cause.POSES_STOPPED, behind_s)
        body: Array = self._map_from_world @ world_from_body
        return body

    def _staleness(self, stamp_ns: int) -> Reason:
        age_s = (stamp_ns - self._exposed_ns) / SECOND
        limit_s = self._config.max_age * (BLIND_SHARE if self._blind else 1)
        if age_s > limit_s:
            return Reason(Cause.TOO_OLD, age_s, limit_s)
        if age_s < -MAX_REWIND_S or self._expired(self._arrived_ns, stamp_ns):
            return Reason(Cause.NO_DEPTH)
        return NO_REASON

    def _expired(self, arrived_ns: int, stamp_ns: int) -> bool:
        """One long pause is a lost link, but two in a row are a slow network."""
        return stamp_ns - arrived_ns > SECOND * max(MEMORY_S, PASS_SLACK * min(self._periods_s))

    def _free(self, places: Array, position: Array, stamp_ns: int) -> Array:
        if self._expired(self._free_arrived_ns, stamp_ns):
            return np.zeros(places.shape[1], bool)
        drift_m = self._map.drift_m(position, stamp_ns)
        return self._map.free_space.holds(places, position[2], drift_m)

    def _ranges(self, body: Array, stamp_ns: int) -> Array:
        """The two rows of a `Scan`, from straight ahead: +Inf clear, -Inf too near, NaN unknown."""
        (low, high), yaw = self.limits_m, heading(body)
        position = self._map.short_of_obstacles(body[:3, 3])
        directions = DIRECTIONS @ [[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]]
        obstacles = self._map.ranges(position, yaw, self._map.drift_m(position, stamp_ns))

        places = position[:2, None, None] + directions.T[..., None] * self._steps_m
        free = self._free(places.reshape(2, -1), position, stamp_ns).reshape(SECTORS, -1)
        ends = free.argmin(1)
        free_m = np.where(free.all(1), np.inf, np.append(0, self._steps_m)[ends])
        unknown_m = np.maximum(free_m, self._steps_m[ends] + EDGE_SLACK_M)
        # A range says "free up to here" too. So where free space ends short of the obstacle, its
        # end is reported; but not close by, where ArduPilot would back away from it.
        reached = obstacles <= np.maximum(NEAR_M, unknown_m)
        ranges = np.where(reached, obstacles, np.where(free_m > NEAR_M, free_m, np.nan))
        beyond = np.where(np.isnan(ranges) & (obstacles <= high), obstacles, np.nan)
        both: Array = [ranges, beyond] - (directions @ (body[:2, 3] - position[:2])).clip(0)
        both[both > high] = np.inf
        both[both < low] = -np.inf
        return both


def for_mavros(ranges_m: Array, limits_m: tuple[float, float], turn_rad: float = 0.0) -> Array:
    """A scan's ranges clockwise from ahead, after the body has turned so far to the left.

    There are no infinities, which MAVROS would turn into "unknown". MAVROS cuts ranges to whole
    centimetres. PX4 then takes one over the maximum for clear, and ignores whatever is not
    over the minimum.
    """
    shift = SECTORS // 2 + 1 + round(turn_rad / SECTOR_RAD)
    ranges = np.roll(ranges_m[::-1], shift).astype(float)
    # PX4 up to 1.15 reads only the even sectors, so they report their odd neighbours too.
    even, after = ranges[::2], ranges[1::2]
    before: Array = np.roll(after, 1)
    odd: Array = np.fmin(before, after)
    ranges[::2] = np.where(odd < np.where(np.isnan(even), NEAR_M, even), odd, even)
    return ranges.clip(limits_m[0] + 0.025, limits_m[1] + 0.015)
