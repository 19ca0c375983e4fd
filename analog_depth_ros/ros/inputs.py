"""Subscriptions that adopt their publisher's message type and QoS."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from analog_depth_ros.arrays import Array
from analog_depth_ros.errors import UserError
from analog_depth_ros.estimation.pose_buffer import PoseBuffer, camera_mount
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.recordings.decode import camera_of, pose_of
from analog_depth_ros.recordings.encode import CAMERA_INFO, POSE_TYPES, TF
from analog_depth_ros.recordings.trajectory import open_trajectory
from analog_depth_ros.recordings.transforms import StaticTransforms
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.messages import message_type

POLL_S = 0.1
# A stamp that seems older is on another clock, as from a bag that plays without simulated time.
# Odometry keeps less history than this, so a picture that really is so late gets no pose.
OTHER_CLOCK_S = 15.0


def steady_timer(node: ConfiguredNode, period_s: float, callback: Callable[[], None]) -> None:
    """Runs also while simulated time stands still."""
    node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


class MatchingSubscription:
    """Listens to the first of some topics that has a publisher, with that publisher's type and QoS.

    A reliable subscriber hears nothing from a best-effort publisher, and a best-effort one loses
    most large messages. So neither is right for every driver.
    """

    def __init__(
        self,
        node: ConfiguredNode,
        topics: list[str],
        kinds: list[str],
        callback: Callable[[Any], None],
        depth: int = 1,
        latched: bool = False,
    ) -> None:
        self._node, self._topics, self._kinds = node, topics, kinds
        self._callback, self._depth, self._latched = callback, depth, latched
        self._terms = topics[0], kinds[0], False, False
        self._subscription: Any = None
        self._subscribe()
        steady_timer(node, POLL_S, self._poll)

    def _poll(self) -> None:
        for topic in self._topics:
            found = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(topic))
            if found := [info for info in found if info.topic_type in self._kinds]:
                offers = [info.qos_profile for info in found]
                reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
                latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
                terms = topic, found[0].topic_type, reliable, latched and self._latched
                if terms != self._terms:
                    self._terms = terms
                    self._subscribe()
                return

    def _subscribe(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        topic, kind, reliable, latched = self._terms
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        no_events = SubscriptionEventCallbacks(use_default_callbacks=False)  # QoS always matches
        self._subscription = self._node.create_subscription(
            message_type(kind), topic, self._callback, qos, event_callbacks=no_events
        )


class CameraInput:
    """The newest calibration on a CameraInfo topic."""

    def __init__(self, node: ConfiguredNode, topics: list[str], image_topic: str = "") -> None:
        self._image_topic = image_topic
        self.camera: Camera | None = None
        self._node = node
        MatchingSubscription(node, topics, [CAMERA_INFO], self._receive, latched=True)

    def _receive(self, info: Any) -> None:
        try:
            self.camera = camera_of(info, self._image_topic)
        except UserError as error:
            self.camera = None
            self._node.warn_throttled(f"Ignoring camera_info: {error}.")


class OdometryInput:
    """Fills a `PoseBuffer` from wherever the `odometry` setting points."""

    def __init__(self, node: ConfiguredNode) -> None:
        self.odometry = PoseBuffer(camera_mount(node.config))
        self._trajectory, name = open_trajectory(node.config), node.config.odometry
        self._node, self._transforms = node, StaticTransforms(node.config)
        self._newest: Pose | None = None
        self.is_replay = self._trajectory is not None  # and so nothing is flying
        if not self._trajectory and name != "none":
            topics = [name] if name else ["odom", "pose"]
            MatchingSubscription(node, topics, [*POSE_TYPES], self._receive, depth=100)

    def _receive(self, message: Any) -> None:
        if pose := pose_of(message):
            self.odometry.add(pose)
            self._newest = pose

    def listen_to_tf(self) -> None:
        with suppress(ModuleNotFoundError):  # without tf2_msgs, nobody publishes it either
            MatchingSubscription(
                self._node, ["/tf_static"], [TF], self._receive_tf, 100, latched=True
            )

    def _receive_tf(self, message: Any) -> None:
        for transform in message.transforms:
            self._transforms.add(transform)

    def mount(self, image_frame: str) -> Array | None:
        """body_from_camera by TF, once odometry has named the body."""
        return self._transforms.mount(image_frame, self._newest) if self._newest else None

    def age_s(self, exposed_ns: int) -> float:
        """How long ago that was, by the node's clock or by live odometry, whichever says longer."""
        if self.is_replay:
            return 0.0
        presents = self._node.get_clock().now().nanoseconds, self.odometry.newest_ns
        ages = [(present_ns - exposed_ns) / SECOND for present_ns in presents]
        return max([0.0, *(age for age in ages if age < OTHER_CLOCK_S)])

    def catch_up(self, stamp_ns: int) -> None:
        for pose in self._trajectory.until(stamp_ns) if self._trajectory else ():
            self.odometry.add(pose)
