"""A node as a process: its transport, its executor, and a clean start and stop."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from analog_depth_ros.errors import UserError
from analog_depth_ros.interrupts import STOP_SIGNALS
from analog_depth_ros.ros.base import ConfiguredNode

DDS_PROFILE = Path(__file__).with_name("fastdds.xml")


class _ToRos(logging.Handler):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:  # rclpy allows one severity for each line of code
            self._logger.warning(record.getMessage())
        else:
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
