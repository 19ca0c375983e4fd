"""From a lens's picture to a centred pinhole picture with square pixels, in one remap."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.geometry.camera import Camera, pixel_rays

# Standard-definition video shows 4:3 on pixels that are not square.
ANALOG_SIZES = {Size(width, height) for width in (704, 720) for height in (480, 486, 576)}
WIDEST_FOV_DEG = 120.0  # beyond this a pinhole spends its pixels on stretched corners
# The least of the picture's width or height that the view must span. A fisheye's spans about half.
LEAST_SPAN, LEAST_SPAN_OFF_CENTRE = 0.3, 0.55


class Box(NamedTuple):
    """The part of a frame that holds picture, as slice bounds."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def whole(cls, size: Size) -> "Box":
        return cls(0, 0, *size)


def shown_aspect(size: Size) -> float:
    return 4 / 3 if size in ANALOG_SIZES else size.width / size.height


def same_aspect(a: float, b: float) -> bool:
    return abs(a / b - 1) < 0.01


def same_picture(a: Size, b: Size) -> bool:
    """Whether one size can be the other one resampled, with nothing cut off."""
    return same_aspect(shown_aspect(a), shown_aspect(b))


def assumed_camera(size: Size, fov_deg: float, aspect: float = 0.0) -> Camera:
    camera, aspect = Camera.from_fov(size, fov_deg), aspect or shown_aspect(size)
    return replace(camera, fy=camera.fx * aspect * size.height / size.width)


def fitted_camera(camera: Camera, size: Size) -> Camera:
    if not same_picture(camera.size, size):
        raise UserError(
            f"the calibration is for {camera.size}, and the picture is {size}, another shape. "
            "Calibrate in this video mode"
        )
    return camera.resized(size)


def widest_pinhole(lens: Camera, box: Box, size: Size) -> Camera:
    """The widest centred view whose every pixel the lens sees inside the box."""
    along = np.linspace(-1, 1, 33)
    edge = np.concatenate([np.stack([along, np.full(33, side)], -1) for side in (-1, 1)])
    edge = np.concatenate([edge, edge[:, ::-1]]) * np.array(size) / 2
    spokes = np.linspace(0.05, 1, 20)[:, None, None] * edge

    def fits(focal_px: float) -> bool:
        pixels = lens.project(np.concatenate([spokes, np.full((20, len(edge), 1), focal_px)], -1))
        # A polynomial can fold back into the picture beyond the range that it was fitted on.
        outward = np.diff(np.linalg.norm(pixels - (lens.cx, lens.cy), axis=-1), axis=0) > 0
        inside = (pixels + 0.5 >= box[:2]) & (pixels + 0.5 <= box[2:])
        return bool(outward.all() and inside.all())

    wide, narrow = Camera.from_fov(size, WIDEST_FOV_DEG).fx, 100.0 * size.width
    if not fits(narrow):
        raise UserError("the calibration's centre lies outside the picture")
    for _ in range(32):
        middle = (wide * narrow) ** 0.5
        wide, narrow = (wide, middle) if fits(middle) else (middle, narrow)
    _check_span(lens, box, lens.project(np.column_stack([edge, np.full(len(edge), narrow)])))
    return Camera.centred(size, round(narrow, 3))


def _check_span(lens: Camera, box: Box, outline: Array) -> None:
    """A calibration that failed, or is for another resolution, leaves only a sliver of view."""
    extent = np.subtract(box[2:], box[:2])
    span = (np.ptp(outline, axis=0) / extent).max()
    offset = abs((np.subtract((lens.cx, lens.cy), box[:2]) + 0.5) / extent - 0.5).max()
    if offset > 0.2 and span < LEAST_SPAN_OFF_CENTRE:
        cause = f"its principal point ({lens.cx:.0f}, {lens.cy:.0f}) is far off centre"
    elif span < LEAST_SPAN:
        cause = "its distortion or focal length does not fit"
    else:
        return
    raise UserError(
        f"the calibration leaves a view of only {span:.0%} of the {lens.size} picture: {cause}. "
        "Use another one, or `analog-depth calibrate`"
    )


class Rectifier:
    def __init__(self, lens: Camera, box: Box, size: Size, camera: Camera | None = None) -> None:
        self.camera = camera or widest_pinhole(lens, box, size)
        x, y = cv2.split(lens.project(pixel_rays(self.camera)).astype(np.float32))
        self._source, self._frame = (x, y), lens.size
        # Sampling skips pixels of a far larger picture, so such a picture is averaged down first.
        self._shrink = max(1, int(min(lens.fx, lens.fy) / self.camera.fx))
        x, y, field_y = ((side + 0.5) / self._shrink - 0.5 for side in (x, y, y / 2))
        self._maps = (x, y), (x, field_y)

    def __call__(self, image: Array, one_field: bool = False) -> Array:
        if one_field:
            image = image[::2]
        if self._shrink > 1:
            factor = 1 / self._shrink
            image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        if image.ndim == 2 or image.dtype != np.uint8:
            return sample(image, *self._maps[one_field])
        # OpenCV 5 blends four bytes twice as fast as three.
        padded = sample(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), *self._maps[one_field])
        return cv2.cvtColor(padded, cv2.COLOR_RGBA2RGB)

    def place(self, axis: int) -> Array:
        """How far across (0) or down (1) the frame each pixel lies, from 0 to 1."""
        shares: Array = (self._source[axis] + 0.5) / self._frame[axis]
        return shares

    def nearest(self, image: Array) -> Array:
        """For depth, where a blend of two surfaces lies on neither."""
        return sample(image, *self._source, known=True)


def sample(image: Array, x: Array, y: Array, known: bool = False) -> Array:
    """Blends and extends the picture; or, if `known`, takes whole pixels and gives NaN outside."""
    if known:
        return cv2.remap(image, x, y, cv2.INTER_NEAREST, borderValue=(np.nan,))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
