"""A prediction, whose unit changes with every window, as depth in the steady relative unit."""

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.scale.adjust import shifted
from analog_depth_ros.scale.structure import Anchor
from analog_depth_ros.scale.tracker import Tracks
from analog_depth_ros.video.rectify import sample


def normalised_nearness(depth: Array, is_inverse: bool) -> tuple[Array, float] | None:
    """Inverse depth over its median, and that median; or None if the prediction is unusable."""
    with np.errstate(divide="ignore", over="ignore"):
        nearness = depth if is_inverse else 1 / depth
    sample = nearness[2::6, 2::6]
    sample = sample[sample > 0]  # sky would pull the median to nothing
    if not np.isfinite(nearness.sum()) or nearness.min() < 0 or sample.size < 16:
        return None
    median = float(np.median(sample))
    return nearness / np.float32(median), median


def at_tracks(nearness: Array, camera: Camera, tracks: Tracks) -> Array:
    x, y = camera.project(tracks.rays).T.astype(np.float32, order="C")
    return sample(nearness, x[None], y[None]).ravel().astype(float)


def relative_depth(nearness: Array, anchor: Anchor) -> Array:
    """+Inf at and past the horizon."""
    with np.errstate(divide="ignore", over="ignore"):
        depth: Array = np.float32(anchor.median_depth) / shifted(nearness, anchor.shift).clip(0)
    return depth
