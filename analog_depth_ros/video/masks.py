"""Masks of what is fixed in the image: overlay text, propellers and ducts. Black is masked."""

from collections.abc import Iterable

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.video.rectify import same_aspect, same_picture, shown_aspect

MIN_VIEWS = 10


def fitted_mask(valid: Array, size: Size, aspect: float) -> Array:
    """It may be painted on the picture as it is stored, or as it is shown at `aspect`."""
    own = Size.of(valid)
    if not same_picture(own, size) and not same_aspect(shown_aspect(own), aspect):
        raise UserError(f"the mask is {own}, and the picture is {size}, another shape")
    return cv2.inRange(cv2.resize(valid, size, interpolation=cv2.INTER_AREA), (255,), (255,))


def propose_mask(images: Iterable[Array]) -> Array:
    """Mask what stays while the scene moves: edges that hold their place, and unchanging areas."""
    count, last, sums = 0, None, np.zeros(1)
    for image in images:
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
        if last is not None and (
            grey.shape != last.shape or cv2.blur(grey - last, (15, 15)).std() < 8
        ):
            continue  # only new views count, or a wait on the ground would mask the room
        last = grey
        slope = np.stack([cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)]) / 8
        # Clipped, so that one frame's strong edge cannot pass for a lasting one.
        terms = np.stack([*(slope / np.maximum(np.hypot(*slope), 12)), grey, grey * grey])
        sums = sums + terms
        count += 1
    if count < MIN_VIEWS:
        raise UserError(
            f"The recording has only {count} different views, and a mask needs {MIN_VIEWS}. "
            "Record a flight that moves and turns."
        )
    means: Array = sums / count
    along_x, along_y, mean, square = means
    spread = np.sqrt(np.maximum(square - mean * mean, 0))
    lasting = np.hypot(along_x, along_y) > 0.55
    steady = spread < 0.2 * np.median(spread)
    unit = max(1, round(len(mean) / 160))
    fixed = cv2.morphologyEx((lasting | steady).astype(np.uint8), cv2.MORPH_CLOSE, _disc(3 * unit))
    fixed = cv2.dilate(cv2.morphologyEx(fixed, cv2.MORPH_OPEN, _disc(1)), _disc(2 * unit))
    return np.where(fixed, 0, 255).astype(np.uint8)


def _disc(radius: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
