"""Everything between a captured frame and the picture that the network sees."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.config import Config
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import Frame
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.io.calibration import read_calibration
from analog_depth_ros.video.fields import FieldChoice, picture_box
from analog_depth_ros.video.masks import fitted_mask, read_mask
from analog_depth_ros.video.rectify import Rectifier, assumed_camera, fitted_camera
from analog_depth_ros.video.signal import SignalCheck

SMALLEST_SIDE = 32


class NoPictureError(Exception):
    """The frame cannot be used, but the next one may be."""


@dataclass(frozen=True, eq=False)
class Optics:
    """What holds for one video mode. A new object means that earlier frames no longer compare."""

    lens: Camera
    rectifier: Rectifier
    calibrated: bool
    masked: Array | None  # bool, in the rectified picture

    @property
    def camera(self) -> Camera:
        return self.rectifier.camera


@dataclass(frozen=True)
class Picture:
    color: Array
    optics: Optics
    repeated: bool  # it shows an earlier moment than its stamp says


class Front:
    # These belong to one video mode, and are made anew when it changes.
    _optics: Optics | None
    _signal: SignalCheck
    _fields: FieldChoice

    def __init__(self, config: Config, size: Size) -> None:
        self._config, self._size = config, size
        calibration, mask = (Path(name).expanduser() for name in (config.calibration, config.mask))
        self._calibration = read_calibration(calibration) if config.calibration else None
        self._mask = read_mask(mask) if config.mask else None
        self._mode: tuple[Size, Camera | None] | None = None

    def prepare(self, frame: Frame) -> Picture:
        size, camera = Size.of(frame.image), self._calibration or frame.camera
        if min(size) < SMALLEST_SIDE:
            raise NoPictureError(f"the picture is {size}, under {SMALLEST_SIDE} pixels a side")
        if (size, camera) != self._mode:
            self._start(size, camera)
        if fault := self._signal.fault(frame.stamp_ns, frame.image, self._valid):
            raise NoPictureError(fault)
        if self._optics is None:  # borders can only be seen around a picture
            rectifier = Rectifier(self._lens, picture_box(frame.image), self._size)
            masked = None if self._valid is None else _masked(rectifier, self._valid)
            self._optics = Optics(self._lens, rectifier, camera is not None, masked)
        color = self._optics.rectifier(frame.image, self._fields.one_field(frame.image))
        return Picture(color, self._optics, self._signal.repeated)

    def _start(self, size: Size, camera: Camera | None) -> None:
        try:
            lens = (
                fitted_camera(camera, size)
                if camera
                else assumed_camera(size, self._config.fov_deg)
            )
            self._valid = None if self._mask is None else fitted_mask(self._mask, size)
        except UserError as error:
            raise UserError(f"Cannot use this video: {error}.") from error
        self._mode, self._lens = (size, camera), lens
        self._optics = None
        self._signal, self._fields = SignalCheck(self._config.freeze_timeout), FieldChoice()


def _masked(rectifier: Rectifier, valid: Array) -> Array:
    masked: Array = rectifier(cv2.erode(valid, np.ones((3, 3), np.uint8))) < 255
    return masked
