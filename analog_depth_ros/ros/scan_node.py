"""Metric depth in; the nearest obstacle in each direction out. Without metres it is silent."""

import math
from typing import Any

import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.geometry.poses import inverse, level_from_body
from analog_depth_ros.geometry.scan import SECTORS, Scanner
from analog_depth_ros.io.decode import depth_of, stamp_of
from analog_depth_ros.io.encode import IMAGE, SCAN, Messages
from analog_depth_ros.ros.base import QUEUE, ConfiguredNode
from analog_depth_ros.ros.inputs import CameraInput, Follower, OdometryInput
from analog_depth_ros.ros.messages import make, message_type
from analog_depth_ros.ros.process import run_node
from analog_depth_ros.scale.odometry import camera_mount


class ScanNode(ConfiguredNode):
    def __init__(self) -> None:
        super().__init__("scan_node", "scan", "pose")
        config = self.config
        self._scanner = Scanner(config.slab_height, config.min_range, config.max_range)
        self._body_from_camera = camera_mount(config)
        self._scans = self.create_publisher(message_type(SCAN), "scan", QUEUE)
        self._obstacles = config.obstacles and self.create_publisher(
            message_type(SCAN), "obstacles", QUEUE
        )
        self._info = CameraInput(self, ["depth/camera_info"])
        self._poses = OdometryInput(self)
        Follower(self, ["depth/image"], [IMAGE], self._receive)

    def _receive(self, message: Any) -> None:
        try:
            self._publish(stamp_of(message), depth_of(message))
        except UserError as error:
            self.warn_once_in_a_while(f"No scan: {error}.")

    def _publish(self, stamp_ns: int, depth_m: Array) -> None:
        camera = self._info.camera
        if camera is None or camera.size != Size.of(depth_m):
            raise UserError("there is no depth/camera_info for this depth image")
        ranges = self._scanner.scan(depth_m, camera, self._level_from_camera(stamp_ns))
        if np.isnan(ranges).all():  # PX4 would take an empty scan for a working sensor
            raise UserError("the depth shows nothing of the level slab")
        messages, limits = Messages(make, stamp_ns, self.config.scan_frame), self._scanner.limits_m
        self._scans.publish(messages.scan(np.roll(ranges, SECTORS // 2), -math.pi, limits))
        if self._obstacles:
            self._obstacles.publish(messages.scan(self._scanner.for_mavros(ranges), 0.0, limits))

    def _level_from_camera(self, stamp_ns: int) -> Array:
        if self.config.odometry == "none":
            return self._body_from_camera
        self._poses.catch_up(stamp_ns)
        exposed_ns = stamp_ns - self.config.latency_ns
        world_from_camera = self._poses.odometry.pose(exposed_ns)
        if world_from_camera is None:
            raise UserError(self._poses.odometry.missing(exposed_ns))
        world_from_body = world_from_camera @ inverse(self._body_from_camera)
        level_from_camera: Array = level_from_body(world_from_body) @ self._body_from_camera
        return level_from_camera


def main() -> None:
    run_node(ScanNode)


if __name__ == "__main__":
    main()
