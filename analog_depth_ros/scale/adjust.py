"""A small bundle adjustment, anchored in one view, with the network's depth as a prior.

A point is a ray of the anchor view and a nearness (inverse depth), so the horizon is no special
case. K is the number of other views, and P the number of points.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, middle
from analog_depth_ros.geometry.poses import vector_from_rotation

PRIOR_SIGMA = 0.12  # how far the network's nearness is from the truth, once scaled and warped
LEAST_NEARNESS = 0.02
SHIFT_RANGE = -0.5, 0.9


@dataclass(frozen=True)
class Observations:
    rays: Array  # (P, 3) in the anchor view
    seen_at: Array  # (K, 2, P) x / z and y / z in the other views
    precision: Array  # (K, P) 1 / variance, or 0 where unseen


@dataclass(frozen=True)
class Problem:
    seen: Observations
    network: Array  # (P,) the network's nearness, over its median in the picture
    warp: Array  # (3,) as expected; see `warped`
    warp_sigma: Array


class Turns(NamedTuple):
    """What is known of the views' rotations from elsewhere."""

    view_from_anchor: Array  # (K, 3, 3)
    information: Array  # (K, K), the same for each axis


class State(NamedTuple):
    poses: Array  # (K, 4, 4) view_from_anchor
    nearness: Array  # (P,)
    warp: Array


class Linearised(NamedTuple):
    residual: Array  # (K, 2, P)
    by_pose: Array  # (K, 6, 2, P)
    by_nearness: Array  # (K, 2, P)
    errors: Array  # (K, P) squared, in variances
    weight: Array  # (K, 1, P)


def warped(network: Array, x: Array, y: Array, warp: Array) -> Array:
    """Nearness along the rays (x, y, 1), corrected by a shift and by a slope along each of x and y.

    Adding a linear function to inverse depth keeps planes flat, and 1 stays 1 at the centre.
    """
    shift, along_x, along_y = warp.tolist()
    nearness: Array = (1 - shift) * network + (shift + along_x * x) + along_y * y
    return nearness


def expected_nearness(network: Array, rays: Array, warp: Array) -> Array:
    return np.maximum(warped(network, rays[:, 0], rays[:, 1], warp), LEAST_NEARNESS)


def locate(seen: Observations, nearness: Array) -> tuple[Array, Array]:
    """One other view's pose from known points, and the points' errors."""
    poses = np.eye(4)[None]
    for tolerance in (1000, 100, 20, 4):  # wide at first, since nothing is known of the motion
        line = _linearise(seen, poses, nearness, tolerance)
        hessian, gradient = _pose_terms(line)
        poses = _moved(poses, np.linalg.solve(hessian, -gradient[..., None])[..., 0])
    return poses[0], line.errors[0]


def adjust(problem: Problem, start: State, turns: Turns | None = None) -> tuple[State, Array]:
    """Gauss-Newton over poses, points and the warp, with the points eliminated.

    Also gives the covariance of each view's translation and turn, and then of the warp.
    """
    (poses, nearness, warp), rays = start, problem.seen.rays
    views = len(poses)
    by_warp = np.stack([problem.network - 1, -rays[:, 0], -rays[:, 1]])
    block = np.arange(6 * views).reshape(views, 6)
    for _ in range(2):  # the start is the last frame's answer, so few are needed
        line = _linearise(problem.seen, poses, nearness, tolerance=4)
        expected = expected_nearness(problem.network, rays, warp)
        sigma = PRIOR_SIGMA * np.maximum(expected, 0.3)
        miss = nearness - expected
        prior = 1 / (sigma * sigma + miss * miss)  # Cauchy: a point on an edge may be far off

        hessian = np.zeros((6 * views + 3, 6 * views + 3))
        hessian[block[:, :, None], block[:, None]], pose_gradient = _pose_terms(line)
        if turns is not None:
            off = vector_from_rotation(poses[:, :3, :3] @ turns.view_from_anchor.swapaxes(1, 2))
            hessian[block[:, None, 3:], block[None, :, 3:]] += turns.information[..., None]
            pose_gradient[:, 3:] += turns.information @ off
        hessian[-3:, -3:] = (by_warp * prior) @ by_warp.T + np.diag(problem.warp_sigma**-2)
        warp_gradient = by_warp @ (prior * miss) + (warp - problem.warp) / problem.warp_sigma**2
        gradient = np.append(pose_gradient, warp_gradient)

        weighted = line.weight * line.by_nearness
        point_hessian = (weighted * line.by_nearness).sum((0, 1)) + prior
        point_gradient = (weighted * line.residual).sum((0, 1)) + prior * miss
        coupling = np.einsum("kiap,kap->kip", line.by_pose, weighted).reshape(6 * views, -1)
        coupling = np.vstack([coupling, prior * by_warp])
        share = coupling / point_hessian
        hessian -= share @ coupling.T
        step = np.linalg.solve(hessian, share @ point_gradient - gradient)

        poses = _moved(poses, step[:-3].reshape(views, 6))
        nearness = nearness - (point_gradient + step @ coupling) / point_hessian
        nearness, warp = np.maximum(nearness, LEAST_NEARNESS), warp + step[-3:]
        warp[0] = np.clip(warp[0], *SHIFT_RANGE)
    return State(poses, nearness, warp), np.linalg.inv(hessian)


def misfit(problem: Problem, state: State) -> float:
    """The typical ratio, as a logarithm, between a tracked point and the warped network."""
    expected = expected_nearness(problem.network, problem.seen.rays, state.warp)
    return middle(abs(np.log(state.nearness / expected))[problem.seen.precision[-1] > 0])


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
    # For the single turn of `locate`, OpenCV is faster than `rotation_from_vector`.
    moved[:, :3] = np.array([cv2.Rodrigues(turn)[0] for turn in steps[:, 3:]]) @ poses[:, :3]
    moved[:, :3, 3] += steps[:, :3]
    return moved
