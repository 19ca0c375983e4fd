"""Real nodes, with a model of the autopilot on loopback."""

import itertools
import json
import math
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import heading
from analog_depth_ros.recordings.decode import pose_of, stamp_of
from analog_depth_ros.recordings.encode import CAMERA_INFO, IMAGE, ODOMETRY, SCAN, Messages
from autopilot_model import ARDUPILOT, UNKNOWN, Autopilot, on_udp, quaternion
from helpers import VIEW, picture

qos = pytest.importorskip("rclpy.qos", reason="needs rclpy")

from analog_depth_ros.ros.messages import make  # noqa: E402

HERE = Path(__file__).parent
TEXT = "std_msgs/msg/String"


def test_poses_and_a_scan_go_round_through_the_nodes_and_mavlink(probe):
    """The scripted network sees a wall 2 m ahead, and the model flies east at it."""
    autopilot = Autopilot(ARDUPILOT, time.time_ns(), lambda s: (1, s / 2, -3, math.pi / 2))
    images, infos = probe.publisher("image", IMAGE), probe.publisher("camera_info", CAMERA_INFO)
    poses, count = probe.listen("odom", ODOMETRY), itertools.count()

    def feed():
        messages = Messages(make, time.time_ns(), "fpv")
        infos.publish(messages.camera_info(Camera.from_fov(VIEW, 90)))
        images.publish(messages.image(np.roll(picture(), next(count) % 9, 1)))

    with on_udp(autopilot) as address:
        probe.start("mavlink_node", mavlink=address)
        probe.start("scan_node")
        probe.start("depth_node", script=HERE / "scripted_node.py", scale="model")
        probe.until(lambda: autopilot.scans)
        assert set(autopilot.scans[0].distances) == {UNKNOWN}
        autopilot.armed = True
        probe.until(lambda: autopilot.texts)
        probe.until(lambda: len(poses) > 30 and autopilot.obstacles(), feed, period_s=0.1)
        ahead_cm = {scan.distances[0] for scan in autopilot.scans} - {UNKNOWN}
        assert max(ahead_cm) <= 170 - 10  # less the flight while the network worked
        assert {scan.distances[36] for scan in autopilot.scans} == {UNKNOWN}
        probe.until(lambda: time.time_ns() - autopilot.scans[-1].at_ns > SECOND)
    assert "avoidance is OFF" in autopilot.texts[-1]
    pose = pose_of(poses[-1])
    east_m = (pose.stamp_ns - autopilot.start_ns) / SECOND / 2
    np.testing.assert_allclose(pose.matrix[:3, 3], (east_m, 1, 3), atol=0.03)
    assert heading(pose.matrix) == pytest.approx(0, abs=1e-5)


def test_an_obstacle_beyond_unknown_space_travels_in_the_intensities(probe):
    autopilot, scans = Autopilot(ARDUPILOT, time.time_ns()), probe.publisher("scan", SCAN)
    ranges, beyond = np.full((2, 72), np.nan)
    ranges[36], beyond[0] = np.inf, 3

    def feed():
        scans.publish(Messages(make, time.time_ns(), "").scan(ranges, -math.pi, (0.2, 8.5), beyond))

    with on_udp(autopilot) as address:
        probe.start("mavlink_node", mavlink=address)
        probe.until(lambda: any(299 <= each.distances[36] <= 300 for each in autopilot.scans), feed)
    assert {each.distances[18] for each in autopilot.scans} == {UNKNOWN}


def test_px4_node_on_a_model_of_px4_msgs(probe):
    probe.start("px4_node", script=HERE / "px4_msgs_model.py")
    best_effort = qos.qos_profile_sensor_data
    estimates = probe.publisher("fmu/out/vehicle_odometry", TEXT, best_effort)
    sent = probe.listen("fmu/in/obstacle_distance", TEXT, best_effort)
    poses, scans, stamps_ns = probe.listen("odom", ODOMETRY), probe.publisher("scan", SCAN), []
    ranges = np.full(72, np.inf)
    ranges[36 + 18] = 3  # on the left

    def feed(first_angle=-math.pi, boot_ns=0, **changes):
        stamps_ns.append(time.time_ns() // 1000 * 1000)
        fields = {"pose_frame": 1, "position": [1, 2, -3], "q": quaternion(0), "reset_counter": 0}
        fields |= changes | {"timestamp_sample": (stamps_ns[-1] - boot_ns) // 1000}
        estimates.publish(make(TEXT, data=json.dumps(fields)))
        scans.publish(Messages(make, stamps_ns[-1], "").scan(ranges, first_angle, (0.2, 4.0)))

    def last():
        return json.loads(sent[-1].data)

    probe.until(lambda: sent and "Ignoring a scan" in probe.log, lambda: feed(0.0, pose_frame=0))
    assert (set(last()["distances"]), poses) == ({UNKNOWN}, [])
    probe.until(lambda: poses and last()["distances"][54] == 300, feed)
    assert (last()["frame"], last()["increment"], last()["distances"][0]) == (12, 5, 401)
    assert stamp_of(poses[-1]) in stamps_ns
    assert tuple(pose_of(poses[-1]).matrix[:3, 3]) == (2, 1, 3)

    reset = {"reset_counter": 1, "position": [1.01, 2, -3], "boot_ns": stamps_ns[0]}
    probe.until(lambda: poses[-1].pose.pose.position.y > 1, lambda: feed(**reset))
    before = [stamp_of(pose) for pose in poses if pose.pose.pose.position.y == 1]
    assert SECOND / 2 < stamp_of(poses[len(before)]) - before[-1] < 90 * SECOND
    probe.until(lambda: set(last()["distances"]) == {UNKNOWN})


@pytest.mark.parametrize(
    ("node", "text"), [("mavlink_node", "mavlink must be"), ("px4_node", "needs px4_msgs")]
)
def test_a_node_says_what_it_lacks(probe, node, text):
    if node == "px4_node" and find_spec("px4_msgs"):
        pytest.skip("px4_msgs is installed")
    assert probe.start(node).wait(90) == 1
    assert text in probe.log
