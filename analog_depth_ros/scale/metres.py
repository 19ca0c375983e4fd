"""Metres, from comparing the path that the images show with the path that odometry reports."""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse, vector_from_rotation
from analog_depth_ros.scale.odometry import Odometry
from analog_depth_ros.scale.structure import Anchor, Path

MAX_SIGMA = 0.15
MAX_UNSUPPORTED_S = 3.0
DRIFT_PER_ROOT_S = 0.04
POSITION_SIGMA_M = 0.01
TURN_SIGMA_RAD = math.radians(0.5)
# An undeclared delay changes the scale while the speed changes, so each of these is tried.
DELAYS_S = np.array([0.0, -0.1, -0.05, 0.05, 0.1, 0.15, 0.2])
DELAY_SIGMA_S = 0.1

TOO_LITTLE_MOTION = "too little motion to measure metres"


class Measurement(NamedTuple):
    median_depth_m: float = math.nan
    sigma: float = math.inf
    reason: str = ""
    conflict: bool = False  # odometry and images tell different stories


class Scale(NamedTuple):
    metres_per_unit: float | None = None
    sigma: float | None = None
    reason: str = ""


def measure(path: Path, stamp_ns: int, odometry: Odometry, latency_ns: int) -> Measurement:
    """Shapes: D delays, and K views of which the live one is the last."""
    stamps = np.append(path.stamps_ns, stamp_ns) - latency_ns
    world_from_view, covered = odometry.at(stamps - (DELAYS_S[:, None] * SECOND).astype(np.int64))
    used = covered[0]
    if used.sum() < 3 or not used[-1]:
        return Measurement(reason=TOO_LITTLE_MOTION)
    reported = inverse(world_from_view[:, -1:]) @ world_from_view[:, used]  # (D, K, 4, 4)
    shown = np.concatenate([path.live_from_view, np.eye(4)[None]])[used]
    count = len(shown)

    # Positions about their means, so that the noise of the live pose does not enter every one.
    metres = reported[..., :3, 3] - reported[..., :3, 3].mean(1, keepdims=True)
    units = shown[:, :3, 3] - shown[:, :3, 3].mean(0)
    extent = (units * units).sum() + 1e-12
    scales = (metres * units).sum((1, 2)) / extent
    misses = ((metres - scales[:, None, None] * units) ** 2).sum((1, 2))
    travelled = (metres * metres).sum((1, 2)) + 1e-12
    turns = vector_from_rotation(reported[..., :3, :3] @ shown[:, :3, :3].swapaxes(1, 2))
    turn_misses = ((turns - turns.mean(1, keepdims=True)) ** 2).sum((1, 2))

    cost = np.log(misses / count + POSITION_SIGMA_M**2 / 4) + np.log(
        turn_misses / count + TURN_SIGMA_RAD**2 / 4
    )
    log_weights = -cost * min(count - 1, 4) / 2 - (DELAYS_S / DELAY_SIGMA_S) ** 2 / 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()

    gradient = units[:-1].ravel()
    axes = np.repeat(used[:-1], 3)
    visual = gradient @ path.covariance[np.ix_(axes, axes)] @ gradient / extent**2
    turn_miss = math.sqrt(weights @ turn_misses / count)
    turned = vector_from_rotation(shown[:, :3, :3])
    if turn_miss > math.radians(2.5) + 0.2 * math.sqrt(turned.var(0).sum()):
        degrees = math.degrees(turn_miss)
        return Measurement(
            reason=f"odometry turns otherwise than the images, by {degrees:.0f} degrees",
            conflict=True,
        )
    disagreement = weights @ (misses / travelled)
    clear_motion = visual < 0.1**2 and extent / count > 0.02**2
    if clear_motion and travelled[0] / count < 0.002**2:
        return Measurement(reason="odometry stands still while the images move", conflict=True)
    if (scales <= 0).any() or disagreement > 0.35**2:
        if weights @ misses / count > 0.06**2:
            return Measurement(reason="odometry heads otherwise than the images", conflict=True)
        return Measurement(reason=TOO_LITTLE_MOTION)

    logs = np.log(scales)
    mean = weights @ logs
    variance = (
        4 * visual  # errors along a track are not independent
        + weights @ (logs - mean) ** 2
        + disagreement / 4
        + POSITION_SIGMA_M**2 * count / travelled[0]
    )
    return Measurement(math.exp(mean), math.sqrt(variance), TOO_LITTLE_MOTION)


class Metres:
    """Keeps the metres in one relative unit, with an uncertainty that grows between measurements."""

    def __init__(self, odometry: Odometry, latency_ns: int) -> None:
        self._odometry, self._latency_ns = odometry, latency_ns
        self._log_scale, self._variance = 0.0, math.inf
        self._last_ns = self._supported_ns = 0

    def step(self, stamp_ns: int, anchor: Anchor, repeated: bool) -> Scale:
        elapsed_s, self._last_ns = (stamp_ns - self._last_ns) / SECOND, stamp_ns
        missing = self._odometry.missing(stamp_ns - self._latency_ns)
        if anchor.path is None or anchor.slip is None:
            self._variance = math.inf
            return Scale(reason=missing or "no tracked points yet")
        self._variance += anchor.slip**2 + DRIFT_PER_ROOT_S**2 * elapsed_s
        if missing or repeated:
            found = Measurement(reason=missing or "the picture repeats")
        else:
            found = measure(anchor.path, stamp_ns, self._odometry, self._latency_ns)
        if found.conflict:
            self._variance = math.inf  # what odometry said just before is suspect too
        elif found.sigma <= MAX_SIGMA:
            self._fuse(math.log(found.median_depth_m / anchor.median_depth), found.sigma**2)
            self._supported_ns = stamp_ns
        if stamp_ns - self._supported_ns > MAX_UNSUPPORTED_S * SECOND:
            self._variance = math.inf
        sigma = math.sqrt(self._variance + (anchor.misfit / 2) ** 2)
        if sigma <= MAX_SIGMA:
            return Scale(math.exp(self._log_scale), sigma)
        if math.isinf(sigma):
            return Scale(reason=found.reason)
        return Scale(
            reason=f"the scale is uncertain by {sigma:.0%}" + (f": {missing}" if missing else "")
        )

    def _fuse(self, log_scale: float, variance: float) -> None:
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
