"""A small bundle adjustment, anchored in the live view, with the network's depth as a prior.

A landmark is a ray of that view and an inverse depth, so the horizon is no special case. The cost
has three terms: Cauchy reprojection errors in K other views, a Cauchy pull of each of P landmarks
towards the network's warped inverse depth, and a Gaussian prior on that warp. It assumes a static
scene and a global shutter. The network's prior fixes the unit, which images alone leave free.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.geometry.poses import rotation_from_vector, vector_from_rotation

PRIOR_SIGMA = 0.12  # a network's relative error indoors, once scaled and warped
MIN_INVERSE_DEPTH = 0.005  # 200 median depths, which is as good as the horizon
SHIFT_RANGE = -0.5, 0.9  # at 1, the warp would ignore the network


@dataclass(frozen=True)
class Observations:
    rays: Array  # (P, 3) in the anchor view
    seen_at: Array  # (K, 2, P) x / z and y / z in the other views
    precision: Array  # (K, P) 1 / variance, or 0 where unseen


@dataclass(frozen=True)
class Problem:
    seen: Observations
    network: Array  # (P,) the network's inverse depth, over its median in the picture
    warp: Array  # (3,) as expected; see `warped`
    warp_sigma: Array


class RotationPrior(NamedTuple):
    """The views' rotations as odometry reports them."""

    view_from_anchor: Array  # (K, 3, 3)
    information: Array  # (K, K), the same for each axis


class State(NamedTuple):
    poses: Array  # (K, 4, 4) view_from_anchor
    inverse_depth: Array  # (P,)
    warp: Array
    information: Array | None = None  # (P,) 1 / variance of log depth, from parallax alone


class Linearised(NamedTuple):
    residual: Array  # (K, 2, P)
    by_pose: Array  # (K, 6, 2, P)
    by_inverse_depth: Array  # (K, 2, P)
    errors: Array  # (K, P) squared, in variances
    weight: Array  # (K, 1, P)


def warped(network: Array, x: Array, y: Array, warp: Array) -> Array:
    """Inverse depth along the rays (x, y, 1), corrected by a shift and by slopes along x and y.

    Adding a linear function to inverse depth keeps planes flat, and 1 stays 1 at the centre.
    """
    shift, along_x, along_y = warp.tolist()
    inverse_depth: Array = (1 - shift) * network + (shift + along_x * x) + along_y * y
    return inverse_depth


def network_prior(network: Array, rays: Array, warp: Array) -> Array:
    return np.maximum(warped(network, rays[:, 0], rays[:, 1], warp), MIN_INVERSE_DEPTH)


def locate(
    seen: Observations, inverse_depth: Array, rotations: Array | None = None
) -> tuple[Array, Array]:
    """The other views' poses from known points, and the points' errors. Given rotations stay."""
    poses, free = np.tile(np.eye(4), (len(seen.precision), 1, 1)), 6
    if rotations is not None:
        poses[:, :3, :3], free = rotations, 3
    steps = np.zeros((len(poses), 6))
    for tolerance in (1000, 100, 20, 4):  # wide at first, since nothing is known of the motion
        line = _linearise(seen, poses, inverse_depth, tolerance)
        hessian, gradient = _pose_terms(line)
        steps[:, :free] = np.linalg.solve(hessian[:, :free, :free], -gradient[:, :free, None])[
            ..., 0
        ]
        poses = _moved(poses, steps)
    return poses, line.errors


def adjust(
    problem: Problem, start: State, rotations: RotationPrior | None = None
) -> tuple[State, Array]:
    """Gauss-Newton over poses, landmarks and the warp, with landmarks eliminated (Schur).

    Also gives the covariance of each view's translation and turn, and then of the warp.
    """
    (poses, inverse_depth, warp, _), rays = start, problem.seen.rays
    views = len(poses)
    by_warp = np.stack([problem.network - 1, -rays[:, 0], -rays[:, 1]])
    block = np.arange(6 * views).reshape(views, 6)
    for _ in range(2):  # the start is the last frame's answer, so few are needed
        line = _linearise(problem.seen, poses, inverse_depth, tolerance=4)
        expected = network_prior(problem.network, rays, warp)
        sigma = PRIOR_SIGMA * np.maximum(expected, 0.3)
        miss = inverse_depth - expected
        prior = 1 / (sigma * sigma + miss * miss)  # Cauchy: a point on an edge may be far off

        hessian = np.zeros((6 * views + 3, 6 * views + 3))
        hessian[block[:, :, None], block[:, None]], pose_gradient = _pose_terms(line)
        if rotations is not None:
            off = vector_from_rotation(poses[:, :3, :3] @ rotations.view_from_anchor.swapaxes(1, 2))
            hessian[block[:, None, 3:], block[None, :, 3:]] += rotations.information[..., None]
            pose_gradient[:, 3:] += rotations.information @ off
        hessian[-3:, -3:] = (by_warp * prior) @ by_warp.T + np.diag(problem.warp_sigma**-2)
        warp_gradient = by_warp @ (prior * miss) + (warp - problem.warp) / problem.warp_sigma**2
        gradient = np.append(pose_gradient, warp_gradient)

        weighted = line.weight * line.by_inverse_depth
        parallax = (weighted * line.by_inverse_depth).sum((0, 1))
        point_hessian = parallax + prior
        point_gradient = (weighted * line.residual).sum((0, 1)) + prior * miss
        coupling = np.einsum("kiap,kap->kip", line.by_pose, weighted).reshape(6 * views, -1)
        coupling = np.vstack([coupling, prior * by_warp])
        share = coupling / point_hessian
        hessian -= share @ coupling.T
        step = np.linalg.solve(hessian, share @ point_gradient - gradient)

        poses = _moved(poses, step[:-3].reshape(views, 6))
        inverse_depth = inverse_depth - (point_gradient + step @ coupling) / point_hessian
        inverse_depth, warp = np.maximum(inverse_depth, MIN_INVERSE_DEPTH), warp + step[-3:]
        warp[0] = np.clip(warp[0], *SHIFT_RANGE)
    return State(poses, inverse_depth, warp, parallax * inverse_depth**2), np.linalg.inv(hessian)


def misfit(problem: Problem, state: State) -> float:
    """The typical ratio, as a logarithm, between a tracked point and the warped network."""
    expected = network_prior(problem.network, problem.seen.rays, state.warp)
    return median(abs(np.log(state.inverse_depth / expected))[problem.seen.precision.any(0)])


def track_error(problem: Problem, state: State) -> float:
    """The mean robust cost of an observation, from 1 up."""
    errors = _linearise(problem.seen, state.poses, state.inverse_depth, tolerance=4).errors
    return 1 + float(np.log1p(errors[problem.seen.precision > 0] / 4).mean())


def _linearise(
    seen: Observations, poses: Array, inverse_depth: Array, tolerance: float
) -> Linearised:
    translation = poses[:, :3, 3:]
    point = (
        poses[:, :3, :3] @ seen.rays.T + translation * inverse_depth
    )  # (K, 3, P), times inverse depth
    per_z = 1 / np.maximum(point[:, 2:], 0.05)
    at = point[:, :2] * per_z
    residual = at - seen.seen_at
    x, y, reach = at[:, 0], at[:, 1], inverse_depth * per_z[:, 0]
    by_pose = np.zeros((len(poses), 6, *at.shape[1:]))
    by_pose[:, 0, 0] = by_pose[:, 1, 1] = reach
    by_pose[:, 2] = -at * reach[:, None]
    by_pose[:, 3, 0], by_pose[:, 3, 1] = -x * y, -1 - y * y
    by_pose[:, 4, 0], by_pose[:, 4, 1] = 1 + x * x, x * y
    by_pose[:, 5, 0], by_pose[:, 5, 1] = -y, x
    by_inverse_depth = (translation[:, :2] - at * translation[:, 2:]) * per_z
    errors = (residual * residual).sum(1) * seen.precision
    weight = seen.precision / (1 + errors / tolerance)
    return Linearised(residual, by_pose, by_inverse_depth, errors, weight[:, None])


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
