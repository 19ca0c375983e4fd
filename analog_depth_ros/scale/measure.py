"""One measurement of metres: the path that the images show against the one that odometry reports.

Shapes: D trial delays, and K views of which the live one is the last.
"""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, middle
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse, vector_from_rotation
from analog_depth_ros.scale.adjust import State, Turns, adjust, misfit
from analog_depth_ros.scale.odometry import Odometry
from analog_depth_ros.scale.structure import Path

POSITION_SIGMA_M = 0.007
TURN_SIGMA_RAD = math.radians(0.2)
TURN_LIMIT_RAD, TURN_LIMIT_SHARE = math.radians(2.5), 0.2  # a focal length that is off adds a share
SMALLEST_JUMP_M = 0.08
MAX_DISAGREEMENT = 0.35  # the paths' distance from each other, over their length
# An undeclared delay changes the scale while the speed changes, so each of these is tried.
DELAYS_S = np.array([0.0, -0.1, -0.05, 0.05, 0.1, 0.15, 0.2])
DELAY_SIGMA_S = 0.1

TOO_LITTLE_MOTION = "too little motion to measure metres"


class Measurement(NamedTuple):
    median_depth_m: float
    sigma: float
    warp: Array
    misfit: float


class Failure(NamedTuple):
    reason: str
    conflict: bool = False  # odometry and images tell different stories


class Comparison(NamedTuple):
    """Means over the views. Positions are about their centre, so no one pose's noise is in all."""

    units: Array  # (K, 3) as the images show them
    metres: Array  # (D, K, 3) as odometry reports them
    scales: Array  # (D,) metres in a unit
    travelled: Array  # (D,) square metres
    misses: Array  # (D,) square metres
    turn_misses: Array  # (D,) square radians
    weights: Array  # (D,) how likely each delay is


def measure(path: Path, stamp_ns: int, odometry: Odometry) -> Measurement | Failure:
    """Stamps are those of exposure."""
    stamps = np.append(path.stamps_ns, stamp_ns)
    world_from_view, covered = odometry.at(stamps - (DELAYS_S[:, None] * SECOND).astype(np.int64))
    used = covered[0]
    if used.sum() < 3 or not used[-1]:
        return Failure(TOO_LITTLE_MOTION)
    reported = inverse(world_from_view[:, -1:]) @ world_from_view  # live_from_view (D, K, 4, 4)
    alone = _compare(reported, path.state, used)
    if conflict := _conflict(alone, path.state):
        return Failure(conflict, conflict=True)
    if jump := _after_jump(alone):
        used[np.flatnonzero(used)[:jump]] = False
        if used.sum() < 3:
            return Failure("odometry jumped")

    # In images, a sideways step looks much like a turn, and a small lens error tips the balance.
    # Now that odometry's turns have been checked, they settle that.
    known = used[:-1].astype(float)
    information = (np.diag(known) - np.outer(known, known) / used.sum()) / TURN_SIGMA_RAD**2
    rotations = reported[alone.weights.argmax(), :-1, :3, :3].swapaxes(1, 2)
    state, covariance = adjust(path.problem, path.state, Turns(rotations, information))
    both = _compare(reported, state, used)
    disagreement = both.weights @ (both.misses / both.travelled)
    if (both.scales <= 0).any() or disagreement > MAX_DISAGREEMENT**2:
        if both.weights @ both.misses > 0.06**2:
            return Failure("odometry heads otherwise than the images", conflict=True)
        return Failure(TOO_LITTLE_MOTION)

    by_pose = np.zeros((len(known), 6))
    by_pose[used[:-1], :3] = (state.poses[used[:-1], :3, :3] @ both.units[:-1, :, None])[..., 0]
    gradient = np.append(by_pose, np.zeros(3)) / (both.units**2).sum()
    logs = np.log(both.scales)
    mean = both.weights @ logs
    variance = (
        4 * gradient @ covariance @ gradient  # errors along a track are not independent
        + both.weights @ (logs - mean) ** 2
        + disagreement / 4
        + POSITION_SIGMA_M**2 / both.travelled[0]
    )
    return Measurement(math.exp(mean), math.sqrt(variance), state.warp, misfit(path.problem, state))


def _compare(reported: Array, state: State, used: Array) -> Comparison:
    reported, shown = (
        reported[:, used],
        np.concatenate([inverse(state.poses), np.eye(4)[None]])[used],
    )
    metres = reported[..., :3, 3] - reported[..., :3, 3].mean(1, keepdims=True)
    units = shown[:, :3, 3] - shown[:, :3, 3].mean(0)
    scales = (metres * units).sum((1, 2)) / ((units * units).sum() + 1e-12)
    misses = ((metres - scales[:, None, None] * units) ** 2).sum(2).mean(1)
    turns = vector_from_rotation(reported[..., :3, :3] @ shown[:, :3, :3].swapaxes(1, 2))
    turn_misses = turns.var(1).sum(1)
    cost = np.log((misses + 0.005**2) * (turn_misses + math.radians(0.25) ** 2))
    likelihood = -cost * min(len(shown) - 1, 4) / 2 - (DELAYS_S / DELAY_SIGMA_S) ** 2 / 2
    weights = np.exp(likelihood - likelihood.max())
    travelled = (metres * metres).sum(2).mean(1) + 1e-12
    return Comparison(
        units, metres, scales, travelled, misses, turn_misses, weights / weights.sum()
    )


def _after_jump(alone: Comparison) -> int:
    """The first view after a step that only odometry made, too small for its own check; or 0."""
    reported, shown = (
        np.diff(alone.metres[alone.weights.argmax()], axis=0),
        np.diff(alone.units, axis=0),
    )
    scale = middle((reported * shown).sum(1) / ((shown * shown).sum(1) + 1e-12))
    misses = np.linalg.norm(reported - scale * shown, axis=1)
    jumps = np.flatnonzero(misses > max(SMALLEST_JUMP_M, 4 * middle(misses)))
    return int(jumps[-1]) + 1 if len(jumps) else 0


def _conflict(alone: Comparison, state: State) -> str:
    turned = math.sqrt(vector_from_rotation(state.poses[:, :3, :3]).var(0).sum())
    turn_miss = math.sqrt(alone.weights @ alone.turn_misses)
    if alone.travelled[0] < 0.002**2 and (alone.units**2).sum(1).mean() > 0.02**2:
        return "odometry stands still while the images move"
    if turn_miss > TURN_LIMIT_RAD + TURN_LIMIT_SHARE * turned:
        return f"odometry turns otherwise than the images: by {math.degrees(turn_miss):.0f} degrees"
    return ""
