"""Verdicts do not flatter."""

from dataclasses import replace

import pytest

from analog_depth_ros.closed_loop.conditions import Conditions
from analog_depth_ros.closed_loop.outcomes import Outcome, safe_speed, summary
from analog_depth_ros.closed_loop.scenarios import FAULTS, FULL_LINK, draw

PLAN = "fault", "px4", 0, 2, "wall", 1, "snow"
SAFE = Outcome(*PLAN, False, 1, 0, 2, True, True, True, False, 0, 1, "")


@pytest.mark.parametrize(
    ("kind", "changes", "count", "verdict"),
    [
        ("fault", {}, 1, "met"),
        ("ahead", {}, 1, "open: 30 of 100 tested"),
        ("fault", {"tested": False}, 2, "open: 28 of 30 tested"),
        ("fault", {"collided": True}, 1, "missed"),
        ("fault", {"collided": True, "autopilot": "ardupilot"}, 1, "met"),
        ("fault", {"collided": True, "autopilot": "ardupilot", "warning_s": None}, 1, "missed"),
        ("fault", {"collided": True, "autopilot": "ardupilot", "warning_s": 0.2}, 1, "missed"),
        ("unseen", {"collided": True, "autopilot": "ardupilot", "fault": ""}, 1, "missed"),
        ("lane", {"arrived": False}, 3, "met"),
        ("lane", {"arrived": False}, 4, "missed"),
        ("lane", {"entered_hold": True}, 1, "missed"),
        ("scan-off", {}, 1, "missed"),
    ],
)
def test_the_verdict_on_thirty_flights(kind, changes, count, verdict):
    safe = replace(SAFE, kind=kind)
    flights = [replace(safe, **changes)] * count + [safe] * (30 - count)
    assert summary(flights)["verdict"] == verdict


def test_the_safe_speed_is_the_one_flown_where_nothing_collided():
    fast, slow = (replace(SAFE, stick_m_s=stick, top_m_s=stick - 1) for stick in (5, 4))
    crash = replace(fast, collided=True)
    assert safe_speed([fast, crash]) is None
    assert safe_speed([fast, crash, slow]) == {"stick_m_s": 4, "flown_m_s": 3, "tested": 1}


def test_each_fault_meets_each_link_and_the_seed_changes_the_flights():
    flights = [draw("fault", index, Conditions()) for index in range(10)]
    assert sum(each.link_strength == FULL_LINK for each in flights) == 5
    assert len({(each.fault, each.link_strength) for each in flights}) == 2 * len(FAULTS)
    assert draw("fault", 0, Conditions()).seed == flights[0].seed
    assert draw("fault", 0, Conditions(seed=1)).seed != flights[0].seed
