"""Where `run` puts its results. The suffix of the path picks the form."""

import errno
import json
import os
import sys
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from analog_depth_ros.errors import UserError, explained
from analog_depth_ros.frames import Result, stamp_text
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.io.calibration import write_calibration
from analog_depth_ros.io.encode import OUTPUT_TOPICS, Presenter
from analog_depth_ros.io.files import atomic

UNWRITTEN = {
    ".avi",
    ".mkv",
    ".mov",
    ".webm",
    ".gif",
    ".bag",
    ".db3",
    ".ply",
    ".png",
    ".jpg",
    ".npy",
}


class Output(Protocol):
    def write(self, result: Result, ms: float) -> None: ...

    def close(self) -> None: ...


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in UNWRITTEN:
        raise UserError(f"Cannot write {path}: an output is a folder, an .mcap or an .mp4.")


def open_output(path: Path, presenter: Presenter) -> Output:
    if path.suffix.lower() == ".mcap":
        return BagOutput(path, presenter)
    return VideoOutput(path, presenter) if path.suffix.lower() == ".mp4" else FolderOutput(path)


class FolderOutput:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if (folder / "frames.jsonl").exists():  # an earlier run's, which must not mix with these
            for pattern in ("depth/*.npy", "relative/*.npy", "camera_info*.yaml"):
                for file in folder.glob(pattern):
                    file.unlink()
        elif any((folder / name).exists() for name in ("depth", "relative", "camera_info.yaml")):
            raise UserError(f"{folder} holds data that no run wrote. Choose another output.")
        folder.mkdir(exist_ok=True)
        self._log = (folder / "frames.jsonl").open("wb", buffering=0)
        self._camera: Camera | None = None

    def write(self, result: Result, ms: float) -> None:
        stamp, depth = stamp_text(result.frame.stamp_ns), result.depth
        if depth is not None:
            if depth.camera != self._camera:
                name = f"camera_info-{stamp}.yaml" if self._camera else "camera_info.yaml"
                write_calibration(self._folder / name, depth.camera)
                self._camera = depth.camera
            for name, values in ("relative", depth.relative), ("depth", depth.metres):
                if values is not None:
                    (self._folder / name).mkdir(exist_ok=True)
                    with atomic(self._folder / name / f"{stamp}.npy") as partial:
                        np.save(partial, values)
        line = {
            "stamp": float(stamp),
            "state": result.state,
            "reason": result.reason,
            "scale_sigma": result.scale_sigma and round(result.scale_sigma, 4),
            "ms": round(ms, 2),
        }
        data, start = f"{json.dumps(line)}\n".encode(), self._log.tell()
        if self._log.write(data) < len(data):
            self._log.truncate(start)  # half a line would make the whole file unreadable
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        self._log.close()


class BagOutput:
    def __init__(self, file: Path, presenter: Presenter) -> None:
        from analog_depth_ros.io.mcap import McapWriter

        self._bag, self._presenter = McapWriter(file), presenter

    def write(self, result: Result, ms: float) -> None:
        for topic in OUTPUT_TOPICS:
            if (message := self._presenter.message(self._bag.make, topic, result)) is not None:
                self._bag.write(topic, result.frame.stamp_ns, message)

    def close(self) -> None:
        self._bag.close()


class VideoOutput:
    def __init__(self, file: Path, presenter: Presenter) -> None:
        from analog_depth_ros.io.video import VideoWriter

        self._video, self._presenter = VideoWriter(file), presenter

    def write(self, result: Result, ms: float) -> None:
        self._video.write(result.frame.stamp_ns, self._presenter.preview(result))

    def close(self) -> None:
        self._video.close()


def check_screen() -> None:
    """Without a display, OpenCV's Qt ends the process instead of raising."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise UserError("--show needs a display. Write a video instead: --out preview.mp4.")


class WindowOutput:
    def __init__(self, presenter: Presenter) -> None:
        self._presenter = presenter

    def write(self, result: Result, ms: float) -> None:
        with explained("Cannot open a window", cv2.error, cure="Install opencv-python."):
            cv2.imshow("analog-depth (q quits)", self._presenter.preview(result)[..., ::-1])
        if cv2.waitKey(1) in (ord("q"), 27):
            raise KeyboardInterrupt

    def close(self) -> None:
        """The window goes with the process."""
