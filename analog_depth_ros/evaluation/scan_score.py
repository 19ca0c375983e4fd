"""How steadily the scan comes, and how it compares with the obstacles that true depth shows."""

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.evaluation import metrics
from analog_depth_ros.frames import SECOND, Depth, Result
from analog_depth_ros.obstacles.sectors import SECTORS, nearest
from analog_depth_ros.obstacles.sighting import Sighting
from analog_depth_ros.settings import ScanConfig

NEAR_OBSTACLE_M, TOO_FAR = 4.0, 1.25


class ScanScore:
    def __init__(self, config: ScanConfig) -> None:
        self._config = config
        self._frames = self._scans = self._ahead_known = 0
        self._last_ns: int | None = None
        self._gap_ns = self._longest_gap_ns = 0
        self._too_far: list[float] = []
        self._ratios: list[float] = []

    def add(self, result: Result, truth: Array | None) -> None:
        stamp_ns = result.frame.stamp_ns
        self._gap_ns += 0 if self._last_ns is None else max(0, stamp_ns - self._last_ns)
        self._frames, self._last_ns = self._frames + 1, stamp_ns
        self._longest_gap_ns = max(self._longest_gap_ns, self._gap_ns)
        if result.scan is None or result.level_from_body is None:
            return
        self._scans, self._gap_ns = self._scans + 1, 0
        ranges_m = np.roll(result.scan, SECTORS // 2)
        self._ahead_known += not np.isnan(ranges_m[0])
        if truth is not None and result.depth:
            true_m = self._true_ranges(truth, result.depth, result.level_from_body)
            scored = (true_m < NEAR_OBSTACLE_M) & ~np.isnan(ranges_m)
            # An obstacle at the edge of its sector may be reported in the next one.
            beside_m = np.fmin.reduce([np.roll(ranges_m, shift) for shift in (-1, 0, 1)])
            self._too_far.append(float((beside_m > TOO_FAR * true_m)[scored].any()))
            if scored.any():
                found_m = ranges_m.clip(self._config.min_range, self._config.max_range)
                self._ratios.append(float(np.median(found_m[scored] / true_m[scored])))

    def _true_ranges(self, truth: Array, depth: Depth, level_from_body: Array) -> Array:
        known = np.where(truth > 0, truth, np.nan)
        level_from_camera = level_from_body @ depth.body_from_camera
        x, y, z = Sighting(known, depth.camera, level_from_camera).obstacles
        inside = abs(z) <= self._config.slab_height / 2
        return nearest(np.arctan2(y, x)[inside], np.hypot(x, y)[inside])

    def summary(self) -> dict[str, float | None]:
        return {
            "coverage": self._scans / max(1, self._frames),
            "ahead_known": self._ahead_known / max(1, self._frames),
            "longest_gap_s": self._longest_gap_ns / SECOND,
            "too_far": metrics.mean(self._too_far),
            "range_ratio": float(np.median(self._ratios)) if self._ratios else None,
        }
