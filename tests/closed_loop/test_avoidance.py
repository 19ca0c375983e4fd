"""The autopilot models keep the rules that their documentation states."""

from types import SimpleNamespace

import numpy as np
import pytest

from analog_depth_ros.autopilot.conversions import obstacle_distance
from analog_depth_ros.closed_loop.avoidance import ArduPilotModel, Px4Model
from analog_depth_ros.closed_loop.conditions import Conditions

AHEAD, LEFT, AT_REST = np.array([2.0, 0]), np.array([0, 2.0]), np.zeros(2)
CLEAR_M = 8.515


def hearing(model, others=CLEAR_M, **by_degrees_clockwise):
    ranges = np.full(72, others)
    for name, range_m in by_degrees_clockwise.items():
        ranges[int(name.removeprefix("at")) // 5] = range_m
    autopilot = model(Conditions()) if isinstance(model, type) else model
    autopilot.receive(SimpleNamespace(**obstacle_distance(ranges, (0.2, 8.5))), 10.0)
    return autopilot


@pytest.mark.parametrize("model", [Px4Model, ArduPilotModel])
def test_an_obstacle_limits_only_the_motion_towards_it(model):
    autopilot = hearing(model, at270=0.5)
    assert autopilot.limit(LEFT, AT_REST, 10) == pytest.approx(AT_REST)
    assert autopilot.limit(-LEFT, AT_REST, 10) == pytest.approx(-LEFT)
    assert 0 < hearing(model, at270=1.2).limit(LEFT, AT_REST, 10)[1] < 1


def test_ardupilot_slows_along_the_stick_for_what_is_beside_the_way_too():
    wanted = np.array([2.0, 0.5])
    limited = hearing(ArduPilotModel, at0=1.2).limit(wanted, AT_REST, 10)
    assert limited == pytest.approx(wanted * limited[0] / 2)
    assert limited[0] < 0.7
    beside = hearing(ArduPilotModel, at45=1.0, at315=1.0).limit(AHEAD, AT_REST, 10)
    assert beside == pytest.approx([np.cos(np.pi / 8) - 0.5, 0], abs=0.01)


def test_px4_can_stop_from_the_speed_that_it_allows():
    speed = hearing(Px4Model, at0=3).limit(3 * AHEAD, AHEAD, 10.1)[0]
    assert 0.5 + 2 * (0.4 + 0.1) + speed**2 / 6 + 2 * speed * 3 / 8 == pytest.approx(3)


def test_an_unknown_sector_blocks_px4_and_is_clear_to_ardupilot():
    assert not hearing(Px4Model, at0=np.nan).limit(AHEAD, AT_REST, 10).any()
    assert hearing(ArduPilotModel, at0=np.nan).limit(AHEAD, AT_REST, 10) == pytest.approx(AHEAD)


def test_silence_stops_px4_and_leaves_ardupilot_unguarded():
    px4, ardupilot = hearing(Px4Model), hearing(ArduPilotModel, at20=0.5)
    assert [px4.limit(AHEAD, AT_REST, time_s)[0] for time_s in (10.4, 10.6)] == [2, 0]
    assert [ardupilot.limit(AHEAD, AT_REST, time_s)[0] for time_s in (10.4, 10.6)] == [0, 2]


def test_px4_holds_after_five_seconds_even_if_the_last_scan_knew_nothing():
    px4 = hearing(Px4Model, np.nan)
    px4.limit(AHEAD, AT_REST, 14.9)
    assert not px4.in_hold
    px4.limit(AHEAD, AT_REST, 15.1)
    assert px4.in_hold
