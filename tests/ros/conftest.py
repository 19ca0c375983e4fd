"""Real nodes in other processes, and a probe that talks to them over DDS on loopback."""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict

import pytest

os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 70)
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)


class Probe:
    def __init__(self, rclpy, folder):
        self.rclpy, self.folder = rclpy, folder
        self.namespace = f"/test_{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("probe", namespace=self.namespace)
        (folder / "log").touch()
        self.received, self.processes = defaultdict(list), []

    def start(self, name, *remaps, script=None, **parameters):
        program = [script] if script else ["-m", f"analog_depth_ros.ros.{name}"]
        words = [sys.executable, *program, "--ros-args", "-r", f"__ns:={self.namespace}"]
        words += [word for remap in remaps for word in ("-r", remap)]
        words += [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
        with (self.folder / "log").open("a") as log:
            self.processes.append(subprocess.Popen(words, stdout=log, stderr=log))
        return self.processes[-1]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def listen(self, topic, kind, qos=50):
        from analog_depth_ros.ros.messages import message_type

        self.node.create_subscription(message_type(kind), topic, self.received[topic].append, qos)
        return self.received[topic]

    def publisher(self, topic, kind, qos=10):
        from analog_depth_ros.ros.messages import message_type

        return self.node.create_publisher(message_type(kind), topic, qos)

    def spin(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.rclpy.spin_once(self.node, timeout_sec=left)

    def until(self, condition, action=lambda: None, period_s=0.05):
        end = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < end, self.log
            action()
            self.spin(period_s)

    def health(self):
        """The depth node's latest diagnostics."""
        if "/diagnostics" not in self.received:
            self.listen("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        statuses = (report.status[0] for report in self.received["/diagnostics"])
        own = [status for status in statuses if status.name.startswith(self.namespace[1:])]
        return defaultdict(str, {item.key: item.value for item in own[-1].values} if own else {})


@pytest.fixture
def probe(tmp_path):
    rclpy = pytest.importorskip("rclpy", reason="needs rclpy")
    rclpy.init()
    probe = Probe(rclpy, tmp_path)
    yield probe
    running = [process for process in probe.processes if process.poll() is None]
    try:
        for process in running:
            process.send_signal(signal.SIGINT)
        assert [process.wait(20) for process in running] == [0] * len(running), probe.log
        assert "Traceback" not in probe.log
    finally:
        for process in running:
            process.kill()
        probe.node.destroy_node()
        rclpy.shutdown()
