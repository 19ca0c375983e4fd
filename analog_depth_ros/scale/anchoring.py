"""A prediction, whose unit changes with every window, as depth in the steady relative unit."""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, middle
from analog_depth_ros.geometry.camera import Camera, pixel_rays
from analog_depth_ros.scale.adjust import expected_nearness, warped
from analog_depth_ros.scale.structure import Anchor
from analog_depth_ros.scale.tracker import Tracks
from analog_depth_ros.video.rectify import sample

PULL_GRID = Size(28, 21)
PULL_REACH = 0.075  # of the picture's width
PULL_DEPTH_REACH = 0.3  # as a ratio
PULL_DOUBT = 0.5  # the network counts as so many points that agree with it
MAX_PULL = 0.5
MIN_SIGHTINGS = 3


def normalised_nearness(depth: Array, is_inverse: bool) -> tuple[Array, float] | None:
    """Inverse depth over its median, and that median; or None if the prediction is unusable."""
    with np.errstate(divide="ignore", over="ignore"):
        nearness = depth if is_inverse else 1 / depth
    sample = nearness[2::6, 2::6]
    sample = sample[sample > 0]  # sky would pull the median to nothing
    if not np.isfinite(nearness.sum()) or nearness.min() < 0 or sample.size < 16:
        return None
    median = middle(sample)
    return nearness / np.float32(median), median


def at_tracks(nearness: Array, camera: Camera, tracks: Tracks) -> Array:
    x, y = camera.project(tracks.rays).T.astype(np.float32, order="C")
    return sample(nearness, x[None], y[None]).ravel().astype(float)


def anchored_depth(nearness: Array, camera: Camera, anchor: Anchor) -> Array:
    """+Inf at and past the horizon."""
    if abs(anchor.warp).max() > 1e-4:
        rays = pixel_rays(camera)
        nearness = warped(nearness, rays[0, :, 0], rays[:, :1, 1], anchor.warp).clip(0)
    with np.errstate(divide="ignore", over="ignore"):
        depth: Array = np.float32(anchor.median_depth) / nearness
    return depth


def pull_nearer(depth: Array, camera: Camera, anchor: Anchor) -> None:
    """Where tracked points are nearer than the network says, move its depth in, in place.

    Never out: reflections and dirt on the lens track as far points, and too far is what crashes.
    """
    if anchor.path is None:
        return
    problem, state = anchor.path.problem, anchor.path.state
    measured = (problem.seen.precision > 0).sum(0) >= MIN_SIGHTINGS
    rays = problem.seen.rays[measured]
    expected = expected_nearness(problem.network[measured], rays, state.warp)
    nearer = np.log(state.nearness[measured] / expected).clip(-MAX_PULL, MAX_PULL)

    # A point speaks for the pixels that are close to it both in the picture and in depth.
    reach = PULL_REACH * camera.size.width / camera.fx
    grid = cv2.resize(depth, PULL_GRID, interpolation=cv2.INTER_NEAREST_EXACT).clip(1e-6, 1e6)
    grid_rays = pixel_rays(camera.resized(PULL_GRID)).reshape(-1, 3)
    cells = np.column_stack(
        [grid_rays[:, :2] / reach, np.log(anchor.median_depth / grid.ravel()) / PULL_DEPTH_REACH]
    )
    points = np.column_stack([rays[:, :2] / reach, np.log(expected) / PULL_DEPTH_REACH])
    cells, points = cells.astype(np.float32), points.astype(np.float32)
    closeness = cells @ points.T - (cells * cells).sum(1)[:, None] / 2
    weights = np.exp(np.maximum(closeness - (points * points).sum(1) / 2, -30))
    pull = (
        (weights @ nearer.astype(np.float32) / (weights.sum(1) + PULL_DOUBT))
        .clip(0)
        .reshape(grid.shape)
    )
    depth *= cv2.resize(np.exp(-pull), camera.size)
