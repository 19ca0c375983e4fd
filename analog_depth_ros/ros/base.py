"""What the nodes share: parameters from the settings, messages, and a clean start and stop."""

import array
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from analog_depth_ros.config import Config, near_setting, settings, unknown_setting
from analog_depth_ros.errors import UserError
from analog_depth_ros.interrupts import STOP_SIGNALS

DDS_PROFILE = Path(__file__).with_name("fastdds.xml")
QUEUE = 2  # reliable, since large best-effort messages get lost; short, since old ones are useless


@cache
def message_type(kind: str) -> Any:
    module, _, name = kind.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module), name)


@cache
def _sequences(kind: str) -> set[str]:
    fields = message_type(kind).get_fields_and_field_types()
    return {name for name, form in fields.items() if form.startswith("sequence")}


def make(kind: str, /, **fields: Any) -> Any:
    for name in _sequences(kind) & fields.keys():
        if isinstance(values := fields[name], np.ndarray):
            # rclpy takes an `array.array` as it is, and anything else element by element.
            fields[name] = array.array(values.dtype.char)
            fields[name].frombytes(values.view(np.uint8).data)
    return message_type(kind)(**fields)


class ConfiguredNode(Node):  # type: ignore[misc]
    """Callbacks run on an executor thread and are short. `work` has the main thread."""

    def __init__(self, name: str, *groups: str) -> None:
        super().__init__(name)
        self.stopping = threading.Event()
        given = {name: item.value for name, item in self._parameter_overrides.items()}
        about = ParameterDescriptor(description="Settings as YAML. Parameters win.", read_only=True)
        file = self.declare_parameter("config", "", about).value
        known = Config.__dataclass_fields__
        for unknown in sorted(given.keys() - known.keys() - {"config", "use_sim_time"}):
            # A shared parameter file may hold other nodes' keys, but a near miss is a typing error.
            if near_setting(unknown, closeness=0.8):
                raise UserError(f"Parameters: {unknown_setting(unknown)}")
        # Config takes 20 for 20.0, which a parameter that was declared first would refuse.
        self.config = Config.load(
            file, **{name: given[name] for name in given.keys() & known.keys()}
        )
        for item in settings(*groups):
            value = getattr(self.config, item.name)
            self.declare_parameter(item.name, value, _descriptor(item), ignore_override=True)

    def work(self) -> None:
        self.stopping.wait()

    def warn_once_in_a_while(self, text: str) -> None:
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


class _ToRos(logging.Handler):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.info(record.getMessage())


def run_node(kind: Callable[[], ConfiguredNode]) -> None:
    node: ConfiguredNode | None = None

    def stop(number: int, frame: Any) -> None:
        for each in STOP_SIGNALS:  # the terminal and `ros2 launch` may each send one
            signal.signal(each, signal.SIG_IGN)
        if node is not None:  # in a thread, since the interrupted code may hold the event's lock
            threading.Thread(target=node.stopping.set).start()
        raise KeyboardInterrupt

    # The profile lists its own transports, which would undo Humble's ROS_LOCALHOST_ONLY.
    own = {
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "FASTDDS_BUILTIN_TRANSPORTS",
    }
    if not own & os.environ.keys() and os.environ.get("ROS_LOCALHOST_ONLY") != "1":
        os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(DDS_PROFILE)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    executor, spinner, status = SingleThreadedExecutor(), None, 0
    try:
        for each in STOP_SIGNALS:
            signal.signal(each, stop)
        node = kind()
        logging.getLogger("analog_depth_ros").addHandler(_ToRos(node))
        logging.getLogger("analog_depth_ros").setLevel(logging.INFO)
        executor.add_node(node)
        spinner = threading.Thread(target=_spin, args=(executor, node))
        spinner.start()
        node.work()
        status = int(signal.getsignal(signal.SIGINT) is stop)  # no signal, so a callback failed
    except KeyboardInterrupt:
        pass
    except UserError as error:
        rclpy.logging.get_logger(node.get_name() if node else "analog_depth_ros").fatal(str(error))
        status = 1
    finally:
        if node is not None and spinner is not None:
            node.stopping.set()
            executor.wake()
            spinner.join()
            node.destroy_node()
        rclpy.shutdown()
    sys.exit(status)


def _spin(executor: Any, node: ConfiguredNode) -> None:
    try:
        while not node.stopping.is_set():
            executor.spin_once(timeout_sec=0.5)
    finally:
        node.stopping.set()
