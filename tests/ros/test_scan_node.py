import itertools
import math
import time

import numpy as np
import pytest

from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import mount, rigid, rotation_from_vector
from analog_depth_ros.recordings.decode import stamp_of
from analog_depth_ros.recordings.encode import (
    CAMERA_INFO,
    CLOUD,
    GRID,
    IMAGE,
    NUMBER,
    ODOMETRY,
    POSE,
    SCAN,
    Messages,
)
from helpers import VIEW, level_pose

qos = pytest.importorskip("rclpy.qos", reason="needs rclpy")

from analog_depth_ros.ros.messages import make  # noqa: E402

CAMERA = Camera.from_fov(VIEW, 90)
LATCHED = qos.QoSProfile(depth=1, durability=qos.DurabilityPolicy.TRANSIENT_LOCAL)


def test_the_scan_node_levels_its_scan_and_needs_an_attitude(probe):
    probe.start("scan_node", obstacles="true", camera_tilt_deg=30)
    scans, obstacles = probe.listen("scan", SCAN), probe.listen("obstacles", SCAN)
    depth, info = (
        probe.publisher("depth/image", IMAGE),
        probe.publisher("depth/camera_info", CAMERA_INFO),
    )
    odom, stamps = probe.publisher("odom", ODOMETRY), itertools.count(SECOND, SECOND // 20)
    pole = np.full(VIEW[::-1], np.inf, np.float32)
    pole[:, 51:54] = 2  # 30 degrees to the left
    pitched = rigid(rotation_from_vector(np.array([0, math.radians(30), 0])), np.zeros(3))

    def feed(with_attitude):
        messages = Messages(make, next(stamps), "fpv")
        if with_attitude:
            odom.publish(messages.odometry(pitched))
        info.publish(messages.camera_info(CAMERA))
        depth.publish(messages.image(pole))

    probe.until(lambda: "no odometry" in probe.log, lambda: feed(False))
    assert not scans
    probe.until(lambda: scans and obstacles, lambda: feed(True))
    for scan, degrees in (scans[-1], 30), (obstacles[-1], 330):
        ranges = np.array(scan.ranges)
        (sector,) = np.flatnonzero(ranges < scan.range_max)
        assert math.degrees(scan.angle_min + sector * scan.angle_increment) == pytest.approx(
            degrees, abs=0.01
        )
        assert ranges[sector] == pytest.approx(2 / math.cos(math.radians(30)) - 0.6, abs=0.02)


def test_the_scan_comes_steadily_from_the_map_and_ends_with_the_camera(probe):
    probe.start("scan_node")
    scans, grids = probe.listen("scan", SCAN), probe.listen("map/grid", GRID)
    clouds, odom = probe.listen("map/points", CLOUD), probe.publisher("odom", ODOMETRY)
    topics = {"depth/scale_sigma": NUMBER, "depth/camera_info": CAMERA_INFO, "depth/image": IMAGE}
    publishers, exposures = [probe.publisher(*each) for each in topics.items()], [0]

    def feed(with_depth=True):
        messages = Messages(make, now_ns := time.time_ns(), "odom")
        odom.publish(messages.odometry(level_pose(x=10, yaw=math.pi / 2)))
        if with_depth and now_ns - exposures[-1] > 0.4 * SECOND:
            exposures.append(now_ns)
            wall = messages.image(np.full(VIEW[::-1], 3.1, np.float32))
            sent = make(NUMBER, data=0.15), messages.camera_info(CAMERA), wall
            for publisher, message in zip(publishers, sent, strict=True):
                publisher.publish(message)

    def ready():
        return len(scans) > 12 and scans[-1].ranges[36] == pytest.approx(0.78 * 3.1, abs=0.03)

    probe.until(lambda: ready() and clouds and grids and 0 in grids[-1].data, feed)
    assert np.median(np.diff([*map(stamp_of, scans)])) < 0.15 * SECOND
    grid, points = grids[-1], np.frombuffer(clouds[-1].data, "f4").reshape(-1, 3)
    assert (scans[-1].header.frame_id, grid.header.frame_id) == ("base_link_level", "odom")
    assert stamp_of(grid) in exposures
    np.testing.assert_allclose(points[:, 1], 3.1, atol=0.01)
    origin, cells = grid.info.origin.position, np.reshape(grid.data, (grid.info.height, -1))
    rows = ((np.array([-1, 2, 3.1, 4]) - origin.y) / grid.info.resolution).astype(int)
    assert cells[rows, int((10 - origin.x) / grid.info.resolution)].tolist() == [-1, 0, 100, -1]
    probe.until(lambda: np.isnan(scans[-1].ranges).all(), lambda: feed(False))
    probe.until(lambda: 0 not in grids[-1].data, lambda: feed(False))


def test_a_trajectory_whose_y_points_down_levels_the_scan(probe, tmp_path):
    (file := tmp_path / "poses.txt").write_text("1 0 -1 0 0 0 0 1\n1.4 0 -1 0 0 0 0 1\n")
    probe.start("scan_node", odometry=file)
    scans, messages = probe.listen("scan", SCAN), Messages(make, round(1.2 * SECOND), "fpv")
    info, depth = (
        probe.publisher("depth/camera_info", CAMERA_INFO),
        probe.publisher("depth/image", IMAGE),
    )

    def feed():
        info.publish(messages.camera_info(CAMERA))
        depth.publish(messages.image(np.full(VIEW[::-1], 2, np.float32)))

    probe.until(lambda: scans, feed)
    np.testing.assert_allclose(scans[0].ranges[35:38], 0.85 * 2, rtol=0.01)


def test_depth_of_another_size_than_its_camera_gives_no_scan(probe):
    probe.start("scan_node", odometry="none")
    scans, messages = probe.listen("scan", SCAN), Messages(make, SECOND, "fpv")
    info = probe.publisher("depth/camera_info", CAMERA_INFO, LATCHED)
    info.publish(messages.camera_info(CAMERA))
    depth, wall = probe.publisher("depth/image", IMAGE), np.full(VIEW[::-1], 2, np.float32)
    probe.until(lambda: scans, lambda: depth.publish(messages.image(wall)))
    warnings, other = probe.log.count("no depth/camera_info"), Messages(make, 2 * SECOND, "fpv")
    probe.until(
        lambda: probe.log.count("no depth/camera_info") > warnings,
        lambda: depth.publish(other.image(wall.T.copy())),
    )
    assert {*map(stamp_of, scans)} == {SECOND}


def test_the_scan_node_uses_the_mount_that_the_depth_node_has_measured(probe):
    probe.start("scan_node", odometry="none")
    scans, messages = probe.listen("scan", SCAN), Messages(make, SECOND, "fpv")
    topics = {"camera/mount": POSE, "depth/camera_info": CAMERA_INFO, "depth/image": IMAGE}
    publishers = [probe.publisher(*each) for each in topics.items()]
    wall = messages.image(np.full(VIEW[::-1], 2, np.float32))
    sent = messages.pose(mount(0, (1, 0, 0))), messages.camera_info(CAMERA), wall

    def feed():
        for publisher, message in zip(publishers, sent, strict=True):
            publisher.publish(message)

    probe.until(lambda: scans and scans[-1].ranges[36] == pytest.approx(0.85 * 3, rel=0.01), feed)
