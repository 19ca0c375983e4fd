"""Where the network sees far and parallax sees near, as on a print that was made to deceive it.

The local correction undoes only part of so large an error. But a print is
flat, and full of corners. So where several contradict the network and lie on one plane, depth is
limited to that plane, between them and a little beyond. The same holds for a net or a painted door.
"""

from collections import deque

import cv2
import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.estimation.local_correction import AROUND
from analog_depth_ros.estimation.tracker import draw_discs
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.geometry.camera import Camera, pixel_rays

CONTRADICTION, SIGMAS = 1.3, 2.5  # the network's depth over a corner's, and how sure that must be
MIN_CORNERS, FAR_M = 4, 10.0
# Through a noisy link, corners slip for a frame or two, and the map would keep their ghost. It also
# keeps a wall for longer than this wait.
MIN_FRAMES, RECENT_FRAMES = 3, 10
FLATNESS = 0.15  # of inverse depth
SLOPE_WEIGHT = 0.02  # corners in a row leave the plane's slope open, so it tends to face the camera
REACH = 0.07  # of the picture's width, around a corner: less than two of their spacings


class SuspectRegion:
    def __init__(self) -> None:
        self._found: deque[bool] = deque(maxlen=RECENT_FRAMES)

    def limit(self, depth_m: Array, camera: Camera, fit: DepthFit) -> tuple[int, ...] | None:
        """In place. Gives the region's left, top, width and height in pixels, if there is one."""
        region = _contradicted(depth_m, camera, fit)
        self._found.append(region is not None)
        if region is None or sum(self._found) < MIN_FRAMES:
            return None
        inside, limits_m = region
        depth_m[inside] = np.minimum(depth_m[inside], limits_m)
        return tuple(cv2.boundingRect(inside.view(np.uint8)))


def _contradicted(depth_m: Array, camera: Camera, fit: DepthFit) -> tuple[Array, Array] | None:
    """A mask, and the plane's depth in it."""
    if fit.landmarks is None:
        return None
    known = (fit.landmarks.information > 1) & (
        fit.landmarks.inverse_depth > fit.median_depth / FAR_M
    )
    rays, per_m, information = (part[known] for part in fit.landmarks)
    pixels, per_m = camera.project(rays).round().astype(int), per_m / fit.median_depth
    # The nearest depth around a corner, since one on an edge belongs to the side in front.
    around = (pixels + AROUND).clip(0, np.array(camera.size) - 1)
    excess = np.log(depth_m[around[..., 1], around[..., 0]].min(0) * per_m)
    suspect = excess > np.maximum(np.log(CONTRADICTION), SIGMAS / np.sqrt(information))
    if suspect.sum() < MIN_CORNERS:
        return None
    rays, per_m, pixels = rays[suspect], per_m[suspect], pixels[suspect]
    reach = round(REACH * camera.size.width)
    region = np.zeros(depth_m.shape, np.uint8)
    draw_discs(region, pixels, reach, 1)
    labels = cv2.connectedComponents(region)[1]
    own = labels[tuple(pixels.clip(0, np.array(camera.size) - 1).T[::-1])]
    label = np.bincount(own).argmax()
    rays, per_m = rays[own == label], per_m[own == label]
    plane = np.linalg.solve(
        rays.T @ rays + np.diag([SLOPE_WEIGHT, SLOPE_WEIGHT, 0]), rays.T @ per_m
    )
    if (abs(rays @ plane / per_m - 1) < FLATNESS).sum() < max(MIN_CORNERS, len(rays) / 2):
        return None
    inside = labels == label
    return inside, 1 / (pixel_rays(camera)[inside] @ plane).clip(per_m.min(), per_m.max())
