"""A trajectory file as odometry."""

import re
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.errors import UserError
from analog_depth_ros.estimation.pose_buffer import camera_mount
from analog_depth_ros.files.skipped import Skipped
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import Pose, inverse
from analog_depth_ros.recordings.calibration import Calibration, body_from_sensor, open_calibration
from analog_depth_ros.recordings.logs import is_log
from analog_depth_ros.recordings.tum import read_poses
from analog_depth_ros.settings import Config

TOPIC_NAME = re.compile(r"(~?/)?\w*(/\w+)*/?")
LOOK_AHEAD_NS = SECOND // 10  # in flight too, odometry keeps arriving while the network runs
LOOK_BACK_NS = 30 * SECOND  # more than the pipeline remembers


class Trajectory(ABC):
    """Hands out its poses as the frames' time reaches them."""

    def __init__(self, stamps_ns: Array) -> None:
        self._stamps, self._given = stamps_ns, 0

    def until(self, stamp_ns: int) -> list[Pose]:
        oldest, end = self._stamps.searchsorted([stamp_ns - LOOK_BACK_NS, stamp_ns + LOOK_AHEAD_NS])
        given = self._given if self._given <= end + 1 else 0  # the recording has looped
        part, self._given = slice(max(given, oldest - 1), end + 1), int(end) + 1
        return self._poses(part)

    @abstractmethod
    def _poses(self, part: slice) -> list[Pose]:
        """Those at these places among the stamps."""


class TrajectoryFile(Trajectory):
    def __init__(self, file: Path, config: Config, skipped: Skipped | None = None) -> None:
        own = Skipped()
        self._file, self._table = file, read_poses(file, skipped or own)
        own.report()
        super().__init__(self._table.stamps_ns)
        self._child_from_camera = np.eye(4)
        # The file does not say which way is up, but a drone mostly stands upright.
        some = self._table.matrices(slice(None, None, 1 + len(self._stamps) // 10_000))
        self._up = tuple(np.mean(some[:, :3, :3] @ camera_mount(config)[2, :3], 0))

    def follow_imu(self, config: Config, own: Path | None, topic: str) -> None:
        """If the poses are a data set's, and so its IMU's, move them to the camera.

        Where the camera sits is in the user's calibration, or else in the data set's `own`.
        """
        folder = self._file.parent
        in_uzh = self._file.name == "groundtruth.txt" and (folder / "img").is_dir()
        if not self._table.of_imu and not in_uzh:
            return
        calibrations = open_calibration(config), Calibration(own) if own else None
        if imu := next(filter(None, (each.imu(topic) for each in calibrations if each)), None):
            self._child_from_camera, self._up = imu.from_camera, (0, 0, 1)
            self._stamps = self._table.stamps_ns - imu.ahead_ns
            if (folder / "sensor.yaml").is_file():  # EuRoC's Vicon follows a marker beside the IMU
                marker = body_from_sensor(folder / "sensor.yaml")
                self._child_from_camera = inverse(marker) @ imu.from_camera

    def _poses(self, part: slice) -> list[Pose]:
        matrices = self._table.matrices(part) @ self._child_from_camera
        each = zip(self._stamps[part].tolist(), matrices, strict=True)
        return [Pose(stamp, matrix, "optical", self._up) for stamp, matrix in each]


def open_trajectory(config: Config, skipped: Skipped | None = None) -> TrajectoryFile | None:
    """None if `odometry` is unset, `none`, or a valid topic name that is no file."""
    file = Path(config.odometry).expanduser()
    if is_log(file):
        raise UserError(
            f"{file} is an autopilot's log, whose clock is found from a whole recording. "
            "Use it with `analog-depth run`, `reconstruct` or `eval`."
        )
    is_file = file.is_file() or not TOPIC_NAME.fullmatch(config.odometry)
    return TrajectoryFile(file, config, skipped) if is_file else None
