"""From a depth map to points."""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.camera import Camera, pixel_rays


def points_of(depth: Array, camera: Camera, stride: int = 1) -> Array:
    """(H, W, 3) in the optical frame; NaN wherever depth is not a finite number."""
    return cv2.merge(_coordinates(depth, camera, stride))


def packed_cloud(depth: Array, color: Array, camera: Camera, stride: int) -> Array:
    """(H, W, 4) float32: x, y, z, and the bytes B, G, R, 0 as PointCloud2's `rgb`."""
    bgra = cv2.cvtColor(np.ascontiguousarray(color[::stride, ::stride]), cv2.COLOR_RGB2BGRA)
    # With the spare byte set, many colours would read as NaN and be dropped.
    packed = (bgra.view(np.uint32)[..., 0] & np.uint32(0xFFFFFF)).view(np.float32)
    return cv2.merge([*_coordinates(depth, camera, stride), packed])


def _coordinates(depth: Array, camera: Camera, stride: int) -> list[Array]:
    rays = pixel_rays(camera)
    z = depth[::stride, ::stride].astype(np.float32)
    z[np.isinf(z)] = np.nan
    return [z * rays[0, ::stride, 0].copy(), z * rays[::stride, :1, 1], z]
