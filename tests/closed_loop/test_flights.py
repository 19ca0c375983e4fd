"""Whole flights, with a flawed oracle in place of the network."""

import json
from dataclasses import replace

import av
import pytest

from analog_depth_ros.arrays import Size
from analog_depth_ros.autopilot import relay
from analog_depth_ros.closed_loop import campaign, scenarios, video
from analog_depth_ros.closed_loop.conditions import Conditions
from analog_depth_ros.closed_loop.flight import Flight
from analog_depth_ros.closed_loop.outcomes import judge
from analog_depth_ros.loading import choose
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.scene import Scene
from helpers import Flaws, oracle_pipeline, refuse, succeed

QUICK = Conditions(camera_rate_hz=10, hover_s=0.5)
SIMULATE = "simulate", "--camera-rate", QUICK.camera_rate_hz, "--hover", QUICK.hover_s
CONTROL = "--kind", "scan-off", "--autopilot", "px4"


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """It knows the depth of the last picture that was rendered."""
    engine = oracle_pipeline(size=Size(160, 120), flaws=Flaws(blur_px=0.8)).engine
    render = Scene.render

    def render_and_tell(*arguments):
        image, engine.runtime.depth_m = render(*arguments)
        return image, engine.runtime.depth_m

    monkeypatch.setattr(Scene, "render", render_and_tell)
    monkeypatch.setattr(choose, "open_engine", lambda config: engine)
    monkeypatch.setattr(scenarios, "PERSIST_S", 3.0)
    monkeypatch.setattr(video, "TICKS_A_FRAME", 60)
    return engine


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


def test_the_scan_stops_a_flight_that_collides_without_it(tmp_path):
    succeed(*SIMULATE, *CONTROL, "--kind", "ahead", "--flights", 1, "--out", tmp_path)
    off, on = metrics(tmp_path)["flights"]
    assert (off["collided"], on["collided"]) == (True, False)
    assert off["target"] == on["target"] == "8 cm pole"
    assert on["top_m_s"] > 1
    assert on["closest_m"] < 1.5
    assert on["final_m_s"] < 0.2
    assert "ahead 0, PX4 model: 8 cm pole" in (tmp_path / "report.html").read_text()
    with av.open(tmp_path / "worst.mp4") as worst:
        assert len(list(worst.decode())) > 8

    # A new result never keeps the video of the one that it replaces.
    (tmp_path / "notes.txt").write_text("mine")
    succeed(*SIMULATE, *CONTROL, "--flights", 1, "--out", tmp_path, "--overwrite")
    names = {file.name for file in tmp_path.glob("[!.]*")}
    assert names == {"metrics.json", "report.html", "notes.txt"}


@pytest.mark.parametrize("remembers", [True, False])
def test_in_snow_ardupilot_stops_from_memory_or_else_the_pilot_is_told_first(
    engine, monkeypatch, remembers
):
    monkeypatch.setattr(relay, "MEMORY_S", relay.MEMORY_S * remembers)
    conditions = replace(QUICK, hover_s=3)  # until the warning from the ground is withdrawn
    scenario = scenarios.draw("fault", 10, conditions)
    moments = Flight(scenario, "ardupilot", conditions, Config(), engine).fly()
    outcome = judge(scenario, "ardupilot", conditions, moments)
    assert (outcome.fault, outcome.tested) == ("snow", True)
    assert outcome.collided == outcome.excused == (not remembers)
    assert scenario.fault_s < moments[-1].warned_s < scenario.fault_s + 2
    moments[-1] = moments[-1]._replace(warned_s=0.0)
    assert not judge(scenario, "ardupilot", conditions, moments).tested


def test_a_take_off_before_a_flat_wall_gives_metres_through_the_full_link(engine):
    """Vision alone takes this climb for a turn of 8 degrees."""
    engine.spec, engine.runtime.flaws = (
        replace(engine.spec, size=Size(224, 168)),
        Flaws(blur_px=1, seed=7),
    )
    conditions = Conditions()
    scenario = replace(scenarios.draw("unseen", 7, conditions), end_s=7.0)
    moments = Flight(scenario, "px4", conditions, Config(), engine).fly()
    assert sum(not each.problem for each in moments[-60:]) > 30


def test_a_vehicle_that_is_never_let_go_is_no_success(engine, monkeypatch):
    monkeypatch.setattr(Flight, "_finish_pass", lambda flight: None)  # so there is never a scan
    scenario = scenarios.draw("ahead", 0, QUICK)
    outcome = judge(scenario, "px4", QUICK, Flight(scenario, "px4", QUICK, Config(), engine).fly())
    assert (outcome.tested, outcome.needless_stops, outcome.entered_hold) == (False, 1, False)


def test_the_speed_falls_until_nothing_collides(tmp_path, monkeypatch):
    def fly(flight):
        clearance_m = 3.5 - flight._scenario.speed_m_s
        return [
            flight._steer(99)._replace(place_m=[3, 0, 1], speed_m_s=2.5, clearance_m=clearance_m)
        ]

    monkeypatch.setattr(Flight, "fly", fly)
    monkeypatch.setattr(campaign.sections, "sections", lambda *_: [])
    succeed(*SIMULATE, "--kind", "speed", "--autopilot", "px4", "--flights", 2, "--out", tmp_path)
    assert [each["stick_m_s"] for each in metrics(tmp_path)["flights"]] == [5, 4, 3, 3]
    safe = {"stick_m_s": 3, "flown_m_s": 2.5, "tested": 2}
    assert metrics(tmp_path)["highest_safe_speed"] == {"px4": safe}


def test_resuming_flies_only_what_is_missing_and_only_with_the_same_setup(tmp_path):
    words = *SIMULATE, *CONTROL, "--out", tmp_path
    succeed(*words, "--flights", 1)
    assert "already exists" in refuse(*words)
    assert "seed 0, not 1" in refuse(*words, "--resume", "--seed", 1)
    assert "scan-off 0" not in succeed(*words, "--flights", 2, "--resume")
    assert [each["index"] for each in metrics(tmp_path)["flights"]] == [0, 1]
    (tmp_path / "worst.mp4").write_text("mine")
    assert "not replaced" in refuse(*words, "--overwrite")
