"""The last scan as it holds now. An autopilot takes whatever arrives for the present."""

from typing import Any, NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.autopilot.conversions import MAX_RANGE_M, obstacle_distance
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import heading, inverse, level_from_body
from analog_depth_ros.obstacles.scan import (
    BLIND_SHARE,
    MAX_POSE_AGE_S,
    NEAR_M,
    SCALE_MARGIN,
    Scan,
    for_mavros,
    scan_limits,
)
from analog_depth_ros.obstacles.sectors import DIRECTIONS, SECTORS, nearest
from analog_depth_ros.reasons import Reason
from analog_depth_ros.settings import ScanConfig

SECTOR_DEG = 360 // SECTORS
HOLD_S = 0.5  # both autopilots keep a range as long again, so it is gone within a second
MEMORY_S = 10.0  # for obstacles once the camera is blind; poses reach back a little further
CLOCK_SLACK_S = 0.1  # a scan from further in the future is on another clock
UNKNOWN = np.full(SECTORS, np.nan)
FROM_BEHIND = -DIRECTIONS  # of a scan's sectors


class Offer(NamedTuple):
    stamp_ns: int
    ranges_m: Array  # as on the `scan` topic
    limits_m: tuple[float, float]
    arrived_ns: int
    beyond_m: Array = UNKNOWN  # as in a `Scan`

    @classmethod
    def of(cls, scan: Scan | Reason, limits_m: tuple[float, float], now_ns: int) -> "Offer":
        if isinstance(scan, Scan):
            return cls(now_ns, scan.ranges_m, limits_m, now_ns, scan.beyond_m)
        return cls(now_ns, UNKNOWN, limits_m, now_ns)


class Relay:
    """`offer` may be called from another thread than the rest."""

    def __init__(self, config: ScanConfig) -> None:
        self.poses = PoseBuffer(np.eye(4))  # of the body, by the autopilot
        self._max_age_s, self._limits_m = config.max_age, scan_limits(config)
        self._last: Offer | None = None
        self._last_seeing: Offer | None = None

    def offer(self, scan: Offer) -> None:
        if not self._last or scan.stamp_ns != self._last.stamp_ns:  # a repeat is no news
            self._last = scan
            if not np.isnan(scan.ranges_m).all():
                self._last_seeing = scan

    def message(self, now_ns: int, unknown_is_clear: bool = False) -> tuple[dict[str, Any], str]:
        """The fields to send, and why all of their sectors are unknown, if they are.

        An autopilot that flies into unknown sectors also gets the obstacles beyond them.
        """
        last = self._last
        limits = _rounded(last.limits_m if last else self._limits_m)
        ranges, problem = UNKNOWN, "no scan has come"
        if last and not (problem := self._problem(last, now_ns)):
            travel_m, turn_rad = self._flight(last.stamp_ns, now_ns)
            moved = _shortened(last.ranges_m, travel_m, last.limits_m)
            if unknown_is_clear:
                moved = np.fmin(moved, _moved(last.beyond_m, travel_m, last.limits_m))
            ranges = for_mavros(moved, limits, turn_rad)
        return obstacle_distance(ranges, limits), problem

    def remembered(self, now_ns: int) -> dict[str, Any] | None:
        """After a scan that sees nothing: the obstacles of the one before, as they lie now."""
        seen = self._last_seeing
        if not seen or seen is self._last or now_ns - seen.stamp_ns > MEMORY_S * SECOND:
            return None
        if self.poses.missing(seen.stamp_ns) or self._poses_stopped(now_ns):
            return None
        travel_m, turn_rad = self._flight(seen.stamp_ns, now_ns)
        moved = _moved(np.fmin(seen.ranges_m, seen.beyond_m), travel_m, seen.limits_m)
        limits = _rounded(seen.limits_m)
        ranges = for_mavros(moved, limits, turn_rad)
        return None if np.isnan(ranges).all() else obstacle_distance(ranges, limits)

    def _poses_stopped(self, now_ns: int) -> bool:
        return abs(now_ns - self.poses.newest_ns) > MAX_POSE_AGE_S * SECOND

    def _problem(self, last: Offer, now_ns: int) -> str:
        age_s, newest_ns = (now_ns - last.stamp_ns) / SECOND, self.poses.newest_ns
        if abs(now_ns - last.arrived_ns) > HOLD_S * SECOND:
            return "the scans have stopped"
        if not -CLOCK_SLACK_S <= age_s <= self._max_age_s * (1 if newest_ns else BLIND_SHARE):
            return "the scan is too old, or on another clock"
        if np.isnan(last.ranges_m).all():
            return "the scan sees nothing"
        if newest_ns and self._poses_stopped(now_ns):
            return "the autopilot's poses have stopped"
        if newest_ns and self.poses.missing(min(last.stamp_ns, newest_ns)):
            return "the autopilot's poses do not reach back to the scan"
        return ""

    def _flight(self, then_ns: int, now_ns: int) -> tuple[Array, float]:
        """Forward and to the left, in the scan's frame of then; and the turn to the left."""
        if not self.poses.newest_ns:  # ArduPilot avoids in AltHold too, where it needs no position
            return np.zeros(2), 0.0
        then, now = self.poses.predicted(then_ns), self.poses.predicted(now_ns)
        return (level_from_body(then) @ inverse(then) @ now)[:2, 3], heading(now) - heading(then)


def _rounded(limits_m: tuple[float, float]) -> tuple[float, float]:
    return round(limits_m[0], 2), round(min(limits_m[1], MAX_RANGE_M), 2)


def _shortened(ranges_m: Array, travel_m: Array, limits_m: tuple[float, float]) -> Array:
    """Each range loses the approach to it, and none ever grows."""
    high = limits_m[1]
    # An obstacle may start just beyond the camera's range.
    ranges: Array = np.minimum(ranges_m, high / SCALE_MARGIN) - (FROM_BEHIND @ travel_m).clip(0)
    # A range says "free up to here" too, so in an unseen sector only a near one counts.
    moved = _moved(ranges_m, travel_m, limits_m)
    ranges = np.where(moved < np.where(np.isnan(ranges), NEAR_M, ranges), moved, ranges)
    ranges[ranges > high] = np.inf
    return ranges


def _moved(ranges_m: Array, travel_m: Array, limits_m: tuple[float, float]) -> Array:
    """The obstacles alone, and NaN elsewhere. They recede too, or ArduPilot would back away on."""
    low, high = limits_m
    found, ranges = ranges_m <= high, ranges_m.clip(low)
    # Each stays in its sector, lest it be passed. A step sideways also brings it into another.
    x, y = (FROM_BEHIND[found] * ranges[found, None] - travel_m).T
    moved = np.roll(nearest(np.arctan2(y, x), np.hypot(x, y)), SECTORS // 2)
    moved[found] = np.minimum(moved, ranges - FROM_BEHIND @ travel_m)[found]
    return np.where(moved <= high, moved, np.nan)
