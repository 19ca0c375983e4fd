"""What the map remembers and forgets, as the scan and the planners' topics show it."""

import numpy as np
import pytest

from analog_depth_ros.arrays import Size
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import Pose, inverse, mount, transform
from analog_depth_ros.obstacles.local_map import MAX_POINTS
from analog_depth_ros.obstacles.scan import Scanner
from analog_depth_ros.reasons import Cause
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.flight import weave
from analog_depth_ros.sim.scene import Scene, hall
from helpers import START_NS, VIEW, fly, level_pose, oracle_pipeline

CAMERA = Camera.from_fov(Size(126, 94), 100)
LEVEL = mount(0, (0, 0, 0))
AHEAD, LEFT, BEHIND, RIGHT = 36, 54, 0, 18
OPEN = np.full((94, 126), np.inf, np.float32)
POLE = np.where(abs(np.arange(126) - 62.5) < 1, 2, OPEN).astype(np.float32)


class Drone:
    def __init__(self):
        self.odometry, self.now_ns = PoseBuffer(LEVEL), START_NS
        self.scanner = Scanner(Config(), self.odometry)

    def fly(self, seconds, depth=None, **place):
        """Poses at 10 Hz, each with that picture. `place` has constants, or functions of time."""
        for tenth in range(1, round(10 * seconds) + 1):
            self.now_ns += SECOND // 10
            pose = level_pose(**{k: v(tenth / 10) if callable(v) else v for k, v in place.items()})
            self.odometry.add(Pose(self.now_ns, pose))
            if depth is not None:
                self.scanner.add(depth(pose) if callable(depth) else depth, CAMERA, self.now_ns)
        return self

    @property
    def scan(self):
        scan = self.scanner.scan_at(self.now_ns)
        return getattr(scan, "ranges_m", scan)


def turned_away():
    return Drone().fly(0.1, POLE).fly(0.3, yaw=lambda t: np.pi * t / 0.3).fly(0.1, OPEN, yaw=np.pi)


def test_what_left_the_picture_stays_and_then_widens_and_fades():
    drone = turned_away()
    fresh = drone.scan
    assert fresh[BEHIND] == pytest.approx(2 - 0.6, abs=0.02)
    assert np.isposinf(fresh[AHEAD])
    assert 7 < fresh[BEHIND + 4] < 8.5, "free as far as the camera was sure"
    assert np.isnan(fresh[[LEFT, RIGHT]]).all()
    older = drone.fly(30, OPEN, yaw=np.pi).scan
    assert older[BEHIND] == pytest.approx(2 - np.hypot(0.6, 0.01 * 30), abs=0.03)
    assert (older < 2).sum() > 2 * (fresh < 2).sum()
    assert np.isnan(older[BEHIND + 7]), "free space fades first"
    assert np.isnan(drone.fly(32, OPEN, yaw=np.pi).scan[BEHIND])


def test_backing_towards_a_pole_seen_earlier_shortens_its_range():
    scan = turned_away().fly(1, OPEN, yaw=np.pi, x=lambda t: t).scan
    assert 0.25 < scan[BEHIND] <= 0.4


def test_a_pole_beyond_unknown_space_is_no_range_but_is_still_reported():
    drone = turned_away().fly(1, OPEN, yaw=np.pi, x=lambda t: -2 * t).fly(30, OPEN, yaw=np.pi, x=-2)
    drone.fly(1, OPEN, yaw=np.pi, x=-2, z=lambda t: 1.2 + 0.3 * t)
    scan = drone.scanner.scan_at(drone.now_ns)
    assert np.isnan(scan.ranges_m[BEHIND])
    assert 3 < scan.beyond_m[BEHIND] < 3.4
    assert np.isnan(scan.beyond_m[[AHEAD, LEFT]]).all()


def test_remembered_free_space_ends_before_a_wall_that_was_judged_to_be_out_of_range():
    drone = Drone().fly(0.1, OPEN).fly(0.3, yaw=lambda t: np.pi * t / 0.3)  # it is 8.8 m away
    assert 2 < drone.fly(3, OPEN, yaw=np.pi, x=lambda t: 2 * t).scan[BEHIND] < 2.8


def test_a_flicker_does_not_erase_a_pole_but_seeing_through_it_does():
    drone = Drone()
    for _ in range(5):
        assert drone.fly(0.1, POLE).fly(0.3, OPEN).scan[AHEAD] < 1.75
    assert drone.fly(0.3, np.full_like(OPEN, np.nan)).scan[AHEAD] < 1.75
    assert np.isposinf(drone.fly(0.3, OPEN).scan[AHEAD])


def test_a_pole_that_recedes_in_the_network_as_it_nears_stays_where_it_was_seen():
    def seen(pose):
        return POLE / 2 * (3 - 0.6 * pose[0, 3])

    drone = Drone().fly(4, seen, x=lambda t: 0.5 * t)
    assert drone.scan[AHEAD] == pytest.approx(1 - 0.6, abs=0.06)
    assert np.isposinf(drone.fly(0.7, OPEN, x=2).scan[AHEAD]), "until it is gone"


def test_a_pole_judged_too_near_is_not_cleared_by_a_look_past_it_from_the_side():
    left = {"yaw": np.pi / 2}
    drone = Drone().fly(0.1, POLE).fly(0.5, yaw=lambda t: np.pi * t)
    drone.fly(2, x=lambda t: 0.5 * t, y=lambda t: -0.5 * t, **left)
    assert drone.fly(1, OPEN, x=1, y=-1, **left).scan[AHEAD - 9] < 1.4  # in view up to x = 2.2
    drone.fly(3, OPEN, x=lambda t: 1 + 0.5 * t, y=-1, **left)
    assert np.isposinf(drone.scan[AHEAD - 8 : AHEAD + 8]).all()


def test_a_wall_is_remembered_at_its_mean_and_a_near_reading_counts_only_while_it_is_newest():
    drone = Drone().fly(1, np.full_like(OPEN, 2)).fly(0.1, np.full_like(OPEN, 1.7))
    assert drone.scan[AHEAD] == pytest.approx(0.85 * 1.7, abs=0.02)
    drone.fly(0.3, yaw=lambda t: np.pi * t / 0.3).fly(0.1, OPEN, yaw=np.pi)
    assert drone.scan[BEHIND] == pytest.approx(0.85 * 1.94, abs=0.03)


def striped(depth_m, odd_m):
    return np.where(np.arange(94)[:, None] % 2, odd_m, np.full_like(OPEN, depth_m))


@pytest.mark.parametrize(
    ("before_m", "last"), [(4.4, striped(3, 3)), (3, striped(3, 2.2))], ids=["new", "outliers"]
)
def test_the_last_look_at_a_wall_is_never_remembered_too_far(before_m, last):
    drone = Drone().fly(1, striped(before_m, before_m)).fly(0.1, last)
    drone.fly(0.3, yaw=lambda t: np.pi * t / 0.3).fly(0.1, OPEN, yaw=np.pi)
    assert 2.5 < drone.scan[BEHIND] < 3


def test_averaging_does_not_erase_a_pole_that_flickers_before_a_wall():
    drone = Drone().fly(1, np.minimum(1.5 * POLE, 4.4)).fly(0.4, np.full_like(OPEN, 4.4))
    assert drone.scan[AHEAD] < 2.45


def test_a_pole_that_is_passed_closely_keeps_its_own_direction():
    drone = Drone().fly(0.1, 2 * POLE).fly(0.5, yaw=lambda t: 2 * np.pi * t)
    drone.fly(4, OPEN, x=lambda t: t, y=lambda t: 0.15 * t, yaw=np.pi)
    assert drone.scan[LEFT] < 0.7


@pytest.mark.parametrize("what", ["a wire", "a slope"])
def test_a_long_look_does_not_move_things_outward(what):
    depth = np.full_like(OPEN, 2.8)
    depth[44:46] = 2
    if what == "a slope":
        depth[:] = 2 * 0.985 ** np.abs(np.arange(94)[:, None] - 46.5)
    once, long = (
        Drone().fly(seconds, depth).fly(0.3, yaw=lambda t: np.pi * t / 0.3) for seconds in (0.1, 3)
    )
    ranges = [each.fly(0.1, OPEN, yaw=np.pi).scan[BEHIND] for each in (once, long)]
    assert ranges[1] == pytest.approx(ranges[0], abs=0.02)


def test_one_bad_pass_of_a_slow_network_does_not_erase_a_pole_and_scans_go_on_between():
    drone = Drone().fly(0.1, POLE).fly(1.4).fly(0.1, POLE).fly(1.4).fly(0.1, OPEN)
    assert drone.fly(1.4).scan[AHEAD] < 1.75
    assert np.isposinf(drone.scan[AHEAD + 5])


def test_free_space_expires_within_a_second_of_a_dead_camera_also_after_an_earlier_loss():
    drone = Drone().fly(0.5, POLE)
    for _ in range(3):
        assert np.isposinf(drone.fly(0.6).scan[AHEAD + 5])
        assert drone.fly(0.2).scan.cause is Cause.NO_DEPTH
        assert set(np.unique(drone.scanner.map_at(drone.now_ns).grid)) == {-1, 100}
        drone.fly(1).fly(0.2, POLE)


@pytest.mark.parametrize(
    "depth",
    [OPEN * np.nan, np.where(np.arange(126) < 15, OPEN, np.nan), striped(1.5, np.nan)],
    ids=["nothing", "a sliver", "every second line"],
)
def test_pictures_without_a_horizon_do_not_keep_free_space_alive(depth):
    drone = Drone().fly(0.5, OPEN).fly(0.9, depth)
    assert drone.scan.cause is Cause.SLAB_UNSEEN


def test_the_scan_ends_when_odometry_stops():
    drone = Drone().fly(0.5, OPEN)
    assert drone.scanner.scan_at(drone.now_ns + SECOND // 2).cause is Cause.POSES_STOPPED


@pytest.mark.parametrize(("gap_s", "jump_m"), [(0.6, 0.0), (0.0, 1.0)])
def test_after_a_reset_of_odometry_the_map_starts_again(gap_s, jump_m):
    drone = turned_away()
    drone.now_ns += round(gap_s * SECOND)
    assert drone.fly(0.1, yaw=np.pi, y=jump_m).scan.cause is Cause.MAP_RESTARTED
    scan = drone.fly(0.1, OPEN, yaw=np.pi, y=jump_m).scan
    assert np.isposinf(scan[AHEAD])
    assert np.isnan(scan[np.arange(-20, 20)]).all()


def test_a_lane_far_from_the_origin_has_both_walls_all_along_and_is_free_between():
    east_m = 5e6  # as in UTM
    low, high = np.array([(-40, -1.05, 0)]), np.array([(40, 1.05, 3)])
    scene = Scene(low, high, hall().colours[:1], hall().texture)
    depth = scene.render(CAMERA, level_pose() @ LEVEL)[1]
    depth[depth > 10] = np.inf
    drone = Drone().fly(3, depth, x=lambda t: east_m + 2 * t)
    assert drone.scan[[LEFT, RIGHT]] == pytest.approx(0.85, abs=0.12)
    assert min(drone.scan[[AHEAD, BEHIND]]) > 3
    assert not np.isnan(drone.scan).any()
    view = drone.scanner.map_at(drone.now_ns)

    def cells(y):
        places = np.array([(east_m + x, y, 1.2) for x in np.arange(2, 7.1, 0.2)])
        index = (transform(inverse(view.world_from_grid), places) / view.cell_m).astype(int)
        return set(view.grid[index[:, 1], index[:, 0]])

    assert [cells(y) for y in (-2, -1.05, 0.1, 1.05)] == [{-1}, {100}, {0}, {100}]
    assert abs(view.points[:, 1]).max() == pytest.approx(1.05, abs=0.05)


def test_the_doubt_about_a_side_wall_does_not_reach_into_the_way_ahead():
    post = np.where(np.arange(126) < 4, 1, OPEN).astype(np.float32)  # 1.15 m to the left
    drone = Drone().fly(0.1, post).fly(1, x=lambda t: t).fly(0.1, OPEN, x=1)
    assert drone.scan[LEFT + 1] < 1.05
    assert drone.scan[LEFT - 3] > 1.1


def test_a_full_map_keeps_what_is_at_flight_height():
    """Each wall hides the one before it, which therefore stays. A gap keeps the two apart."""
    drone = turned_away()
    for yaw in np.pi + np.array([1.2, 0, -1.2, 0]):
        for depth_m in 9 * 0.75 ** np.arange(6):
            drone.fly(0.1, OPEN * np.nan, yaw=yaw).fly(0.1, np.full_like(OPEN, depth_m), yaw=yaw)
    points = drone.scanner.map_at(drone.now_ns).points
    assert 0.9 * MAX_POINTS < len(points) < MAX_POINTS + 63 * 47
    assert abs(points[points[:, 0] < -8, 2] - 1.2).max() < 1, "far, but level with the body"
    assert drone.scan[BEHIND] < 1.7


def test_a_person_who_steps_in_is_in_the_scan_after_one_pass_and_stays_through_snow():
    passes, frames, random = iter(range(99)), iter(range(99)), np.random.default_rng(0)

    person = np.s_[20:, VIEW.width // 2 - 25 : VIEW.width // 2 + 25]

    def with_person(depth_m):
        depth_m = depth_m.copy()
        if next(passes) >= 25:
            depth_m[person] = 1
        return depth_m

    def link(image):
        image, index = image.copy(), next(frames)
        if index == 25:
            image[person] = image[::-1, ::-1][person] // 2
        return random.integers(0, 256, image.shape, "u1") if index > 25 else image

    flown = [result for result, _ in fly(oracle_pipeline(flaws=with_person), weave, link=link)]
    assert flown[24].scan[AHEAD] > 2
    assert 0.6 < flown[25].scan[AHEAD] < 1
    assert flown[28].state == "rejected"
    assert flown[28].scan[AHEAD] < 1
    assert flown[35].scan is None
