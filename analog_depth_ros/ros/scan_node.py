"""Metric depth in; the obstacle map, and at a steady rate the scan from it, out."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import BODY_FRAME, SECOND
from analog_depth_ros.obstacles.scan import SCAN_PERIOD_S, Scan, Scanner, for_mavros
from analog_depth_ros.obstacles.sectors import SECTORS
from analog_depth_ros.reasons import Reason
from analog_depth_ros.recordings.decode import depth_of, pose_of, stamp_of
from analog_depth_ros.recordings.encode import CLOUD, GRID, IMAGE, NUMBER, POSE, SCAN, TF, Messages
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.inputs import (
    CameraInput,
    MatchingSubscription,
    OdometryInput,
    steady_timer,
)
from analog_depth_ros.ros.messages import make
from analog_depth_ros.ros.process import run_node
from analog_depth_ros.settings import LEVEL_FRAME, PoseConfig, ScanConfig

MAP_PERIOD_S = 0.2


class ScanNode(ConfiguredNode):
    def __init__(self) -> None:
        super().__init__("scan_node", ScanConfig, PoseConfig, "max_range")
        self._scans = self.publisher(SCAN, "scan")
        if self.config.obstacles:
            self._obstacles = self.publisher(SCAN, "obstacles")
        self._points = self.publisher(CLOUD, "map/points")
        self._grid = self.publisher(GRID, "map/grid")
        self._tf: Any = None
        if self.config.scan_frame == LEVEL_FRAME:  # another one may have a parent already
            with suppress(ModuleNotFoundError):  # without tf2_msgs, nobody listens either
                self._tf = self.publisher(TF, "/tf", 100)
        self._info = CameraInput(self, ["depth/camera_info"])
        self._poses = OdometryInput(self)
        self._scanner = Scanner(self.config, self._poses.odometry)
        self._sigma, self._scanning, self._has_news = 0.0, False, False
        self._exposed_ns: int | None = None  # of the newest depth in the map
        self._now_ns = self._scanned_ns = 0
        MatchingSubscription(self, ["depth/scale_sigma"], [NUMBER], self._receive_sigma)
        MatchingSubscription(self, ["depth/image"], [IMAGE], self._receive)
        MatchingSubscription(self, ["camera/mount"], [POSE], self._receive_mount)
        steady_timer(self, SCAN_PERIOD_S, self._publish_scan)
        steady_timer(self, MAP_PERIOD_S, self._publish_map)

    def _receive_sigma(self, message: Any) -> None:
        self._sigma = message.data

    def _receive_mount(self, message: Any) -> None:
        """The depth node may have it from TF, or have measured it."""
        if pose := pose_of(message):
            self._poses.odometry.body_from_camera = pose.matrix

    def _receive(self, message: Any) -> None:
        try:
            self._add(stamp_of(message), depth_of(message))
        except UserError as error:
            self.warn_throttled(f"No scan: {error}.")

    def _add(self, exposed_ns: int, depth_m: Array) -> None:
        camera = self._info.camera
        if camera is None or camera.size != Size.of(depth_m):
            raise UserError("there is no depth/camera_info for this depth image")
        self._poses.catch_up(exposed_ns)
        now_ns = self._present_ns(exposed_ns)
        if problem := self._scanner.add(depth_m, camera, exposed_ns, self._sigma, now_ns):
            raise UserError(problem)
        self._exposed_ns, self._now_ns, self._has_news = exposed_ns, now_ns, True

    def _present_ns(self, exposed_ns: int) -> int:
        """On the pictures' clock."""
        return exposed_ns + round(self._poses.age_s(exposed_ns) * SECOND)

    def _publish_scan(self) -> None:
        if self._exposed_ns is None:
            return
        # It never goes back: after a long silence, the age would be taken for another clock's.
        self._now_ns = max(self._now_ns, self._present_ns(self._exposed_ns))
        if self._now_ns == self._scanned_ns and not self._has_news:
            return  # time stands still, as in a paused bag
        self._scanned_ns, self._has_news = self._now_ns, False
        scan, limits = self._scanner.scan_at(self._now_ns), self._scanner.limits_m
        messages = Messages(make, self._now_ns, self.config.scan_frame)
        if isinstance(scan, Scan):
            if self._tf:
                level = Messages(make, self._now_ns, BODY_FRAME).level_frame(scan.level_from_body)
                self._tf.publish(make(TF, transforms=[level]))
            self._scans.publish(messages.scan(scan.ranges_m, -math.pi, limits, scan.beyond_m))
            if self.config.obstacles:
                ranges_m = for_mavros(scan.ranges_m, limits)
                self._obstacles.publish(messages.scan(ranges_m, 0.0, limits))
        else:
            self.warn_throttled(f"No scan: {scan}.")
            if self._scanning:  # or the autopilot nodes would go on repeating the last one
                self._scans.publish(messages.scan(np.full(SECTORS, np.nan), -math.pi, limits))
        self._scanning = isinstance(scan, Scan)

    def _publish_map(self) -> None:
        if not (self._points.get_subscription_count() or self._grid.get_subscription_count()):
            return
        if isinstance(view := self._scanner.map_at(self._now_ns), Reason):
            return
        blind = self.config.odometry == "none"
        frame = self.config.scan_frame if blind else self._poses.odometry.world_frame
        messages = Messages(make, view.exposed_ns, frame).obstacle_map(view)
        self._points.publish(messages["map/points"])
        self._grid.publish(messages["map/grid"])


def main() -> None:
    run_node(ScanNode)


if __name__ == "__main__":
    main()
