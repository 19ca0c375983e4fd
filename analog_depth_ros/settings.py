"""Every setting, once, in a small config for each stage. Users see one flat list of names.

Command-line options, ROS parameters and YAML keys all come from here.
"""

import re
import reprlib
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from analog_depth_ros.errors import UserError

DEFAULT_MODEL = "depth-anything/DA3-SMALL"
DEFAULT_SIZE = "504x378"
DEFAULT_VIEWS = 3
LEVEL_FRAME = "base_link_level"  # the body's place and heading, without its roll and pitch
MAX_VIEWS = 100
SIDE_RANGE = (56, 2048)
PIXEL_FORMATS = "MJPG", "YUYV", "UYVY", "NV12", "YU12", "BGR3", "RGB3", "GREY"
KEYFRAME_RATE_HZ = 6  # at most: every fifth frame of a 30 Hz camera, in flight and in training
PACED_KEYFRAME_RATE_HZ = 4  # under `network_rate`: at 6, keyframes would be a quarter of the work

T = TypeVar("T")


def setting(default: T, text: str, *allowed: float | str, path: bool = False) -> T:
    """`allowed` is a number's limits, or a text's choices. A `path` may be relative to its file."""
    choices, limits = (allowed, ()) if isinstance(default, str) else ((), allowed)
    about = {"help": text, "choices": choices, "limits": limits, "path": path}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Checked:
    def __post_init__(self) -> None:
        for item in fields(self):
            object.__setattr__(self, item.name, checked(item, getattr(self, item.name)))


@dataclass(frozen=True)
class ModelConfig(Checked):
    """An empty model, size, views or mode means the engine's own or, without one, the default."""

    model: str = setting(
        "", f"Hub name or folder. Unset: the engine's or adapter's, or {DEFAULT_MODEL}.", path=True
    )
    adapter: str = setting("", "A folder from `python -m offline distill`, or none.", path=True)
    size: str = setting("", f"Output size, WxH. Unset: the engine's, or {DEFAULT_SIZE}.")
    views: int = setting(
        0, f"The live frame plus keyframes. Unset: the engine's, or {DEFAULT_VIEWS}.", 0, MAX_VIEWS
    )
    mode: str = setting(
        "", "From slow to fast. Unset: the engine's, or exact.", "exact", "cached", "fast"
    )

    @property
    def adapter_folder(self) -> Path | None:
        return None if self.adapter in ("", "none") else Path(self.adapter).expanduser().resolve()


@dataclass(frozen=True)
class EngineConfig(ModelConfig):
    engine: str = setting("", "A bundle written by `analog-depth export`.", path=True)
    backend: str = setting("auto", "What runs the network.", "auto", "tensorrt", "torch", "onnx")
    compile: bool = setting(False, "With torch: compile the network at start, in about a minute.")
    network_rate: float = setting(
        0.0, "Most network passes a second; frames between get carried depth. Unset: all.", 0, 1000
    )

    @property
    def engine_folder(self) -> Path:
        return Path(self.engine).expanduser()


@dataclass(frozen=True)
class VideoConfig(Checked):
    calibration: str = setting("", "A lens calibration file. Overrides CameraInfo.", path=True)
    fov_deg: float = setting(100.0, "Horizontal field of view without a calibration.", 20, 150)
    mask: str = setting("", "A picture that is black over overlay text and propellers.", path=True)
    repair: bool = setting(True, "Fill snow from earlier frames, and steady the grain.")
    freeze_timeout: float = setting(0.5, "Seconds until a still picture is rejected.", 0.05, 3600)
    capture_latency: float = setting(0.0, "Seconds from exposure to the image's stamp.", -1, 1)

    @property
    def latency_ns(self) -> int:
        return round(self.capture_latency * 1e9)


@dataclass(frozen=True)
class PoseConfig(Checked):
    odometry: str = setting(
        "",
        "A TUM trajectory file, an autopilot's log (.ulg, .bin, .tlog), a topic, or none. "
        "Unset: a bag's only one, or odom or pose.",
        path=True,
    )
    camera_tilt_deg: float = setting(0.0, "The camera's uptilt.", -90, 90)
    camera_x: float = setting(0.0, "Metres forward of the body's origin.", -5, 5)
    camera_y: float = setting(0.0, "Metres left of the body's origin.", -5, 5)
    camera_z: float = setting(0.0, "Metres above the body's origin.", -5, 5)


@dataclass(frozen=True)
class DepthConfig(Checked):
    scale: str = setting("odometry", "Where metres come from.", "odometry", "model")
    max_range: float = setting(10.0, "Metres beyond which depth is +Inf.", 0.5, 10000)
    cloud_stride: int = setting(
        0, "Clouds take every nth row and column. Unset: all, or 160 columns in a bag.", 0, 32
    )


@dataclass(frozen=True)
class ScanConfig(DepthConfig, PoseConfig):
    scan_frame: str = setting(LEVEL_FRAME, "The frame of the scans. TF gets only the default.")
    slab_height: float = setting(0.5, "Metres of height that are scanned, at the body.", 0.05, 20)
    min_range: float = setting(0.2, "Metres below which a range is -Inf.", 0.01, 5)
    max_age: float = setting(2.0, "Seconds after exposure when a picture is too old.", 0.05, 3600)
    obstacles: bool = setting(False, "Also publish the scan that MAVROS takes.")


@dataclass(frozen=True)
class AutopilotConfig(Checked):
    mavlink: str = setting(
        "", "The autopilot's address, such as /dev/ttyTHS1,921600 or udpin:127.0.0.1:14540."
    )


@dataclass(frozen=True)
class CaptureConfig(Checked):
    capture_format: str = setting(
        "", "A device's pixel format. Unset: the one with the best size and rate.", *PIXEL_FORMATS
    )
    capture_size: str = setting("", "A device's WxH. Unset: all of an analog picture, or 640x480.")
    capture_rate: float = setting(0.0, "A device's frames a second. Unset: nearest to 30.", 0, 1000)


@dataclass(frozen=True)
class BagConfig(Checked):
    rate: float = setting(0.0, "Frames a second of a recording that has no times.", 0, 10000)
    image_topic: str = setting("", "The camera, in a bag, data set or Kalibr chain with several.")
    camera_info_topic: str = setting("", "The CameraInfo topic of a bag that has several.")


@dataclass(frozen=True)
class CameraNodeConfig(Checked):
    source: str = setting("/dev/video0", "A V4L2 device, video, folder or bag.", path=True)
    frame_id: str = setting("camera_optical_frame", "The frame of the images.")
    loop: bool = setting(True, "Start a recording again at its end.")
    speed: float = setting(1.0, "Play a recording at this multiple of its pace.", 0.001, 100)


@dataclass(frozen=True)
class Config(
    EngineConfig,
    VideoConfig,
    ScanConfig,
    AutopilotConfig,
    CaptureConfig,
    BagConfig,
    CameraNodeConfig,
):
    """All of them, as the interfaces take them from users."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_range >= self.max_range:
            raise UserError("min_range must be less than max_range.")


SETTINGS = {item.name: item for item in fields(Config)}
Group = type[Checked] | str  # the settings that a config adds to its bases, or one by name
DEPTH_GROUPS = ModelConfig, EngineConfig, DepthConfig
PIPELINE_GROUPS = *DEPTH_GROUPS, VideoConfig, PoseConfig
REPLAY_GROUPS = *PIPELINE_GROUPS, BagConfig


def settings(*groups: Group) -> list["Field[Any]"]:
    names = ([group] if isinstance(group, str) else group.__annotations__ for group in groups)
    return [SETTINGS[name] for some in names for name in some]


def parse_size(text: str, name: str = "size") -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})\s*", text)
    low, high = SIDE_RANGE
    if not match or not all(low <= int(side) <= high for side in match.groups()):
        raise UserError(f"{name} must be WxH with sides of {low} to {high} pixels, not {text!r}.")
    return int(match[1]), int(match[2])


def checked(item: "Field[Any]", value: Any) -> Any:
    kind, choices, limits = type(item.default), item.metadata["choices"], item.metadata["limits"]
    if (kind is float and type(value) is int) or (
        kind is int and type(value) is float and value.is_integer()
    ):
        value = kind(value)
    if type(value) is not kind:
        wanted = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
        raise UserError(f"{item.name} must be {wanted[kind]}, not {reprlib.repr(value)}.")
    if choices and value not in (*choices, item.default):
        raise UserError(f"{item.name} must be one of {', '.join(choices)}, not {value!r}.")
    if limits and not limits[0] <= value <= limits[1]:
        raise UserError(f"{item.name} must be from {limits[0]} to {limits[1]}, not {value}.")
    is_size = value and item.name.endswith("size")
    return "{}x{}".format(*parse_size(str(value), item.name)) if is_size else value
