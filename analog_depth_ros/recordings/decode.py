"""From ROS messages to arrays. Only fields are read, so rclpy's and a bag's messages both serve."""

import re
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.autopilot.conversions import attitude_from_quaternion, enu_from_body
from analog_depth_ros.errors import UserError
from analog_depth_ros.files import images
from analog_depth_ros.frames import DEFAULT_FRAME_ID, SECOND, Frame
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import Pose, rigid, rotation_from_quaternion
from analog_depth_ros.video.tone import ToneMap

# Encoding without its bit depth -> channels, and OpenCV's conversion to RGB.
COLOURS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a Bayer pattern from its second row and column.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
ENCODINGS = {
    f"{name}{8 * size}": (f"u{size}", *layout)
    for name, layout in COLOURS.items()
    for size in (1, 2)
} | {
    "8uc1": ("u1", *COLOURS["mono"]),
    "8uc3": ("u1", *COLOURS["bgr"]),
    "8uc4": ("u1", *COLOURS["bgra"]),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
}
# YUV 4:2:0: a plane of brightness, and below it half as many rows of colour.
PLANAR = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuv420": cv2.COLOR_YUV2RGB_I420,
    "yv12": cv2.COLOR_YUV2RGB_YV12,
}
# FFmpeg's decoders, by what messages call the format or its encoder.
CODECS = {"h264": r"[hx]\.?264", "hevc": r"[hx]\.?265|hevc", "vp9": "vp9", "libdav1d": "av1"}
DEPTH_ENCODINGS = {"32fc1": "f4", "16uc1": "u2", "mono16": "u2"}
COMPRESSED_DEPTH_HEADER = 12


def stamp_of(message: Any) -> int:
    if hasattr(message, "timestamp_sample"):  # PX4's, in microseconds
        return 1000 * int(message.timestamp_sample or message.timestamp)
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp  # Foxglove's
    return int(stamp.sec) * SECOND + int(stamp.nanosec)


def frame_id_of(message: Any) -> str:
    return getattr(message, "header", message).frame_id or DEFAULT_FRAME_ID


def _format(message: Any) -> str:
    return str(message.format if hasattr(message, "format") else message.encoding).lower()


def video_codec(message: Any) -> str | None:
    """The decoder that an image message needs, if it is one packet of a video."""
    return next(
        (codec for codec, name in CODECS.items() if re.search(name, _format(message))), None
    )


def is_depth(message: Any) -> bool:
    name = _format(message)
    return name.startswith(("32fc1", "16uc1")) or "compresseddepth" in name


def frame_of(message: Any, camera: Camera | None, tone: ToneMap | None = None) -> Frame:
    """An Image or a CompressedImage. A stream of 16-bit images needs one `tone` for them all."""
    return Frame(stamp_of(message), _rgb(message, tone or ToneMap()), camera, frame_id_of(message))


def _rgb(message: Any, tone: ToneMap) -> Array:
    if is_depth(message):
        raise UserError("the topic carries depth, not a camera's picture")
    if video_codec(message):
        raise UserError(f"{_format(message)} video is read only from bags. Publish images")
    if hasattr(message, "format"):
        source = message.format.split(";")[0].lower()
        if not source.startswith("bayer") or source not in ENCODINGS:
            return images.decode_rgb(bytes(message.data), tone)
        pixels = images.decode(bytes(message.data), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
        conversion = ENCODINGS[source][2]
    elif message.encoding.lower() in ENCODINGS:
        kind, channels, conversion = ENCODINGS[message.encoding.lower()]
        if channels == 2 and message.width % 2:
            raise UserError(f"a {message.encoding} image needs an even width, not {message.width}")
        pixels = _pixels(message, kind, channels)
    elif message.encoding.lower() in PLANAR:
        pixels, conversion = _planes(message), PLANAR[message.encoding.lower()]
    else:
        raise UserError(
            f"the image encoding {message.encoding!r} is unknown. "
            "Use rgb8, bgr8, rgba8, bgra8, mono8, mono16, YUV 4:2:2, nv12, nv21, i420 or Bayer"
        )
    pixels = tone(pixels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def depth_of(message: Any) -> Array:
    """Metres, float32; NaN where the message says 0."""
    if hasattr(message, "format"):
        values = _compressed_depth(message.format.lower(), bytes(message.data))
    elif message.encoding.lower() in DEPTH_ENCODINGS:
        values = _pixels(message, DEPTH_ENCODINGS[message.encoding.lower()], 1)[..., 0]
    else:
        raise UserError(f"depth must be 32FC1 or 16UC1, not {message.encoding!r}")
    metres = values if values.dtype.kind == "f" else values / np.float32(1000)
    return np.where(metres == 0, np.float32(np.nan), metres)


def _compressed_depth(form: str, data: bytes) -> Array:
    if "rvl" in form:
        raise UserError("RVL depth is not read. Record with the png format of compressedDepth")
    if "compresseddepth" not in form:
        return images.decode(data, cv2.IMREAD_ANYDEPTH)
    values = images.decode(data[COMPRESSED_DEPTH_HEADER:], cv2.IMREAD_ANYDEPTH)
    if form.startswith("16uc1"):
        return values
    gain, offset = np.frombuffer(data, "<f4", count=2, offset=4)  # of quantised inverse depth
    with np.errstate(divide="ignore"):
        depth: Array = np.where(values > 0, gain / (values - offset), 0)
    return depth.astype(np.float32)


def _planes(message: Any) -> Array:
    width, height = message.width, message.height
    if width % 2 or height % 2:
        raise UserError(f"a {message.encoding} image needs even sides, not {width}x{height}")
    # Drivers differ on whether `step` counts the colour too, so the data's length decides.
    rows = height * 3 // 2
    step = message.step if message.step * rows <= len(message.data) else width
    shape = {"width": width, "height": rows, "step": step, "is_bigendian": False}
    return _pixels(SimpleNamespace(**shape, encoding=message.encoding, data=message.data), "u1", 1)


def _pixels(message: Any, kind: str, channels: int) -> Array:
    """(H, W, channels), without the rows' padding and in this computer's byte order."""
    size, dtype = Size(message.width, message.height), np.dtype(kind)
    images.check_size(size)
    data, row = np.frombuffer(message.data, np.uint8), size.width * channels * dtype.itemsize
    step = message.step or row
    if not min(size) or step < row or len(data) < step * size.height:
        raise UserError(
            f"a {size} {message.encoding} image with a step of {step} "
            f"does not fit its {len(data)} bytes"
        )
    rows = np.ascontiguousarray(data[: step * size.height].reshape(-1, step)[:, :row])
    values = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<"))
    return values.astype(dtype, copy=False).reshape(size.height, size.width, channels)


def camera_of(info: Any, image_topic: str = "") -> Camera | None:
    """The camera of the images as they are sent, or None if it is not calibrated."""
    matrix, distortion = (info.k, info.d) if hasattr(info, "k") else (info.K, info.D)  # ROS 1
    model = info.distortion_model
    if matrix[0] == 0:
        return None
    if "image_rect" in image_topic:  # image_proc's name for what it has already undistorted
        matrix, distortion = np.reshape(info.p if hasattr(info, "p") else info.P, (3, 4))[:, :3], []
        model = ""
    full = Camera.from_matrix(Size(info.width, info.height), matrix, model, distortion)
    roi, x, y = info.roi, info.binning_x or 1, info.binning_y or 1
    size = Size((roi.width or info.width) // x, (roi.height or info.height) // y)
    cx, cy = (full.cx - roi.x_offset + 0.5) / x - 0.5, (full.cy - roi.y_offset + 0.5) / y - 0.5
    return replace(full, size=size, fx=full.fx / x, fy=full.fy / y, cx=cx, cy=cy)


def _variance(diagonal: Any) -> float:
    """A huge value is the custom for an axis that is not estimated, and -1 for no covariance."""
    stated = [each for each in diagonal if 0 <= each < 1e4]
    return float(np.mean(stated)) if stated and min(diagonal) >= 0 else 0.0


def pose_of(message: Any) -> Pose | None:
    """From any of `POSE_TYPES`, or PX4's. Estimators send NaN or zeros until they have a pose."""
    if hasattr(message, "timestamp_sample"):
        if not hasattr(message, "pose_frame"):
            raise UserError("VehicleOdometry is read as PX4 1.14 and later define it")
        matrix = enu_from_body(message.position, attitude_from_quaternion(message.q))
        variance = _variance(getattr(message, "position_variance", [0]))
        return (
            Pose(stamp_of(message), matrix, variance=variance)
            if matrix is not None and message.pose_frame
            else None
        )
    variance = 0.0
    if hasattr(message, "transform"):
        p, q = message.transform.translation, message.transform.rotation
    else:
        pose = message.pose
        if hasattr(pose, "covariance"):
            variance, pose = _variance(pose.covariance[:15:7]), pose.pose
        p, q = pose.position, pose.orientation
    numbers = np.array([p.x, p.y, p.z, q.x, q.y, q.z, q.w])
    if not np.isfinite(numbers).all() or np.linalg.norm(numbers[3:]) < 0.5:
        return None
    # ROS 1 allowed a slash before a frame's name.
    world, child = message.header.frame_id, getattr(message, "child_frame_id", "")
    return Pose(
        stamp_of(message),
        rigid(rotation_from_quaternion(numbers[3:]), numbers[:3]),
        "optical" if "optical" in child else "body",
        variance=variance,
        frames=(world.lstrip("/"), child.lstrip("/")),
    )
