"""A small bundle adjustment, anchored in one view, with the network's depth as a prior.

A point is a ray of the anchor view and a nearness (inverse depth), so the horizon is no special
case. K is the number of other views, and P the number of points.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.poses import rotation_from_vector

PRIOR_SIGMA = 0.12  # how far the network's nearness is from the truth, once scaled and shifted
LEAST_NEARNESS = 0.02


@dataclass(frozen=True)
class Observations:
    rays: Array  # (P, 3) in the anchor view
    seen_at: Array  # (K, 2, P) x / z and y / z in the other views
    precision: Array  # (K, P) 1 / variance, or 0 where unseen


class Solution(NamedTuple):
    poses: Array  # (K, 4, 4) view_from_anchor
    nearness: Array  # (P,)
    shift: float
    errors: Array  # (K, P) squared, in variances
    covariance: Array  # (6K + 1, 6K + 1): each view's translation and turn, then the shift


class Linearised(NamedTuple):
    residual: Array  # (K, 2, P)
    by_pose: Array  # (K, 6, 2, P)
    by_nearness: Array  # (K, 2, P)
    errors: Array  # (K, P)
    weight: Array  # (K, 1, P)


def shifted(network: Array, shift: float) -> Array:
    """The network's nearness, whose median is 1, with a share of it replaced by a constant."""
    return (1 - shift) * network + shift


def locate(seen: Observations, nearness: Array) -> tuple[Array, Array]:
    """One other view's pose from known points, and the points' errors."""
    poses = np.eye(4)[None]
    for tolerance in (1000, 100, 20, 4):  # wide at first, since nothing is known of the motion
        line = _linearise(seen, poses, nearness, tolerance)
        hessian, gradient = _pose_terms(line)
        poses = _moved(poses, np.linalg.solve(hessian, -gradient[..., None])[..., 0])
    return poses[0], line.errors[0]


def adjust(
    seen: Observations,
    poses: Array,
    nearness: Array,
    network: Array,
    shift: float,
    shift_sigma: float,
) -> Solution:
    """Gauss-Newton over poses, points and the network's shift, with the points eliminated."""
    views, start = len(poses), shift
    for _ in range(3):
        line = _linearise(seen, poses, nearness, tolerance=4)
        expected = shifted(network, shift)
        sigma = PRIOR_SIGMA * np.maximum(expected, 0.3)
        miss = nearness - expected
        prior = 1 / (sigma * sigma + miss * miss)  # Cauchy: a point on an edge may be far off
        by_shift = network - 1

        blocks, pose_gradient = _pose_terms(line)
        hessian = np.zeros((6 * views + 1, 6 * views + 1))
        for view, block in enumerate(blocks):
            hessian[6 * view : 6 * view + 6, 6 * view : 6 * view + 6] = block
        hessian[-1, -1] = prior @ by_shift**2 + shift_sigma**-2
        shift_gradient = prior @ (by_shift * miss) + (shift - start) / shift_sigma**2
        gradient = np.append(pose_gradient, shift_gradient)

        weighted = line.weight * line.by_nearness
        point_hessian = (weighted * line.by_nearness).sum((0, 1)) + prior
        point_gradient = (weighted * line.residual).sum((0, 1)) + prior * miss
        coupling = np.einsum("kiap,kap->kip", line.by_pose, weighted).reshape(6 * views, -1)
        coupling = np.vstack([coupling, prior * by_shift])
        share = coupling / point_hessian
        hessian -= share @ coupling.T
        step = np.linalg.solve(hessian, share @ point_gradient - gradient)

        poses = _moved(poses, step[:-1].reshape(views, 6))
        nearness = np.maximum(
            nearness - (point_gradient + step @ coupling) / point_hessian, LEAST_NEARNESS
        )
        shift = float(np.clip(shift + step[-1], -0.5, 0.9))
    return Solution(poses, nearness, shift, line.errors, np.linalg.inv(hessian))


def _linearise(seen: Observations, poses: Array, nearness: Array, tolerance: float) -> Linearised:
    translation = poses[:, :3, 3:]
    point = poses[:, :3, :3] @ seen.rays.T + translation * nearness  # (K, 3, P), times nearness
    per_z = 1 / np.maximum(point[:, 2:], 0.05)
    at = point[:, :2] * per_z
    residual = at - seen.seen_at
    x, y, reach = at[:, 0], at[:, 1], nearness * per_z[:, 0]
    by_pose = np.zeros((len(poses), 6, *at.shape[1:]))
    by_pose[:, 0, 0] = by_pose[:, 1, 1] = reach
    by_pose[:, 2] = -at * reach[:, None]
    by_pose[:, 3, 0], by_pose[:, 3, 1] = -x * y, -1 - y * y
    by_pose[:, 4, 0], by_pose[:, 4, 1] = 1 + x * x, x * y
    by_pose[:, 5, 0], by_pose[:, 5, 1] = -y, x
    by_nearness = (translation[:, :2] - at * translation[:, 2:]) * per_z
    errors = (residual * residual).sum(1) * seen.precision
    weight = seen.precision / (1 + errors / tolerance)
    return Linearised(residual, by_pose, by_nearness, errors, weight[:, None])


def _pose_terms(line: Linearised) -> tuple[Array, Array]:
    views = len(line.residual)
    weighted = (line.by_pose * line.weight[:, None]).reshape(views, 6, -1)
    hessian = weighted @ line.by_pose.reshape(views, 6, -1).swapaxes(1, 2) + np.eye(6)
    return hessian, (weighted @ line.residual.reshape(views, -1, 1))[..., 0]


def _moved(poses: Array, steps: Array) -> Array:
    moved = poses.copy()
    moved[:, :3] = rotation_from_vector(steps[:, 3:]) @ poses[:, :3]
    moved[:, :3, 3] += steps[:, :3]
    return moved
