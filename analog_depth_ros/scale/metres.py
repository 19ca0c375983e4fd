"""The metres in one relative unit, with an uncertainty that grows between measurements."""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.frames import SECOND
from analog_depth_ros.scale.measure import TOO_LITTLE_MOTION, Failure, Measurement, measure
from analog_depth_ros.scale.odometry import Odometry
from analog_depth_ros.scale.structure import Anchor

MAX_SIGMA = 0.15
MAX_UNSUPPORTED_NS = 3 * SECOND
DRIFT_PER_ROOT_S = 0.04


class Scale(NamedTuple):
    anchor: Anchor | None = None  # in metres
    sigma: float | None = None
    reason: str = ""


class Metres:
    def __init__(self, odometry: Odometry) -> None:
        self._odometry = odometry
        self._log_scale, self._variance = 0.0, math.inf
        self._warp_change, self._misfit = np.zeros(3), 0.0
        self._last_median = 1.0
        self._last_ns = self._supported_ns = 0
        self._failure = Failure(TOO_LITTLE_MOTION)
        self._waiting: tuple[int, Anchor] | None = None  # the last adjustment, for its odometry

    def step(self, exposed_ns: int, anchor: Anchor, repeated: bool) -> Scale:
        elapsed_s, self._last_ns = (exposed_ns - self._last_ns) / SECOND, exposed_ns
        last_median, self._last_median = self._last_median, anchor.median_depth
        missing = self._odometry.missing(exposed_ns)
        if anchor.points is None:
            self._variance, self._waiting = math.inf, None
            return Scale(reason=missing or "too few tracked points")
        self._variance += anchor.points.slip**2 + DRIFT_PER_ROOT_S**2 * elapsed_s
        if anchor.path and not repeated:
            self._waiting = exposed_ns, anchor
        if missing or repeated:
            self._failure = Failure(missing or "the picture repeats")
        elif self._waiting:
            self._failure, self._waiting = self._measure(*self._waiting), None
        failure = self._failure
        # After a conflict, what odometry said just before is suspect too.
        if failure.conflict or exposed_ns - self._supported_ns > MAX_UNSUPPORTED_NS:
            self._variance = math.inf

        # When a band of snow blinds the network, its whole picture tends to leap away.
        leap = max(0.0, math.log(anchor.median_depth / last_median))
        sigma = math.sqrt(self._variance + (self._misfit / 2) ** 2 + (leap / 2) ** 2)
        if sigma <= MAX_SIGMA:
            median_m = math.exp(self._log_scale) * anchor.median_depth
            return Scale(Anchor(median_m, anchor.warp + self._warp_change, anchor.points), sigma)
        if math.isinf(sigma):
            return Scale(reason=failure.reason)
        return Scale(reason=f"the scale is too uncertain: {sigma:.0%}; {failure.reason}")

    def _measure(self, exposed_ns: int, anchor: Anchor) -> Failure:
        """Gives the reason to name, should the metres not be sure enough."""
        assert anchor.path
        found = measure(anchor.path, exposed_ns, self._odometry)
        if isinstance(found, Failure):
            return found
        if found.sigma <= MAX_SIGMA:
            self._fuse(found, anchor)
            self._supported_ns = exposed_ns
        return Failure(TOO_LITTLE_MOTION)

    def _fuse(self, found: Measurement, anchor: Anchor) -> None:
        log_scale, variance = math.log(found.median_depth_m / anchor.median_depth), found.sigma**2
        self._warp_change, self._misfit = found.warp - anchor.warp, found.misfit
        if math.isinf(self._variance):
            self._log_scale, self._variance = log_scale, variance
            return
        surprise = log_scale - self._log_scale
        gain = self._variance / (self._variance + variance)
        self._log_scale += gain * surprise
        # Successive measurements share most of their views, so more of them do not add certainty.
        # Their disagreement does take it away.
        blended = min(self._variance, (1 - gain) * self._variance + gain * variance)
        self._variance = blended + gain * (1 - gain) * surprise**2
