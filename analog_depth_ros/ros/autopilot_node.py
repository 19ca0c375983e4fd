"""What the two autopilot nodes share: `scan` in, and `odom` out."""

import math
from typing import Any

import numpy as np

from analog_depth_ros.autopilot.relay import Offer, Relay
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.obstacles.sectors import SECTOR_RAD, SECTORS
from analog_depth_ros.recordings.decode import stamp_of
from analog_depth_ros.recordings.encode import ODOMETRY, SCAN, Messages
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.inputs import MatchingSubscription
from analog_depth_ros.ros.messages import make
from analog_depth_ros.settings import Group

UNKNOWN_TWIST = 1e6 * np.eye(6).ravel()  # a covariance, lest a filter believe the zeros


class AutopilotNode(ConfiguredNode):
    def __init__(self, name: str, *groups: Group) -> None:
        super().__init__(name, "max_age", *groups)
        self.relay = Relay(self.config)
        self._odometry = self.publisher(ODOMETRY, "odom", 10)
        Messages(make, 0, "").odometry(np.eye(4))  # its slow import would hold up the first poses
        MatchingSubscription(self, ["scan"], [SCAN], self._receive_scan)

    def now_ns(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def publish_pose(self, pose: Pose) -> None:
        message = Messages(make, pose.stamp_ns, "odom").odometry(pose.matrix)
        message.twist.covariance = UNKNOWN_TWIST
        self._odometry.publish(message)

    def _receive_scan(self, scan: Any) -> None:
        layout = len(scan.ranges), scan.angle_min, scan.angle_increment
        limits = low, high = scan.range_min, scan.range_max
        if np.allclose(layout, (SECTORS, -math.pi, SECTOR_RAD)) and 0 <= low < high < math.inf:
            ranges_m, beyond_m = np.array(scan.ranges), np.resize(scan.intensities, SECTORS)
            beyond_m = np.where(np.isnan(ranges_m) & (beyond_m > 0), beyond_m, np.nan)
            self.relay.offer(Offer(stamp_of(scan), ranges_m, limits, self.now_ns(), beyond_m))
        else:
            self.warn_throttled(
                f"Ignoring a scan: it needs range limits, and {SECTORS} sectors that go "
                "counter-clockwise from straight behind."
            )
