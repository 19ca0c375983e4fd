"""Hovers, lost links, wrong settings and wrong axes, through the whole pipeline."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.geometry.alignment import umeyama
from analog_depth_ros.geometry.poses import (
    BODY_FROM_OPTICAL,
    Pose,
    mount,
    rigid,
    rotation_angle,
    transform,
)
from analog_depth_ros.reasons import Cause
from analog_depth_ros.recordings.outputs import FolderOutput
from analog_depth_ros.recordings.tum import read_trajectory
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.flight import Flight, weave
from analog_depth_ros.sim.noise import Link, Noise
from analog_depth_ros.sim.paths import through
from analog_depth_ros.sim.scene import hall, with_pole
from helpers import (
    START_NS,
    VIEW,
    Flaws,
    causes,
    fly,
    level_pose,
    oracle_pipeline,
    rendered,
    scale_errors,
    states,
)

HOVER = through([(0, 0, 0, 0.3, 0), (1.5, 0, 0, 1.2, 0)])
TURN = through([(0, 0, 0, 0.3, 0), (1.5, 0, 0, 1.2, 0), (7, 0, 0, 1.2, 0), (10, 0, 0, 1.2, 170)])
TAKE_OFF_AND_GO = through([(0, 0, 0, 0.3, 0), (1.5, 0, 0, 1.2, 0), (4, 2, 0, 1.2, 0)])


def during(first, last, change):
    """A link that changes the frames from `first` to before `last`."""
    frames = iter(range(10_000))
    return lambda image: change(image) if first <= next(frames) < last else image


def snow(image):
    return np.random.default_rng(int(image.sum())).integers(256, size=image.shape, dtype="u1")


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("seconds", [2, 6], ids=["snow", "a lost link"])
def test_metres_come_back_in_a_hover(seconds, inverse):
    end = 25 + 10 * seconds
    flown = fly(oracle_pipeline(inverse=inverse), HOVER, HOVER, 10.0, link=during(25, end, snow))
    assert set(states(flown)[25:end]) == {"rejected"}
    assert set(states(flown)[end + 1 :]) == {"metric"}
    assert abs(scale_errors(flown) - 1).max() < 0.1


def test_the_map_does_not_vouch_for_another_place():
    def link(image, frames=iter(range(100))):  # noqa: B008
        index = next(frames)
        return image if index < 25 else snow(image) if index < 85 else image[::-1]

    assert "metric" not in states(fly(oracle_pipeline(), HOVER, HOVER, 10.0, link=link))[25:]


def test_one_invalid_prediction_costs_one_frame():
    flaws = during(40, 41, lambda depth_m: depth_m * np.nan)
    found = states(fly(oracle_pipeline(flaws=flaws), HOVER, HOVER, 10.0))
    assert found[39:] == ["metric", "rejected"] + 59 * ["metric"]


@pytest.mark.parametrize("scale", ["odometry", "model"])
def test_a_frozen_picture_under_capture_noise_loses_its_metres_in_a_hover(scale):
    random, held = np.random.default_rng(0), rendered(HOVER, 10.0, 0.0, 10)[1][30][1].image

    def frozen(_):
        return (
            (held + random.normal(0, 0.5, (*held.shape[:2], 1))).round().clip(0, 255).astype("u1")
        )

    pipeline = oracle_pipeline(Config(scale=scale), metric_focal_px=126)
    found = causes(fly(pipeline, HOVER, HOVER, 10.0, link=during(30, 100, frozen)))
    assert found[30] is Cause.NONE
    assert set(found[38:]) == {Cause.STILL_PICTURE}


def test_a_parked_drone_and_a_smooth_take_off_get_true_reasons():
    path = through([(2, 0, 0, 0.15, 0), (4, 0, 0, 2.0, 0)])
    found = causes(fly(oracle_pipeline(flaws=Flaws()), path, path, 5.0))
    assert set(found[1:20]) == {Cause.LITTLE_MOTION}
    assert set(found[20:]) <= {Cause.LITTLE_MOTION, Cause.UNCERTAIN_SCALE, Cause.NONE}
    assert found.count(Cause.NONE) > 15


@pytest.mark.parametrize(("tilt_deg", "delay_s"), [(10.0, 0), (35.0, 0.2), (0.0, 0.1), (0.0, 0)])
def test_an_undeclared_tilt_and_delay_are_measured_and_used(tilt_deg, delay_s):
    pipeline = oracle_pipeline(flaws=Flaws(leap_chance=0))
    flown = fly(pipeline, TAKE_OFF_AND_GO, lambda t: TAKE_OFF_AND_GO(t + delay_s), 4.0, tilt_deg)
    found, result = pipeline.mount.estimate, flown[-1][0]
    assert found.tilt_deg == pytest.approx(tilt_deg, abs=2)
    assert found.latency_s == pytest.approx(delay_s, abs=0.03)
    assert found.overrides == bool(tilt_deg or delay_s)
    error = mount(tilt_deg, (0, 0, 0)).T @ result.depth.body_from_camera
    assert rotation_angle(error) < np.radians(2)
    late_s = (result.frame.stamp_ns - result.depth.exposed_ns) / SECOND
    assert late_s == pytest.approx(delay_s, abs=0.03)
    assert abs(scale_errors(flown) - 1).max() < 0.12
    assert np.diff([each.depth.exposed_ns for each, _ in flown]).min() > 0
    for each, _ in flown:  # also in the frame that changes the mount
        body = each.depth.world_from_camera @ np.linalg.inv(each.depth.body_from_camera)
        reported = TAKE_OFF_AND_GO((each.depth.exposed_ns - START_NS) / SECOND + delay_s)
        assert rotation_angle(np.linalg.inv(reported) @ body) < np.radians(1)
    true = TAKE_OFF_AND_GO(3.9) @ mount(tilt_deg, (0, 0, 0))
    error = np.linalg.inv(true) @ result.depth.vision_pose.world_from_camera
    assert rotation_angle(error) < np.radians(3)


def test_a_cameras_own_poses_stay_right_when_tf_gives_the_mount():
    pipeline, tilted = oracle_pipeline(), mount(30, (0, 0, 0))
    for index in range(-20, 0):
        pose = weave(index / 10) @ tilted
        pipeline.add_pose(Pose(START_NS + index * SECOND // 10, pose, "optical"))
    pipeline.mount.declare(tilted)
    np.testing.assert_allclose(pipeline.odometry.pose(START_NS - SECOND), weave(-1) @ tilted)


@pytest.mark.parametrize("drift_m", [0, 0.35])
def test_the_floor_keeps_metres_in_a_turn_unless_it_would_put_things_far(drift_m):
    def odometry(time_s):
        return level_pose(z=drift_m * np.clip((time_s - 2) / 5, 0, 1)) @ TURN(time_s)

    flown = fly(oracle_pipeline(), TURN, odometry, 10.5)
    assert scale_errors(flown[70:]).max() < 1.13
    assert drift_m or set(states(flown)[20:]) == {"metric"}


def test_a_mount_from_tf_needs_no_measuring():
    pipeline, (camera, views) = oracle_pipeline(), rendered(weave, 4.0, 30.0, 10)
    pipeline.engine.runtime.depth_m = views[0][1].depth_m
    pipeline.add_pose(Pose(START_NS, weave(0)))
    result = pipeline.step(Frame(START_NS, views[0][1].image, camera, mount=mount(30, (0, 0, 0))))
    np.testing.assert_allclose(
        result.depth.world_from_camera, views[0][1].world_from_camera, atol=1e-9
    )


def straight(time_s):
    return level_pose(x=0.9 * time_s)


NED = rigid(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]), np.zeros(3))
FRD = np.diag([1.0, -1, -1, 1])
OPTICAL = rigid(BODY_FROM_OPTICAL, np.zeros(3))


@pytest.mark.parametrize(
    ("path", "world", "body", "cause"),
    [
        (straight, NED, FRD, Cause.PERHAPS_NED),
        (weave, NED, FRD, Cause.NED),
        (straight, np.eye(4), FRD, Cause.UPSIDE_DOWN),
        (straight, OPTICAL.T, np.eye(4), Cause.SIDEWAYS),
        (weave, OPTICAL.T, OPTICAL, Cause.OPTICAL_AXES),
    ],
)
def test_wrong_axes_are_refused_by_name(path, world, body, cause):
    flown = fly(oracle_pipeline(), path, lambda t: world @ path(t) @ body)
    assert "metric" not in states(flown)
    assert causes(flown)[-1] is cause


def test_a_flight_below_the_origin_is_not_taken_for_ned():
    flown = fly(oracle_pipeline(), odometry=lambda t: level_pose(z=-5) @ weave(t))
    assert set(states(flown)[10:]) == {"metric"}


def straight_up(time_s):
    return level_pose(z=0.1 + 1.1 * np.sin(np.pi / 2 * np.clip(time_s / 2.5, 0, 1)) ** 2)


def test_metres_come_in_a_steady_hover_after_a_take_off_with_an_undeclared_tilt():
    flown = fly(oracle_pipeline(), straight_up, straight_up, 5.5, tilt_deg=30.0)
    assert set(states(flown)[-5:]) == {"metric"}
    assert abs(scale_errors(flown) - 1).max() < 0.1


def test_a_mount_that_changes_in_a_hover_is_no_motion_of_the_camera():
    pipeline = oracle_pipeline(Config(camera_tilt_deg=10))
    step, tilted = pipeline.step, mount(20, (0, 0, 0))

    def remounting(frame):
        if frame.stamp_ns >= START_NS + 6 * SECOND:
            pipeline.odometry.body_from_camera = tilted
        return step(frame)

    pipeline.step = remounting
    flown = fly(pipeline, straight_up, straight_up, 6.5, tilt_deg=10.0)
    assert set(states(flown)[-10:]) == {"metric"}
    assert (
        max(rotation_angle(each.world_from_body) for each in pipeline.scale._map._keyframes) < 0.001
    )


def slow(time_s):
    return level_pose(x=0.3 * time_s)


@pytest.mark.parametrize("seed", range(4))
def test_wandering_odometry_does_not_put_things_too_far(seed):
    random = np.random.default_rng(seed)
    rates, phases = random.uniform(0.3, 2, (4, 3)), random.uniform(0, 2 * np.pi, (4, 3))

    def wandering(time_s):
        return rigid(np.eye(3), 0.07 * np.sin(rates * time_s + phases).sum(0)) @ slow(time_s)

    pipeline = oracle_pipeline()
    assert scale_errors(fly(pipeline, slow, wandering, 6.0)).max(initial=1) < 1.25
    assert not pipeline.mount.estimate.overrides


def test_noise_from_pose_to_pose_is_not_taken_for_wander():
    random = np.random.default_rng(0)

    def noisy(time_s):
        return rigid(np.eye(3), random.normal(0, 0.03, 3)) @ slow(time_s)

    flown = fly(oracle_pipeline(), slow, noisy, 6.0)
    assert set(states(flown)[30:]) == {"metric"}
    assert scale_errors(flown).max() < 1.25


@pytest.mark.parametrize("seed", range(2))
def test_a_noisy_link_is_not_taken_for_wander(seed):
    pipeline = oracle_pipeline(flaws=Flaws())
    fly(pipeline, link=Link(Noise(strength=1.3), seed), seconds=5.0)
    assert pipeline.scale._measurer.wander < 0.005**2


def test_a_stated_covariance_widens_the_sigma():
    pipeline = oracle_pipeline()
    pipeline.add_pose = lambda pose: pipeline.odometry.add(pose._replace(variance=0.8**2))
    assert fly(pipeline)[-1][0].scale_sigma > 1.5 * fly(oracle_pipeline())[-1][0].scale_sigma


def test_odometry_that_is_unsure_is_named_as_the_cause():
    pipeline = oracle_pipeline()
    pipeline.add_pose = lambda pose: pipeline.odometry.add(pose._replace(variance=5.0**2))
    assert causes(fly(pipeline))[-1] is Cause.UNSURE_ODOMETRY


def test_a_model_that_was_proved_wrong_stays_so_when_odometry_sticks():
    pipeline = oracle_pipeline(Config(scale="model"), metric_focal_px=126 / 1.6)
    assert "metric" not in states(fly(pipeline, odometry=lambda t: weave(min(t, 2))))[10:]


@pytest.mark.parametrize(("factor", "cause"), [(1.1, Cause.NONE), (1.6, Cause.MODEL_CONFLICT)])
def test_a_models_metres_are_checked_against_odometry(factor, cause):
    flown = fly(oracle_pipeline(Config(scale="model"), metric_focal_px=126 / factor))
    assert set(causes(flown)[10:]) == {cause}


@pytest.mark.parametrize("odometry", [weave, None])
def test_the_pose_from_vision_follows_the_flight(odometry):
    poses = [result.depth.vision_pose for result, _ in fly(oracle_pipeline(), odometry=odometry)][
        10:
    ]
    assert {pose.frame_id for pose in poses} == {"odom" if odometry else ""}
    found = np.array([pose.world_from_camera[:3, 3] for pose in poses])
    true = np.array([weave(index / 10)[:3, 3] for index in range(10, 40)])
    if not odometry:
        found = transform(umeyama(found, true), found)
    assert np.linalg.norm(found - true, axis=1).max() < 0.1


@pytest.mark.parametrize("inverse", [False, True])
def test_frames_that_the_network_skips_are_tracked(inverse):
    pipeline, (camera, views) = oracle_pipeline(inverse=inverse), rendered(weave, 4.0, 0.0, 10)
    for index in range(42):
        pipeline.add_pose(Pose(START_NS + index * SECOND // 10, weave(index / 10)))
    frames = [Frame(START_NS + round(t * SECOND), view.image, camera) for t, view in views]
    frames[5] = replace(frames[5], image=snow(frames[5].image))
    for first, index in (0, 0), (1, 20), (21, 39):
        pipeline.engine.runtime.depth_m = views[index][1].depth_m
        result = pipeline.step(frames[index], frames[first:index])
        if index:
            assert np.nanmedian(result.depth.metres / views[index][1].depth_m) == pytest.approx(
                1, abs=0.06
            )
    assert pipeline.engine.runtime.stages.count("decode") == 3


def test_a_folder_holds_the_path_in_one_unit(tmp_path):
    for odometry in weave, None:
        flown = fly(oracle_pipeline(), odometry=odometry)
        with closing(FolderOutput(folder := tmp_path / str(bool(odometry)))) as output:
            for result, _ in flown:
                output.write(result, 0)
        poses = list(read_trajectory(folder / "trajectory.txt"))
        assert len(poses) == (states(flown).count("metric") or 40)
        last = flown[-1][0].depth.vision_pose.world_from_camera
        np.testing.assert_allclose(poses[-1].matrix, last, atol=1e-5)


@cache
def towards_a_pole():
    path = through([(0, 0, 0, 0.3, 0), (1.2, 0, 0, 1.2, 0), (4, 2.5, 0, 1.2, 0)])
    flight = Flight(VIEW, with_pole(hall(), 3.0), path)
    return flight, [flight.render(index / 10) for index in range(40)]


@pytest.mark.parametrize("lost", [(), (33, 34, 35)], ids=["receding", "and lost for a moment"])
def test_a_pole_stays_as_near_as_it_was_seen_to_be(lost):
    """Like a real network, this one never puts the pole nearer than 1.2 m."""
    pipeline, (flight, views), ratios = oracle_pipeline(), towards_a_pole(), []
    for index, view in enumerate(views):
        stamp_ns, pole = START_NS + index * SECOND // 10, np.s_[70:120, 110:142]
        pipeline.add_pose(Pose(stamp_ns, view.world_from_body))
        behind = cv2.morphologyEx(view.depth_m, cv2.MORPH_CLOSE, np.ones((1, 41)))
        pipeline.engine.runtime.depth_m = (
            behind if index in lost else np.minimum(view.depth_m.clip(1.2), behind)
        )
        metres = pipeline.step(Frame(stamp_ns, view.image, flight.camera)).depth.metres
        if index > 15 and view.depth_m[pole].min() < 2:
            ratios.append(np.nanmedian((metres / view.depth_m)[pole][view.depth_m[pole] < 2]))
    assert 0.7 < min(ratios) <= max(ratios) < 1.25


def test_a_flat_wall_that_the_network_sees_aslant_is_no_conflict():
    """Vision alone then makes up a turn of many degrees."""
    room = hall(1)
    room.high_m[0, 0] = 2.9
    path = through([(-1, -1.5, 0, 1.2, 0), (4, 2, 0, 1.2, 0)])
    flight, pipeline = Flight(VIEW, room, path), oracle_pipeline()
    aslant = np.exp(np.linspace(-0.25, 0.25, VIEW.width, dtype=np.float32))
    flown = []
    for time_s in np.arange(0, 3.5, 0.1):
        stamp_ns, view = START_NS + round(time_s * SECOND), flight.render(time_s)
        pipeline.engine.runtime.depth_m = view.depth_m * aslant
        pipeline.add_pose(Pose(stamp_ns, view.world_from_body))
        flown.append((pipeline.step(Frame(stamp_ns, view.image, flight.camera)), view.depth_m))
    assert set(states(flown)[10:]) == {"metric"}
    assert abs(scale_errors(flown) - 1).max() < 0.15


def test_wander_that_shows_only_later_takes_back_the_first_metres():
    def wandering(time_s):  # too fast along the path, and then off to the side
        offset = 0.3 * time_s, 0.2 * max(0, time_s - 0.6) ** 2, 0
        return rigid(np.eye(3), np.array(offset)) @ weave(time_s)

    flown = fly(oracle_pipeline(), weave, wandering, 2.5)
    assert "metric" in states(flown)[:8]
    assert "metric" not in states(flown)[20:]
