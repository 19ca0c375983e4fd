"""Where the pixels of one view lie in another, by their depth."""

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.camera import Camera


def reproject(
    other_from_own: Array,
    camera: Camera,
    inverse_depth: Array,
    pixels: tuple[Array, Array] | None = None,
) -> list[Array]:
    """Each pixel's column and row in the other view, and the z of its ray when turned there.

    `pixels` are columns and rows that broadcast with the depth. By default they are all of them.
    """
    columns, rows = (np.arange(side, dtype=np.float32) for side in camera.size)
    u, v = pixels or (columns, rows[:, None])
    turn, step = homography(other_from_own, camera), camera.matrix @ other_from_own[:3, 3]
    turned = [(a * u + c) + b * v for a, b, c in turn.tolist()]
    x, y, z = (inverse_depth * along for along in step.tolist())
    for moved, each in zip((x, y, z), turned, strict=True):
        moved += each
    np.maximum(z, 0.05, out=z)
    return [x / z, y / z, turned[2]]


def homography(other_from_own: Array, camera: Camera) -> Array:
    """From pixels to the other view's, for what is infinitely far."""
    matrix: Array = camera.matrix @ other_from_own[:3, :3] @ np.linalg.inv(camera.matrix)
    return matrix
