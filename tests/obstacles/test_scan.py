import cv2
import numpy as np
import pytest

from analog_depth_ros.arrays import Size
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.cleaning import unreliable
from analog_depth_ros.geometry.poses import (
    Pose,
    mount,
    rigid,
    rotation_from_vector,
    upright_from_world,
)
from analog_depth_ros.obstacles.scan import Scan, Scanner, for_mavros
from analog_depth_ros.reasons import Cause
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.scene import Scene, hall
from helpers import level_pose

CAMERA = Camera.from_fov(Size(504, 378), 100)
POLE_MARGIN_M = 0.15 * 4
LIMITS = 0.2, 8.5
LEVEL = mount(0, (0, 0, 0))


def clockwise_of(ranges, turn_rad=0.0):
    return for_mavros(np.roll(ranges, 36), LIMITS, turn_rad)


def ranges_of(depth, camera_mount=LEVEL, body=None, travel_m=(0, 0, 0), sigma=None, **settings):
    """From straight ahead, after one picture and a straight flight since."""
    odometry, body = PoseBuffer(camera_mount), np.eye(4) if body is None else body
    steps = 3 * any(travel_m)
    for step in range(steps + 1):
        odometry.add(
            Pose(step * SECOND // 10, rigid(np.eye(3), np.multiply(travel_m, step / 3)) @ body)
        )
    scanner = Scanner(Config(**settings), odometry)
    assert not scanner.add(depth, CAMERA, 0, sigma)
    scan = scanner.scan_at(steps * SECOND // 10)
    return np.roll(scan.ranges_m, 36) if isinstance(scan, Scan) else scan


def pole_scene(tilt_deg, pitch=0.0, roll=0.0):
    """A 3 cm pole, 2 m away and 20 degrees to the left, in a hall whose walls are out of range."""
    x, y = 2 * np.cos(np.radians(20)), 2 * np.sin(np.radians(20))
    low, high = (
        np.array([(-30, -30, 0), (x, y - 0.012, 0)]),
        np.array([(30, 30, 4), (x + 0.005, y + 0.012, 4)]),
    )
    body = rigid(
        rotation_from_vector(np.array([0, pitch, 0]))
        @ rotation_from_vector(np.array([roll, 0, 0])),
        np.array([0, 0, 1]),
    )
    camera_mount = mount(tilt_deg, (0.1, 0, 0.05))
    _, depth = Scene(low, high, hall().colours, hall().texture).render(CAMERA, body @ camera_mount)
    return depth, camera_mount, body


@pytest.mark.parametrize(
    ("tilt_deg", "pitch", "roll"), [(0, 0, 0), (30, 0, 0), (30, 0.35, 0.2), (0, 0.4, 0)]
)
def test_a_thin_pole_on_the_left_survives_and_is_on_the_left(tilt_deg, pitch, roll):
    depth, *placed = pole_scene(tilt_deg, pitch, roll)
    pole = (depth < 2.4) & (cv2.morphologyEx(depth, cv2.MORPH_CLOSE, np.ones((1, 9))) > 2 * depth)
    assert 2 <= np.median(pole.sum(1)[pole.any(1)]) <= 3.5
    depth[unreliable(depth, np.where(pole, 1.01, 5).astype("f4"), None)] = np.nan
    depth[depth > 10] = np.inf
    ranges = ranges_of(depth, *placed)
    assert list(np.flatnonzero(np.isfinite(ranges))) == [4]  # and the floor is no obstacle
    assert ranges[4] == pytest.approx(2 - POLE_MARGIN_M, abs=0.02)
    assert np.isposinf(ranges[[0, 2, 70]]).all()
    assert np.isnan(ranges[14:59]).all()
    clockwise = clockwise_of(ranges)
    assert clockwise[68] == ranges[4]
    assert int(100 * np.float32(clockwise[0])) == int(100 * LIMITS[1]) + 1
    assert np.isnan(clockwise[36])


def test_single_outliers_are_ignored_and_holes_are_not_clear():
    depth = np.full((378, 504), np.inf, np.float32)
    depth[189, 251] = 1
    depth[:, :150] = np.nan
    ranges = ranges_of(depth)
    assert np.isposinf(ranges[0])
    assert np.isnan(ranges[7])
    assert np.isposinf(ranges[-7])


def test_a_far_wall_seen_through_a_gap_does_not_vouch_for_its_sector():
    depth = np.full((378, 504), np.nan, np.float32)
    depth[:, 250:253] = 8
    assert ranges_of(depth).cause is Cause.SLAB_UNSEEN
    assert ranges_of(depth / 8)[0] == pytest.approx(1 - POLE_MARGIN_M, abs=1e-3)


def test_only_what_is_thin_keeps_the_margin_from_afar_and_not_what_the_edge_cuts_off():
    depth = np.full((378, 504), 6, np.float32)
    depth[:, 240:264] = depth[:, 320:460] = depth[:, :24] = 1
    ranges = ranges_of(depth)
    assert ranges[0] == pytest.approx(1 - POLE_MARGIN_M, abs=0.01)
    assert min(ranges[-9:-3].min(), np.nanmin(ranges[8:12])) > 0.85


def test_a_camera_that_looks_over_the_slab_sees_nothing():
    depth = np.full((378, 504), np.inf, np.float32)
    assert ranges_of(depth, mount(60, (0, 0, 0))).cause is Cause.SLAB_UNSEEN


@pytest.mark.parametrize("depth_m", [0.1, -np.inf])
def test_too_near_is_still_an_obstacle_for_px4(depth_m):
    ranges = ranges_of(np.full((378, 504), depth_m, np.float32))
    assert np.isneginf(ranges[0])
    assert int(100 * clockwise_of(ranges)[0]) == 22


@pytest.mark.parametrize("sector", range(-9, 10))
def test_px4_finds_a_pole_in_any_sector_among_the_even_ones(sector):
    ranges = np.full(72, np.inf)
    ranges[10:-9], ranges[sector] = np.nan, 1.5
    read = clockwise_of(ranges)[::2]
    assert read[-sector // 2] == read[-(sector // 2)] == 1.5
    assert (read == 1.5).sum() == 1 + sector % 2


def test_a_far_or_clear_odd_sector_does_not_vouch_for_an_unseen_even_one():
    ranges = np.full(72, np.nan)
    ranges[[1, 3]] = np.inf, 6
    assert np.isnan(clockwise_of(ranges)[::2]).all()


@pytest.mark.parametrize("scale", [0.85, 1.0, 1.1])
@pytest.mark.parametrize(("wall_m", "travel_m"), [(2.5, 2), (4.5, 4), (6, 1), (10.5, 4)])
def test_a_wall_is_never_further_than_it_is_after_flying_at_it(wall_m, travel_m, scale):
    depth = np.full((378, 504), scale * wall_m if scale * wall_m <= 10 else np.inf, np.float32)
    ranges = ranges_of(depth, travel_m=(travel_m, 0, 0))
    sectors = np.arange(-8, 9)
    truth = (wall_m - travel_m) / np.cos(np.radians(5 * sectors))
    assert (ranges[sectors] < 1.25 * truth)[truth < 8].all()


def test_a_pole_that_the_body_has_moved_behind_is_ahead_and_turns_with_it():
    depth, *placed = pole_scene(0)
    depth[depth > 10] = np.inf
    ranges = ranges_of(depth, *placed, (0.5, 0.68, 0))
    assert ranges[0] == pytest.approx(1.88 - 0.5 - POLE_MARGIN_M, abs=0.07)
    assert clockwise_of(ranges, np.radians(25))[5] == ranges[0]  # now to the right


@pytest.mark.parametrize("wall_m", range(3, 10))
def test_no_wall_falls_between_the_rows_of_a_small_wide_picture(wall_m):
    scanner = Scanner(Config(odometry="none", slab_height=0.3), PoseBuffer(LEVEL))
    scanner.add(np.full((168, 224), wall_m, np.float32), Camera.from_fov(Size(224, 168), 120), 0)
    assert scanner.scan_at(0).ranges_m[36] == pytest.approx(0.85 * wall_m, rel=0.02)


def test_a_beam_that_the_body_has_climbed_to_is_in_the_scan():
    depth = np.full((378, 504), np.inf, np.float32)
    depth[100:130] = 3  # 0.85 to 1.25 m above
    assert np.isposinf(ranges_of(depth)[0])
    assert ranges_of(depth, travel_m=(0, 0, 1))[0] < 3


@pytest.mark.parametrize("up", [*np.eye(3), *-np.eye(3)])
def test_any_axis_of_a_world_can_be_up(up):
    rotation = upright_from_world(up + 0.2)[:3, :3]
    np.testing.assert_allclose(rotation @ up, [0, 0, 1])
    assert np.linalg.det(rotation) == pytest.approx(1)


@pytest.mark.parametrize(("source", "limit_s"), [("odom", 2.0), ("none", 0.5)])
def test_an_old_picture_gives_no_scan_and_sooner_without_odometry(source, limit_s):
    odometry, wall = PoseBuffer(LEVEL), np.full((378, 504), 3, np.float32)
    for tenth in range(22):
        odometry.add(Pose(tenth * SECOND // 10, np.eye(4)))
    scanner = Scanner(Config(odometry=source, max_age=2.0), odometry)
    scanner.add(wall, CAMERA, 0)
    assert isinstance(scanner.scan_at(round((limit_s - 0.01) * SECOND)), Scan)
    assert scanner.scan_at(round((limit_s + 0.01) * SECOND)).cause is Cause.TOO_OLD


@pytest.mark.parametrize(("max_range", "wall_m"), [(1, 0.8), (100, 3), (100, 60)])
def test_a_wall_is_found_whatever_the_range(max_range, wall_m):
    wall = np.full((378, 504), wall_m, np.float32)
    assert ranges_of(wall, max_range=max_range)[0] == pytest.approx(0.85 * wall_m, rel=0.01)


def test_a_picture_that_is_mostly_holes_is_not_clear():
    holes = np.random.default_rng(0).random((378, 504)) < 0.95
    assert ranges_of(np.where(holes, np.nan, np.inf).astype("f4")).cause is Cause.SLAB_UNSEEN


@pytest.mark.parametrize(("sigma", "share"), [(0.02, 0.85), (0.14, 0.794)])
def test_the_margin_follows_the_uncertainty(sigma, share):
    wall = np.full((378, 504), 3, np.float32)
    assert ranges_of(wall, sigma=sigma)[0] == pytest.approx(3 * share, abs=0.01)


@pytest.mark.parametrize("tilt_deg", [0, 20])
@pytest.mark.parametrize("height_m", [0.06, 0.2])
@pytest.mark.parametrize("masked_row", range(296, 304))
def test_on_the_ground_the_floor_is_no_obstacle_but_a_low_box_is(height_m, tilt_deg, masked_row):
    low, high = np.array([(-30, -30, 0), (1.5, 0.5, 0)]), np.array([(30, 30, 4), (2, 1, 0.15)])
    body, camera_mount = level_pose(z=height_m), mount(tilt_deg, (0, 0, 0))
    _, depth = Scene(low, high, hall().colours, hall().texture).render(CAMERA, body @ camera_mount)
    depth[depth > 10], depth[masked_row:310] = np.inf, np.nan
    ranges = ranges_of(depth, camera_mount, body)
    assert np.isposinf(ranges[np.arange(-8, 2)]).all()
    assert ranges[5] == pytest.approx(0.85 * 1.63, abs=0.05)
