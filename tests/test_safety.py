"""Faults of the network, the picture and odometry, through the whole pipeline.

Each must end in right metres or a true reason. None of these tests looks inside the estimator.
"""

import cv2
import numpy as np
import pytest

from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.reasons import Cause
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.flight import weave
from helpers import (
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

NO_FLAWS = {"shape": 0, "blur_px": 0, "thin_push": 1, "flicker": 0, "leap_chance": 0}


def only(**flaws):
    return Flaws(**NO_FLAWS | flaws)


def metric(flown):
    return [(result, truth) for result, truth in flown if result.state == "metric"]


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_flawed_network_gets_true_metres_except_when_it_leaps(seed, inverse):
    flaws = Flaws(seed=seed)
    flown = fly(oracle_pipeline(inverse=inverse, flaws=flaws))
    assert any(flaws.leaps[5:])
    assert states(flown).count("metric") >= 32
    assert abs(scale_errors(flown) - 1).max() < 0.12
    for result, truth in metric(flown):
        assert (result.depth.metres > 2 * truth)[truth < 4].mean() < 0.05


def test_a_frame_in_which_half_the_picture_leaps_away_has_no_metres():
    frames = iter(range(40))

    def leaping(depth_m):
        return depth_m * np.where(np.arange(VIEW.width) < 126, 4 if next(frames) == 25 else 1, 1)

    found = causes(fly(oracle_pipeline(flaws=leaping)))
    assert found[24:28] == [Cause.NONE, Cause.UNCERTAIN_SCALE, Cause.NONE, Cause.NONE]


def test_thin_things_that_the_network_pushes_back_come_nearer_again():
    flaws = only(thin_push=1.4)
    ratios = [
        (result.depth.metres / truth)[(flaws(truth) > 1.35 * truth) & (truth < 4)]
        for result, truth in metric(fly(oracle_pipeline(flaws=flaws))[15:])
    ]
    assert np.nanmedian(np.concatenate(ratios)) < 1.26


def test_landmarks_pull_depth_in_more_readily_than_they_push_it_out():
    pane = np.s_[60:130, 30:100]

    def left_of(factor):
        def with_pane(depth_m):
            depth_m = depth_m.copy()
            depth_m[pane] *= factor
            return depth_m

        flown = metric(fly(oracle_pipeline(flaws=with_pane))[15:])
        ratios = [np.nanmedian((result.depth.metres / truth)[pane]) for result, truth in flown]
        return np.log(np.median(ratios)) / np.log(factor)

    assert left_of(1.4) + 0.18 < left_of(1 / 1.4) < 0.9


def test_a_badly_shaped_prediction_is_corrected_and_still_called_unsure():
    flaws = only(shape=0.5)
    flown, plain = (metric(fly(oracle_pipeline(flaws=each))[15:]) for each in (flaws, None))
    before = [np.mean(abs(np.log(flaws(truth) / truth))) for _, truth in flown]
    after = [np.nanmean(abs(np.log(r.depth.metres.clip(0, 10) / t.clip(0, 10)))) for r, t in flown]
    assert np.mean(after) < np.mean(before) / 2.5
    assert flown[-1][0].scale_sigma > 1.2 * plain[-1][0].scale_sigma


def test_a_small_jump_of_odometry_does_not_stretch_the_metres():
    flown = fly(oracle_pipeline(), odometry=lambda t: level_pose(x=0.2 * (t > 1), z=0) @ weave(t))
    assert states(flown).count("metric") > 30
    assert abs(scale_errors(flown) - 1).max() < 0.06


def test_a_small_jump_along_a_slow_flight_puts_nothing_further_away():
    def slow(time_s, jump_m=0):
        return level_pose(x=0.3 * time_s + jump_m * (time_s > 2))

    assert scale_errors(fly(oracle_pipeline(), slow, lambda t: slow(t, 0.2), 6.0)).max() < 1.015


def test_a_jump_of_the_heading_does_not_cost_the_metres():
    flown = fly(
        oracle_pipeline(),
        odometry=lambda t: (
            weave(2) @ level_pose(z=0, yaw=1.5 * (t > 2)) @ np.linalg.inv(weave(2)) @ weave(t)
        ),
    )
    assert set(states(flown)[10:]) == {"metric"}
    assert abs(scale_errors(flown) - 1).max() < 0.06


def test_a_conflict_ends_the_metres_at_once():
    def spinning(time_s):
        return weave(time_s) @ level_pose(z=0, yaw=2 * max(0, time_s - 2))

    flown = fly(oracle_pipeline(), odometry=spinning)
    assert set(states(flown)[10:20]) == {"metric"}
    assert set(causes(flown)[25:]) == {Cause.ROTATION_CONFLICT}


def test_views_from_just_before_a_conflict_do_not_bring_the_metres_back():
    def odometry(time_s):
        return weave(time_s) @ level_pose(z=0, yaw=2 * max(0, time_s - 2)) if time_s < 2.6 else None

    found = states(fly(oracle_pipeline(), lambda t: weave(min(t, 2.6)), odometry, 6.0))
    assert (found[19], set(found[25:])) == ("metric", {"relative"})


def test_metres_are_forgotten_with_the_tracks():
    """After a blank wall comes another scene, and by then odometry has stopped."""
    frames = iter(range(40))

    def link(image):
        index = next(frames)
        return image if index < 20 else np.full_like(image, 150) if index < 24 else image[::-1]

    flown = fly(oracle_pipeline(), odometry=lambda t: weave(t) if t < 1.9 else None, link=link)
    assert states(flown)[19] == "metric"
    assert set(states(flown)[20:]) == {"relative"}


def test_a_repeated_picture_is_not_measured_against_newer_odometry():
    first = rendered(weave, 4.0, 0.0, 10)[1][0][1].image
    flown = fly(oracle_pipeline(), seconds=0.5, link=lambda _: first)
    assert set(causes(flown)[1:]) == {Cause.LITTLE_MOTION}


def creep(time_s):
    return level_pose(y=0.02 * time_s)


def test_a_creep_is_too_little_motion():
    flown = fly(oracle_pipeline(), creep, creep, seconds=1.5)
    assert set(causes(flown)[1:]) == {Cause.LITTLE_MOTION}


def test_false_corners_over_most_of_the_picture_do_not_spoil_the_metres():
    random = np.random.default_rng(0)

    def interference(image):
        blotches = random.integers(60, 200, (24, 19, 1), "u1").repeat(3, 2)
        return np.hstack([cv2.resize(blotches, (150, VIEW.height)), image[:, 150:]])

    flown = fly(oracle_pipeline(), link=interference, seconds=2.0)
    assert states(flown).count("metric") > 12
    assert abs(scale_errors(flown) - 1).max() < 0.12


def test_a_long_pause_of_the_video_starts_again():
    pipeline, (camera, views) = oracle_pipeline(), rendered(weave, 4.0, 0.0, 10)
    last = fly(pipeline)[-1][0]
    after = pipeline.step(Frame(last.frame.stamp_ns + 6 * SECOND, views[-2][1].image, camera))
    assert (last.state, after.state) == ("metric", "relative")
    assert np.nanmedian(after.depth.relative) == pytest.approx(1, abs=0.05)
    assert pipeline.engine.runtime.stages[-3:] == ["keep", "keep", "decode"]


def turning_away(time_s):
    return level_pose(y=0.5 * min(time_s, 1.5), z=0.6, yaw=0.9 * max(0, time_s - 1.5))


def with_fault_from(seconds, flaws):
    frames = iter(range(1000))
    return lambda depth_m: flaws(depth_m, max(0, next(frames) / 10 - seconds))


def test_the_floor_holds_the_scale_through_a_turn_on_the_spot():
    """The network's depth grows to the right, so each new landmark starts too far off."""
    slope = np.exp(np.linspace(0.12, -0.12, VIEW.width, dtype=np.float32))
    flaws = with_fault_from(1.5, lambda depth_m, since: depth_m * slope ** min(1, 2 * since))
    flown = fly(oracle_pipeline(flaws=flaws), turning_away, turning_away, seconds=6.0)
    assert set(states(flown)[10:]) == {"metric"}
    assert abs(np.log(scale_errors(flown))).max() < np.log(1.25)


def test_without_odometry_to_place_the_floor_a_turn_ends_the_metres():
    flown = fly(
        oracle_pipeline(), turning_away, lambda t: turning_away(t) if t < 1.6 else None, 6.0
    )
    assert flown[27][0].scale_sigma > 1.7 * flown[15][0].scale_sigma
    assert causes(flown)[-1] is Cause.UNCERTAIN_SCALE


def wall_flight(depth_m, confidence=None, **settings):
    """The last result for a network that always sees this depth, in its own metres."""
    pipeline = oracle_pipeline(
        Config(scale="model", **settings), metric_focal_px=126, flaws=lambda _: depth_m
    )
    pipeline.engine.runtime.confidence = confidence
    return fly(pipeline, seconds=0.1, tilt_deg=settings.get("camera_tilt_deg", 0.0))[-1][0]


def test_streaks_and_unsure_pixels_are_unknown_in_metres_and_in_the_scan():
    depth_m, confidence = np.full(VIEW[::-1], 6.0), np.full(VIEW[::-1], 5, np.float32)
    depth_m[:, :60], depth_m[:, 60], confidence[:, 110:142] = 2, 4, 1.01
    result = wall_flight(depth_m, confidence)
    unknown = np.isnan(result.depth.metres).all(0)
    assert np.flatnonzero(unknown).tolist() == [60, *range(110, 142)]
    assert np.isnan(result.scan[36])
    assert result.scan[33] == pytest.approx(0.85 * 6 / np.cos(np.radians(15)), rel=0.03)


def test_a_thin_pole_before_the_far_wall_of_a_near_room_survives_low_confidence():
    depth_m, confidence = np.full(VIEW[::-1], 2.0), np.full(VIEW[::-1], 5, np.float32)
    depth_m[:, 100:150], depth_m[:, 124:128], confidence[:, 124:128] = 8, 3, 1.01
    assert wall_flight(depth_m, confidence).scan[36] == pytest.approx(3 - 0.6, rel=0.03)


def test_a_camera_that_looks_over_the_slab_gives_depth_but_no_scan():
    result = wall_flight(np.full(VIEW[::-1], 6.0), camera_tilt_deg=70.0)
    assert result.state == "metric"
    assert result.scan is None
