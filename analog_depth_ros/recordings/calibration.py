"""Masks and calibration files: ROS YAML both ways; OpenCV, Kalibr, EuRoC and Gyroflow in."""

import logging
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.files.images import read_image
from analog_depth_ros.files.text import MAX_YAML_BYTES, read_text, read_yaml
from analog_depth_ros.files.writing import atomic
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import inverse
from analog_depth_ros.recordings.encode import without_transport
from analog_depth_ros.settings import Config
from analog_depth_ros.video.preprocessor import Preprocessor

log = logging.getLogger(__name__)

KALIBR_MODELS = {
    "radtan": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "equidistant": "equidistant",
    "none": "plumb_bob",
}
FORMATS = (
    "The formats that are read: ROS camera_info YAML, OpenCV YAML or XML (image_width, "
    "image_height, camera_matrix, distortion_coefficients), Kalibr chains, EuRoC sensor.yaml, "
    "and Gyroflow profiles."
)


class Imu(NamedTuple):
    from_camera: Array  # (4, 4)
    ahead_ns: int  # its clock less the camera's


class Calibration:
    """A calibration file. Of a Kalibr chain, the images' topic picks the camera, unless `asked`."""

    def __init__(self, file: Path, asked: str = "") -> None:
        self._file, self._asked = file, asked
        self._cameras: dict[str, Camera] = {}
        try:
            content = _read_xml(file) if file.suffix.lower() == ".xml" else read_yaml(file)
        except UserError as error:
            raise UserError(f"{error} {FORMATS if file.is_file() else ''}".strip()) from error
        # OpenCV's programs have spelled their keys in several ways.
        self._content = {str(key).lower(): value for key, value in content.items()}
        self._chain = {
            key: value for key, value in self._content.items() if re.fullmatch(r"cam\d+", key)
        }
        if len(self._chain) < 2:
            self.camera()  # so that a bad file is refused before any work

    def camera(self, topic: str = "") -> Camera:
        if topic not in self._cameras:
            with _usable(self._file):
                entry = self._entry(topic, warn=True)
                if "fisheye_params" in entry:
                    self._cameras[topic] = _from_gyroflow(entry)
                elif "intrinsics" in entry:
                    self._cameras[topic] = _from_kalibr(entry)
                else:
                    self._cameras[topic] = _from_ros_or_opencv(entry)
        return self._cameras[topic]

    def imu(self, topic: str) -> Imu | None:
        with _usable(self._file):
            entry = self._entry(topic)
            if "T_cam_imu" in entry:
                ahead_ns = round(float(entry.get("timeshift_cam_imu", 0)) * SECOND)
                return Imu(inverse(np.array(entry["T_cam_imu"], float).reshape(4, 4)), ahead_ns)
        return Imu(body_from_sensor(self._file), 0) if "t_bs" in entry else None

    def _entry(self, topic: str, warn: bool = False) -> Any:
        if len(self._chain) < 2:
            return next(iter(self._chain.values()), self._content)
        wanted = without_transport(topic or self._asked).strip("/")
        topics = {key: str(cam.get("rostopic", key)) for key, cam in self._chain.items()}
        found = [key for key, own in topics.items() if without_transport(own).strip("/") == wanted]
        found += [key for key in topics if key in wanted.split("/")]
        listed = ", ".join(f"{key} ({own})" for key, own in topics.items())
        if not found and self._asked:
            raise ValueError(f"it has no camera for {self._asked}, only {listed}")
        if not found and warn:
            log.warning("%s has %s. Using the first.", self._file, listed)
        return self._chain[(found or [*topics])[0]]


def _usable(file: Path) -> AbstractContextManager[None]:
    kinds = KeyError, ValueError, TypeError, IndexError, AttributeError, UserError
    return explained(f"{file} is not a usable calibration", *kinds, hint=FORMATS)


def read_calibration(file: Path, topic: str = "") -> Camera:
    return Calibration(file).camera(topic)


def open_calibration(config: Config) -> Calibration | None:
    file = Path(config.calibration).expanduser()
    return Calibration(file, config.image_topic) if config.calibration else None


def open_preprocessor(config: Config, size: Size) -> Preprocessor:
    """With the calibration and the mask that the settings name."""
    calibration = open_calibration(config)
    mask = read_mask(Path(config.mask).expanduser()) if config.mask else None
    return Preprocessor(config, size, calibration.camera if calibration else None, mask)


def body_from_sensor(file: Path) -> Array:
    """From one of EuRoC's sensor.yaml files."""
    content = read_yaml(file)
    with _usable(file):
        return (
            np.array(content["T_BS"]["data"], float).reshape(4, 4)
            if "T_BS" in content
            else np.eye(4)
        )


def read_mask(file: Path) -> Array:
    """uint8: 255 where the picture is used, 0 where it is not."""
    grey = cv2.cvtColor(read_image(file), cv2.COLOR_RGB2GRAY)
    valid: Array = np.where(grey > (127 if grey.max() > 1 else 0), 255, 0).astype(np.uint8)
    if valid.mean() < 0.2 * 255:
        raise UserError(f"{file} masks over 80% of the picture. Paint black only what must go.")
    return valid


def _read_xml(file: Path) -> dict[str, Any]:
    """OpenCV's XML, in the shape that its YAML has."""
    text, content = read_text(file, MAX_YAML_BYTES).strip(), dict[str, Any]()
    with explained(f"{file} is not OpenCV's XML", cv2.error, SystemError):
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        for key in storage.root().keys():  # noqa: SIM118, since a node is no dict
            node = storage.getNode(key)
            if node.isMap() and not node.getNode("dt").empty():
                content[key] = {"data": np.ravel(node.mat())}
            else:
                content[key] = (
                    node.string()
                    if node.isString()
                    else (node.isInt() or node.isReal()) and node.real()
                )
    return content


def _from_ros_or_opencv(content: dict[str, Any]) -> Camera:
    size = Size(int(content["image_width"]), int(content["image_height"]))
    matrix = content["camera_matrix"]["data"]
    distortion = content["distortion_coefficients"]["data"]
    implied = "equidistant" if content.get("fisheye_model") else ""
    model = content.get("distortion_model") or implied
    if not model and "fisheye_model" not in content and len(distortion) == 4 and any(distortion):
        raise ValueError(
            "four distortion coefficients fit two lenses; "
            "add `distortion_model: equidistant` for a fisheye, or else `plumb_bob`"
        )
    return Camera.from_matrix(size, matrix, model, distortion)


def _from_kalibr(cam: dict[str, Any]) -> Camera:
    if cam["camera_model"] != "pinhole" or cam["distortion_model"] not in KALIBR_MODELS:
        found = f"{cam['camera_model']}-{cam['distortion_model']}"
        raise ValueError(f"it is {found}; calibrate with pinhole-radtan or pinhole-equi")
    fx, fy, cx, cy = map(float, cam["intrinsics"])
    model = KALIBR_MODELS[cam["distortion_model"]]
    distortion = cam[
        "distortion_coefficients" if "distortion_coefficients" in cam else "distortion_coeffs"
    ]
    size = Size(*map(int, cam["resolution"]))
    return Camera(size, fx, fy, cx, cy, model, tuple(map(float, distortion)))


def _from_gyroflow(profile: dict[str, Any]) -> Camera:
    is_fisheye = profile.get("distortion_model") in (None, "opencv_fisheye")
    if not is_fisheye or profile.get("digital_lens"):
        raise ValueError("only Gyroflow's opencv_fisheye model, with no digital lens, is read")
    stretches = profile.get("input_horizontal_stretch"), profile.get("input_vertical_stretch")
    if any(stretch not in (None, 0, 1) for stretch in stretches):
        raise ValueError("it was made for a stretched picture; use `analog-depth calibrate`")
    sides, lens = profile["calib_dimension"], profile["fisheye_params"]
    size = Size(int(sides["w"]), int(sides["h"]))
    return Camera.from_matrix(size, lens["camera_matrix"], "equidistant", lens["distortion_coeffs"])


def write_calibration(file: Path, camera: Camera, comment: str = "") -> None:
    lines = [f"# {comment}"] if comment else []
    lines += [
        f"image_width: {camera.size.width}",
        f"image_height: {camera.size.height}",
        "camera_name: camera",
        f"distortion_model: {camera.model}",
    ]
    matrices = {
        "camera_matrix": camera.matrix,
        "distortion_coefficients": np.array([camera.distortion]),
        "rectification_matrix": np.eye(3),
        "projection_matrix": camera.matrix @ np.eye(3, 4),
    }
    for name, matrix in matrices.items():
        # Never with an exponent, which YAML 1.1 readers take for text.
        data = ", ".join(np.format_float_positional(value, trim="0") for value in matrix.flat)
        rows, columns = matrix.shape
        lines += [f"{name}:", f"  rows: {rows}", f"  cols: {columns}", f"  data: [{data}]"]
    with atomic(file) as partial:
        partial.write_text("\n".join(lines) + "\n")
