"""The MAVLink session against a model of each autopilot, in simulated time."""

import logging
import math
from collections import deque

import numpy as np
import pytest
from pymavlink import mavutil
from pymavlink.dialects.v20 import common as mavlink
from scipy.spatial.transform import Rotation

from analog_depth_ros.autopilot.clock import BootClock
from analog_depth_ros.autopilot.conversions import (
    attitude_from_angles,
    attitude_from_quaternion,
    enu_from_body,
)
from analog_depth_ros.autopilot.relay import Offer, Relay
from analog_depth_ros.autopilot.session import Session
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import heading
from analog_depth_ros.reasons import Cause
from analog_depth_ros.settings import Config
from autopilot_model import ARDUPILOT, PX4, SYSTEM, UNKNOWN, Autopilot, Outbox, quaternion

START_NS, STEP_NS = 1_700_000_000 * SECOND, SECOND // 100
LIMITS = float(np.float32(0.2)), 8.5
either = pytest.mark.parametrize("kind", [PX4, ARDUPILOT], ids=["PX4", "ArduPilot"])


def scan(obstacles):
    """From metres by degrees to the left. The camera sees 45 degrees to each side."""
    ranges = np.full(72, np.nan)
    ranges[27:46] = np.inf
    for degrees, metres in obstacles.items():
        ranges[36 + degrees // 5] = metres
    return ranges


class Bench:
    """A session and a model, on a wire that takes 20 ms each way."""

    def __init__(self, kind, **options):
        self.autopilot, self.now_ns = Autopilot(kind, START_NS, **options), START_NS
        self.outbox, self.poses, self.relay = Outbox(), [], Relay(Config())
        self.session = Session(self.outbox, self.relay, self.poses.append)
        self.up, self.down, self.cut = deque([b""] * 2), deque([b""] * 2), False

    def run(self, seconds, ranges=None, age_s=0.0, limits=LIMITS):
        """With `ranges`, a scan comes every 0.1 s, starting now."""
        for step in range(round(seconds * 100)):
            if ranges is not None and step % 10 == 0:
                stamp_ns = self.now_ns - round(age_s * SECOND)
                self.relay.offer(Offer(stamp_ns, ranges, limits, self.now_ns))
            self.autopilot.receive(self.up.popleft(), self.now_ns)
            self.session.receive(self.down.popleft(), self.now_ns)
            self.session.send(self.now_ns)
            self.down.append(self.autopilot.send(self.now_ns) * (not self.cut))
            self.up.append(b"".join(self.outbox))
            self.outbox.clear()
            self.now_ns += STEP_NS
        return self

    def arm(self):
        self.autopilot.armed = True
        self.autopilot.due_ns.clear()


@pytest.fixture
def logged(caplog, monkeypatch):
    """A command that ran earlier leaves a handler on a stream that is closed."""
    monkeypatch.setattr(logging.getLogger("analog_depth_ros"), "handlers", [])
    caplog.set_level(logging.INFO, "analog_depth_ros")
    return caplog


pytestmark = pytest.mark.usefixtures("logged")


def test_facing_east_with_the_nose_up_and_the_right_side_down():
    angles = 0.2, 0.3, math.pi / 2
    pose = enu_from_body((1, 2, -3), attitude_from_angles(*angles))
    np.testing.assert_allclose(pose[:3, 3], (2, 1, 3))
    np.testing.assert_allclose(pose[:3, 0], (math.cos(0.3), 0, math.sin(0.3)), atol=1e-9)
    assert pose[2, 1] == pytest.approx(math.sin(0.2) * math.cos(0.3))  # the left side is up
    wxyz = np.roll(Rotation.from_euler("xyz", angles).as_quat(), 1)
    np.testing.assert_allclose(
        attitude_from_quaternion(wxyz), attitude_from_angles(*angles), 0, 1e-9
    )


@pytest.mark.parametrize(("x", "w"), [(math.nan, 1), (0, math.nan), (0, 0)])
def test_an_estimate_that_is_not_ready_is_no_pose(x, w):
    assert enu_from_body((x, 0, 0), attitude_from_quaternion((w, 0, 0, 0))) is None


def assert_on_time(poses):
    """For a flight north at 2 m/s that turns right at 0.5 rad/s."""
    assert len(poses) == 20
    for pose in poses:
        time_s = (pose.stamp_ns - START_NS) / SECOND
        np.testing.assert_allclose(pose.matrix[:3, 3], (0, 2 * time_s, 1), atol=0.003)
        assert math.sin(heading(pose.matrix) - math.pi / 2 + time_s / 2) == pytest.approx(
            0, abs=1e-3
        )


@either
def test_poses_are_requested_and_stamped_when_they_held_also_after_a_reboot(kind):
    bench = Bench(kind, path=lambda time_s: (2 * time_s, 0, -1, time_s / 2)).run(1.5)
    if kind == ARDUPILOT:  # so that positions fall between attitudes
        bench.autopilot.periods_ns[31] = 3 * STEP_NS
    assert_on_time(bench.run(0.5).poses[-20:])
    bench.autopilot.reboot(bench.now_ns)
    bench.run(0.1).poses.clear()
    assert_on_time(bench.run(3.5).poses[-20:])


def test_the_clock_takes_its_own_fastest_round_trip():
    clock = BootClock()
    for asked_ms, there_ms, back_ms in ((5000, 1, 80), (5100, 2, 2), (5200, 60, 1)):
        clock.asked(asked_ms * 10**6)
        times_ms = asked_ms, asked_ms + there_ms - 4000, asked_ms + there_ms + back_ms
        clock.answered(*(ms * 10**6 for ms in times_ms))
    clock.answered(5300 * 10**6, 17, 5300 * 10**6)  # to someone else's request
    assert clock.stamp_ns(2 * SECOND, 7 * SECOND) == 6 * SECOND


def test_it_answers_time_requests_as_a_part_of_the_vehicle():
    bench = Bench(PX4).run(0.1)
    bench.autopilot.mav.timesync_send(0, 1234)
    heard = bench.run(1.1).autopilot.heard
    (answer,) = (message for message in heard["TIMESYNC"] if message.tc1)
    assert (answer.ts1, answer.tc1) == (1234, START_NS + 12 * STEP_NS)
    beat = heard["HEARTBEAT"][-1]
    assert (beat.get_srcSystem(), beat.get_srcComponent(), beat.type) == (SYSTEM, 196, 18)


def test_noise_and_other_senders_are_ignored():
    bench = Bench(PX4)
    station = mavlink.MAVLink(bench.autopilot.outbox, 255, 190)
    station.heartbeat_send(6, 8, 0, 0, 4)
    bench.run(0.5)
    for sender in ((SYSTEM, 197), (SYSTEM + 1, 1)):
        other = mavlink.MAVLink(bench.autopilot.outbox, *sender)
        other.heartbeat_send(2, ARDUPILOT, 128, 0, 4)
        other.odometry_send(5, 1, 1, 9, 9, 9, quaternion(0), *[0] * 6, [0] * 21, [0] * 21)
    bench.autopilot.outbox.append(np.random.default_rng(0).bytes(3000))
    bench.run(1)
    assert {tuple(pose.matrix[:3, 3]) for pose in bench.poses} == {(2, 1, 3)}
    assert bench.now_ns - bench.poses[-1].stamp_ns < SECOND / 10
    assert not bench.autopilot.texts


def test_a_reset_without_a_jump_breaks_the_run_of_poses_and_ends_older_scans():
    bench, buffer = Bench(PX4).run(1), PoseBuffer(np.eye(4))
    before_ns, bench.autopilot.reset_counter = bench.poses[-1].stamp_ns, 0
    bench.run(0.8).run(0.1, scan({0: 3}), age_s=1)
    for pose in bench.poses:
        buffer.add(pose)
    assert buffer.missing(before_ns).cause is Cause.ODOMETRY_GAP
    assert not bench.autopilot.obstacles()
    assert bench.run(0.1, scan({0: 3})).autopilot.obstacles() == {0: 3}


@either
@pytest.mark.parametrize("limits", [LIMITS, (0.29, 4.35), (0.01, 8500.0)])
def test_too_near_in_an_odd_sector_passes_the_filters_and_clear_is_clear(kind, limits):
    autopilot = Bench(kind).run(0.5).run(0.1, scan({15: -np.inf, -30: 3}), limits=limits).autopilot
    near = dict.fromkeys((340, 350) if kind == PX4 else (340, 345, 350), limits[0] + 0.02)
    assert autopilot.obstacles() == pytest.approx({30: 3, **near}, abs=1e-3)
    last = autopilot.scans[-1]
    assert last.distances[0] == last.max_distance + 1 < last.distances[36] == UNKNOWN


@either
def test_a_scan_is_shortened_and_turned_while_it_is_repeated(kind):
    def path(time_s):
        return 0, 2 * time_s, -1, math.pi / 2 + math.radians(100) * max(0, time_s - 1)

    bench = Bench(kind, path=path, version=(1, 16)).run(1).run(0.1, scan({0: 4}), age_s=0.2)
    last = bench.run(0.35).autopilot.scans[-1]
    flown_s = (last.time_usec * 1000 - START_NS) / SECOND - 1
    assert flown_s > 0.3
    obstacles = bench.autopilot.obstacles()
    assert obstacles[360 - 5 * round(20 * flown_s)] == pytest.approx(3.6 - 2 * flown_s, abs=0.02)
    assert len(obstacles) <= 3


def test_what_was_clear_is_only_free_as_far_as_the_camera_saw():
    bench = Bench(PX4, path=lambda time_s: (3 * time_s, 0, -1, 0)).run(1.5)
    obstacles = bench.run(0.1, scan({}), age_s=1).autopilot.obstacles()
    assert obstacles[0] == pytest.approx(10 - 3.15, abs=0.16)


def test_a_step_sideways_brings_a_pole_ahead_but_vouches_for_nothing_unseen():
    bench = Bench(PX4, path=lambda time_s: (0, 2 * time_s, -1, 0)).run(1)
    obstacles = bench.run(0.1, scan({-30: 2, 45: 5}), age_s=0.47).autopilot.obstacles()
    assert obstacles[0] == pytest.approx(3**0.5, abs=0.03)
    assert set(bench.autopilot.scans[-1].distances[10:63]) == {UNKNOWN}


@either
def test_on_the_ground_a_scan_expires_into_a_steady_all_unknown(kind):
    bench = Bench(kind).run(1).run(0.1, scan({0: 3})).run(0.35)
    assert bench.autopilot.obstacles() == {0: 3}
    for _ in range(2):  # the same scan again is no newer
        bench.relay.offer(Offer(START_NS + SECOND, scan({0: 3}), LIMITS, bench.now_ns))
        scans = bench.run(0.1).autopilot.scans
    assert set(scans[0].distances) == set(scans[-1].distances) == {UNKNOWN}
    assert np.diff([message.at_ns for message in scans] + [bench.now_ns]).max() < SECOND / 10
    assert not bench.autopilot.texts


def test_ardupilot_flying_blind_still_gets_the_obstacles_that_were_seen():
    bench = Bench(ARDUPILOT, path=lambda time_s: (0.2 * time_s, 0, -1, 0))
    bench.arm()
    bench.run(1).run(4, scan({0: 3})).run(5, np.full(72, np.nan))
    assert bench.autopilot.obstacles() == {0: pytest.approx(2, abs=0.05)}
    assert len(set(bench.autopilot.scans[-1].distances) - {UNKNOWN}) == 1  # nothing is clear
    assert any("avoidance is OFF" in str(text) for text in bench.autopilot.texts[-1:])
    count = len(bench.run(5.2).autopilot.scans)
    assert len(bench.run(1).autopilot.scans) == count


def test_ardupilot_that_backs_away_blind_is_not_followed_by_the_wall():
    bench = Bench(ARDUPILOT, path=lambda time_s: (-0.5 * time_s, 0, -1, 0))
    bench.arm()
    bench.run(1).run(4, scan({0: 0.45})).run(4, np.full(72, np.nan))
    assert bench.autopilot.obstacles() == {0: pytest.approx(2.5, abs=0.06)}


@either
def test_only_ardupilot_gets_an_obstacle_beyond_unknown_space(kind):
    bench, beyond = Bench(kind).run(1), np.where(np.arange(72) == 0, 3, np.nan)
    bench.relay.offer(Offer(bench.now_ns, scan({}), LIMITS, bench.now_ns, beyond))
    behind_cm = bench.run(0.2).autopilot.scans[-1].distances[36]
    assert behind_cm == (UNKNOWN if kind == PX4 else pytest.approx(300, abs=1))


@either
def test_in_the_air_the_pilot_is_told_first_and_ardupilot_gets_no_empty_scan(kind):
    bench = Bench(kind).run(1, scan({0: 3}))
    bench.arm()
    autopilot = bench.run(0.5, scan({0: 3})).run(1.5).autopilot
    (told,) = autopilot.heard["STATUSTEXT"]
    assert told.text == "No obstacle scan" + ": avoidance is OFF" * (kind == ARDUPILOT)
    later = [message for message in autopilot.scans if message.at_ns >= told.at_ns]
    assert len(later) >= 20 if kind == PX4 else not later
    assert all(set(message.distances) == {UNKNOWN} for message in later)
    last = autopilot.scans[-len(later) - 1]
    assert last.distances[0] == 300
    assert told.at_ns - last.at_ns < SECOND / 10


def test_a_flickering_scan_is_no_flood_and_its_return_and_the_end_are_told():
    bench = Bench(ARDUPILOT)
    bench.arm()
    for _ in range(16):
        bench.run(0.1, scan({})).run(0.9)
    lost = "No obstacle scan: avoidance is OFF"
    assert bench.autopilot.texts == [lost] * 2
    bench.run(3.5, scan({})).session.close()
    assert bench.run(0.05).autopilot.texts[2:] == ["Obstacle scan is on", lost]


@pytest.mark.parametrize(
    ("ranges", "age_s", "cut", "why"),
    [
        (scan({0: 3}), 2.1, False, "too old"),
        (scan({0: 3}), -5, False, "another clock"),
        (scan({0: 3}), 0, True, "poses have stopped"),
        (np.full(72, np.nan), 0, False, "sees nothing"),
    ],
    ids=["old", "from the future", "no poses", "empty"],
)
def test_a_scan_that_cannot_be_trusted_is_not_passed_on(ranges, age_s, cut, why):
    bench = Bench(PX4).run(3)
    bench.cut = cut
    assert set(bench.run(0.5, ranges, age_s).autopilot.scans[-1].distances) == {UNKNOWN}
    assert why in bench.relay.message(bench.now_ns)[1]


def test_without_a_position_only_a_fresh_scan_is_passed_on(logged):
    bench = Bench(ARDUPILOT, path=lambda time_s: (math.nan, 0, 0, 0))
    assert bench.run(0.5, scan({0: 3}), age_s=0.2).autopilot.obstacles() == {0: 3}
    assert not bench.run(4, scan({0: 3}), age_s=0.6).autopilot.obstacles()
    assert logged.text.count("ArduPilot sends 0 poses a second") == 1


def test_another_autopilot_is_found_after_a_silence(logged):
    bench = Bench(PX4).run(0.5)
    bench.cut = True
    bench.run(5.1)
    bench.cut, bench.autopilot = False, Autopilot(ARDUPILOT, bench.now_ns, PRX1_TYPE=0)
    assert bench.run(0.5).autopilot.texts == ["Obstacle avoidance: check PRX1_TYPE"]
    assert "PX4 has fallen silent" in logged.text


@pytest.mark.parametrize(
    ("kind", "version", "parameters"),
    [
        (PX4, (1, 15), {"CP_DIST": -1.0, "CP_GO_NO_DATA": 1, "CP_DELAY": 0.0, "MPC_POS_MODE": 4}),
        (PX4, (1, 16), {"MPC_POS_MODE": 3}),
        (ARDUPILOT, (4, 5), {"PRX1_TYPE": 0, "PRX1_ORIENT": 1, "PRX1_YAW_CORR": -90}),
        (ARDUPILOT, (4, 5), {"PRX1_MIN": 0.5, "AVOID_ENABLE": 5, "AVOID_MARGIN": 0.0}),
        (ARDUPILOT, (4, 5), {"PRX1_ORIENT": 1, "AVOID_BEHAVE": 0, "PRX_FILT": 0.25}),
    ],
)
def test_wrong_parameters_are_named_once_and_at_arming_and_never_set(
    kind, version, parameters, logged
):
    bench = Bench(kind, version=version, **parameters).run(2.5)
    told = [f"Obstacle avoidance: check {name}" for name in parameters]
    assert bench.autopilot.texts == told
    for name, value in parameters.items():
        assert logged.text.count(f"{name} is {value:g}: set") == 1
    name = next(iter(parameters))
    bench.autopilot.parameters[name] = 4 if kind == PX4 else 2 * (name == "PRX1_TYPE")
    bench.autopilot.send_parameter(name)
    bench.run(0.1, scan({})).arm()
    assert bench.run(0.1, scan({})).autopilot.texts == told + told[1:]
    assert "PARAM_SET" not in bench.autopilot.heard
    assert {message.command for message in bench.autopilot.heard["COMMAND_LONG"]} <= {511, 512}


def test_right_parameters_are_confirmed_and_unread_ones_are_named(logged):
    Bench(PX4, path=lambda time_s: (math.nan, 0, 0, 0)).run(10.1)
    assert logged.text.count("are right") == 1
    bench = Bench(ARDUPILOT, path=lambda time_s: (math.nan, 0, 0, 0), PRX_TYPE=2)
    del bench.autopilot.parameters["PRX1_TYPE"], bench.autopilot.parameters["AVOID_MARGIN"]
    bench.run(10.1)
    assert logged.text.count("are right") == logged.text.count("not read AVOID_MARGIN. ") == 1


def test_a_real_telemetry_log_gives_its_poses(shared):
    poses, positions, attitudes = [], [], {}
    session = Session(Outbox(), Relay(Config()), poses.append)
    log = mavutil.mavlogfile(str(shared / "data/logs/vtol.tlog"))
    while message := log.recv_msg():
        session.receive(message.get_msgbuf(), round(message._timestamp * SECOND))
        if message.get_type() == "LOCAL_POSITION_NED":
            positions.append((message.time_boot_ms, (message.y, message.x, -message.z)))
        elif message.get_type() == "ATTITUDE":
            attitudes[message.time_boot_ms] = message.roll, message.pitch, message.yaw
    log.close()
    assert len(poses) > 0.97 * 807
    rest = iter(positions)  # each pose is one of these, in their order
    boot_ms = [next(ms for ms, at in rest if at == tuple(pose.matrix[:3, 3])) for pose in poses]
    times_ms = sorted(attitudes)
    angles = np.unwrap([attitudes[ms] for ms in times_ms], axis=0).T
    roll, pitch, yaw = (np.interp(boot_ms, times_ms, each) for each in angles)
    truth = Rotation.from_euler("xyz", np.stack([roll, -pitch, np.pi / 2 - yaw], 1))
    turned = Rotation.from_matrix([pose.matrix[:3, :3] for pose in poses])
    errors_deg = np.degrees((truth.inv() * turned).magnitude())
    assert errors_deg.max() < 1  # interpolated angles are not quite the shortest turn
    steps_ms = np.diff([pose.stamp_ns for pose in poses]) / 1e6 - np.diff(boot_ms)
    assert np.percentile(abs(steps_ms), 95) < 5  # although they arrived in bursts
