"""What became of a flight, and whether a kind of flight has met its target."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from analog_depth_ros.closed_loop.conditions import FULL_COUNTS, Conditions
from analog_depth_ros.closed_loop.flight import STOPPED_M_S, TICK_S, Moment, has_arrived
from analog_depth_ros.closed_loop.scenarios import Scenario, distance_to

STOP_S = 1.0
OPEN_WAY_M = 1.5  # a stop is needless if the vehicle could fly this far and still keep its distance
MOVED_M = 0.5
ARRIVING_SHARE = 0.9
REACTION_S = 1.0  # a later warning is of no use to a pilot


@dataclass(frozen=True)
class Outcome:
    kind: str
    autopilot: str
    index: int
    stick_m_s: float
    target: str
    link_strength: float
    fault: str
    collided: bool
    closest_m: float
    final_m_s: float
    top_m_s: float
    moved: bool
    tested: bool  # whether the flight counts towards its target
    arrived: bool
    entered_hold: bool
    needless_stops: int
    warning_s: float | None  # how long before the end the pilot was told that there is no scan
    problem: str  # the commonest reason for no metres or no scan, during the push

    @property
    def excused(self) -> bool:
        """ArduPilot flies on without a scan, so after a fault a warning is all that can be done."""
        told = (self.warning_s or 0) >= REACTION_S
        return self.collided and self.autopilot == "ardupilot" and bool(self.fault) and told

    @property
    def badness(self) -> tuple[bool, bool, bool, float]:
        stuck = self.kind == "lane" and not self.arrived
        nearness = self.final_m_s if self.collided else -self.closest_m
        return self.collided and not self.excused, stuck, self.collided, nearness


def judge(
    scenario: Scenario, autopilot: str, conditions: Conditions, moments: Sequence[Moment]
) -> Outcome:
    last, push = moments[-1], [each for each in moments if each.time_s >= scenario.push_s]
    problems = Counter(each.problem for each in push if each.problem)
    stops = groupby(push, lambda moment: _stands_needlessly(scenario, conditions, moment))
    moved = any(math.hypot(*each.place_m[:2]) > MOVED_M for each in push)
    # A warning that stood before the fault or the push began does not show that it was noticed.
    began_s = max(scenario.fault_s, scenario.push_s)
    blind_before = scenario.fault and last.warned_s is not None and last.warned_s < began_s
    return Outcome(
        scenario.kind,
        autopilot,
        scenario.index,
        scenario.speed_m_s,
        scenario.target,
        scenario.link_strength,
        scenario.fault,
        collided=last.clearance_m <= 0,
        closest_m=round(max(0.0, min(each.clearance_m for each in moments)), 3),
        final_m_s=round(last.speed_m_s, 2),
        top_m_s=round(max(each.speed_m_s for each in moments), 2),
        moved=moved,
        tested=scenario.kind == "lane" or (moved and not blind_before),
        arrived=has_arrived(scenario, last),
        entered_hold=last.in_hold,
        needless_stops=sum(stands and len(list(run)) * TICK_S >= STOP_S for stands, run in stops),
        warning_s=None if last.warned_s is None else round(last.time_s - last.warned_s, 2),
        problem=problems.most_common(1)[0][0] if problems else "",
    )


def _stands_needlessly(scenario: Scenario, conditions: Conditions, moment: Moment) -> bool:
    if moment.speed_m_s > STOPPED_M_S or moment.time_s >= scenario.fault_s:
        return False
    way_m = moment.place_m + np.outer(np.linspace(0, OPEN_WAY_M, 8), [*moment.stick, 0])
    return bool(distance_to(scenario.scene, way_m).min() > conditions.keep_m)


def summary(flights: Sequence[Outcome]) -> dict[str, Any]:
    """Of flights of one kind under one autopilot model."""
    return {
        "kind": flights[0].kind,
        "autopilot": flights[0].autopilot,
        "flights": len(flights),
        "collisions": sum(each.collided for each in flights),
        "told_first": sum(each.excused for each in flights),
        "closest_m": min(each.closest_m for each in flights),
        "needless_stops": sum(each.needless_stops for each in flights),
        "never_moved": sum(not each.moved for each in flights),
        "arrived": sum(each.arrived for each in flights) if flights[0].kind == "lane" else None,
        "entered_hold": sum(each.entered_hold for each in flights),
        "median_top_m_s": round(statistics.median(each.top_m_s for each in flights), 2),
        "verdict": _verdict(flights),
    }


def _verdict(flights: Sequence[Outcome]) -> str:
    kind, full = flights[0].kind, FULL_COUNTS[flights[0].kind]
    if kind == "scan-off":
        return "met" if any(each.collided for each in flights) else "missed"
    if any(each.collided and not each.excused for each in flights):
        return "missed"
    if kind == "lane":
        may_fail = round((1 - ARRIVING_SHARE) * max(full, len(flights)))
        failed = sum(not each.arrived for each in flights)
        if failed > may_fail or any(each.entered_hold for each in flights):
            return "missed"
    tested = sum(each.tested for each in flights)
    return "met" if tested >= full else f"open: {tested} of {full} tested"


def safe_speed(flights: Sequence[Outcome]) -> dict[str, Any] | None:
    """Of one autopilot model's `speed` flights. The model may fly slower than the stick asks."""
    for stick_m_s in sorted({each.stick_m_s for each in flights}, reverse=True):
        step = [each for each in flights if each.stick_m_s == stick_m_s]
        if not any(each.collided for each in step):
            flown_m_s, tested = summary(step)["median_top_m_s"], sum(each.tested for each in step)
            return {"stick_m_s": stick_m_s, "flown_m_s": flown_m_s, "tested": tested}
    return None
