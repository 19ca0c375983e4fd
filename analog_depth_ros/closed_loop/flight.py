"""One flight: camera, pipeline, MAVLink, autopilot model and vehicle, on a simulated clock."""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.autopilot.relay import Offer, Relay
from analog_depth_ros.closed_loop.avoidance import MODELS, Avoidance
from analog_depth_ros.closed_loop.conditions import Conditions
from analog_depth_ros.closed_loop.feed import Exposure, Feed
from analog_depth_ros.closed_loop.scenarios import LANE_END_M, Scenario, distance_to
from analog_depth_ros.closed_loop.vehicle import Odometry, Vehicle
from analog_depth_ros.closed_loop.wire import Wire, stamp_ns
from analog_depth_ros.engines.engine import Engine
from analog_depth_ros.files.images import encode
from analog_depth_ros.geometry.poses import heading
from analog_depth_ros.obstacles.scan import SCAN_PERIOD_S, Scan
from analog_depth_ros.pipeline import Pipeline
from analog_depth_ros.recordings.encode import Presenter
from analog_depth_ros.settings import Config
from analog_depth_ros.video.preprocessor import Preprocessor

TICK_S = 0.016666667  # rounded up, so that three ticks fill the scan's period
POSE_RATE_HZ = 30
STOPPED_M_S = 0.1
OVERTIME_S = 10.0  # for a vehicle that still moves at the end, and so may yet collide


class Moment(NamedTuple):
    time_s: float
    place_m: Array  # (3,) the truth, as are the next three
    heading_rad: float
    speed_m_s: float
    clearance_m: float  # from the vehicle's rim to the nearest thing
    stick: Array  # (2,) the direction in the world that the pilot pushes in, or will
    ranges_m: Array  # as the autopilot model holds them
    warned_s: float | None
    in_hold: bool
    problem: str  # why the last picture gave no metres, or the pipeline gives no scan
    preview: bytes  # JPEG, of the last network pass


class Flight:
    def __init__(
        self,
        scenario: Scenario,
        autopilot: str,
        conditions: Conditions,
        config: Config,
        engine: Engine,
    ) -> None:
        self._scenario, self._conditions, size = scenario, conditions, engine.spec.size
        self._guarded = scenario.kind != "scan-off"
        self._vehicle = Vehicle(scenario, conditions.braking_m_s2)
        self._odometry, self._feed = Odometry(scenario), Feed(scenario, conditions, config, size)
        self._pipeline = Pipeline(config, Preprocessor(config, size, None, None), engine)
        self._presenter, self._relay = Presenter(config, size), Relay(config)
        self._avoidance = (MODELS[autopilot] if self._guarded else Avoidance)(conditions)
        self._wire = Wire(autopilot, self._avoidance, self._relay, self._pipeline.add_pose)
        self._in_network: list[Exposure] = []
        self._depth_problem, self._scan_problem, self._preview = "", "", b""

    def fly(self) -> list[Moment]:
        """Until a collision, the lane's end, or the pilot gives up."""
        scenario, moments = self._scenario, []
        overtime_s = 0 if scenario.kind == "lane" else OVERTIME_S
        for tick in range(math.ceil((scenario.end_s + overtime_s) / TICK_S)):
            if self._guarded:
                self._sense(tick)
            moments.append(now := self._steer(tick * TICK_S))
            gives_up = now.time_s >= scenario.end_s and now.speed_m_s < STOPPED_M_S
            if now.clearance_m <= 0 or has_arrived(scenario, now) or gives_up:
                break
        return moments

    def _sense(self, tick: int) -> None:
        def due(rate_hz: float) -> bool:
            return math.floor(tick * TICK_S * rate_hz) > math.floor((tick - 1) * TICK_S * rate_hz)

        time_s, pose = tick * TICK_S, self._vehicle.world_from_body
        if due(POSE_RATE_HZ):
            self._wire.send_pose(*self._odometry.estimate(pose, time_s), time_s)
        if due(self._conditions.camera_rate_hz):
            self._feed.expose(pose, time_s)
        if due(self._conditions.network_rate_hz):  # a pass takes its whole period
            self._finish_pass()
            self._in_network = self._feed.arrived(time_s)
        if due(1 / SCAN_PERIOD_S):
            self._offer_scan(stamp_ns(time_s))
        self._wire.receive(time_s)

    def _finish_pass(self) -> None:
        if self._in_network:
            *skipped, frame = map(self._feed.frame, self._in_network)
            result = self._pipeline.step(frame, skipped, with_scan=False)
            self._depth_problem = result.reason
            self._preview = encode(self._presenter.preview(result), ".jpg")

    def _offer_scan(self, now_ns: int) -> None:
        scan = self._pipeline.scan_at(now_ns)
        self._scan_problem = "" if isinstance(scan, Scan) else scan
        self._relay.offer(Offer.of(scan, self._pipeline.scanner.limits_m, now_ns))

    def _steer(self, time_s: float) -> Moment:
        scenario, vehicle, avoidance = self._scenario, self._vehicle, self._avoidance
        place_m, yaw = vehicle.world_from_body[:3, 3], heading(vehicle.world_from_body)
        stick = (scenario.aim_m - place_m[:2]) / math.dist(scenario.aim_m, place_m[:2])
        setpoint = np.zeros(2)
        if time_s >= scenario.push_s:
            to_body = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
            wanted = to_body @ stick * scenario.speed_m_s
            setpoint = to_body.T @ avoidance.limit(wanted, to_body @ vehicle.velocity, time_s)
        vehicle.advance(setpoint, time_s + TICK_S, TICK_S)
        return Moment(
            time_s,
            place_m,
            yaw,
            math.hypot(*vehicle.velocity),
            float(distance_to(scenario.scene, place_m)) - self._conditions.radius_m,
            stick,
            avoidance.ranges_m(time_s),
            self._wire.warned_s,
            avoidance.in_hold,
            str(self._depth_problem or self._scan_problem),
            self._preview,
        )


def has_arrived(scenario: Scenario, moment: Moment) -> bool:
    return scenario.kind == "lane" and bool(moment.place_m[0] >= LANE_END_M)
