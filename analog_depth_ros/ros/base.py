"""What the nodes share: parameters from the settings."""

import threading
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks

from analog_depth_ros.errors import UserError
from analog_depth_ros.files.settings import load_config, near_setting, unknown_setting
from analog_depth_ros.ros.messages import message_type
from analog_depth_ros.settings import SETTINGS, Group, settings

QUEUE = 2  # reliable, since large best-effort messages get lost; short, since old ones are useless


class ConfiguredNode(Node):  # type: ignore[misc]
    """Callbacks run on an executor thread and are short. `work` has the main thread."""

    def __init__(self, name: str, *groups: Group) -> None:
        super().__init__(name)
        self.stopping = threading.Event()
        given = {name: item.value for name, item in self._parameter_overrides.items()}
        about = ParameterDescriptor(description="Settings as YAML. Parameters win.", read_only=True)
        file = self.declare_parameter("config", "", about).value
        for unknown in sorted(given.keys() - SETTINGS.keys() - {"config", "use_sim_time"}):
            # A shared parameter file may hold other nodes' keys, but a near miss is a typing error.
            if near_setting(unknown, closeness=0.8):
                raise UserError(f"Parameters: {unknown_setting(unknown)}")
        # Config takes 20 for 20.0, which a parameter that was declared first would refuse.
        known = {name: value for name, value in given.items() if name in SETTINGS}
        self.config = load_config(file, **known)
        for item in settings(*groups):
            value = getattr(self.config, item.name)
            self.declare_parameter(item.name, value, _descriptor(item), ignore_override=True)

    def publisher(self, kind: str, topic: str, depth: int = QUEUE) -> Any:
        """Without rclpy's watchers for mismatched QoS, which the executor polls at every message.
        The subscriber reports a mismatch too."""
        no_events = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(message_type(kind), topic, depth, event_callbacks=no_events)

    def work(self) -> None:
        self.stopping.wait()

    def warn_throttled(self, text: str) -> None:
        self.get_logger().warning(text, throttle_duration_sec=5.0)


def _descriptor(item: Any) -> Any:
    about = ParameterDescriptor(description=item.metadata["help"], read_only=True)
    about.additional_constraints = " | ".join(item.metadata["choices"])
    if limits := item.metadata["limits"]:
        low, high = map(type(item.default), limits)
        if isinstance(item.default, int):
            about.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            about.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return about
