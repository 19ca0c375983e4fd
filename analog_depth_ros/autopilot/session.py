"""The MAVLink conversation with one autopilot. It reads no clock, and opens no port."""

import logging
import math
import struct
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from analog_depth_ros.autopilot import parameters
from analog_depth_ros.autopilot.alerts import ScanAlerts, ScanLog
from analog_depth_ros.autopilot.clock import BootClock
from analog_depth_ros.autopilot.poses import MICROSECOND, AddPose, MavlinkPoses, ResetGate
from analog_depth_ros.autopilot.relay import SECTOR_DEG, Relay
from analog_depth_ros.frames import SECOND
from analog_depth_ros.obstacles.scan import SCAN_PERIOD_S

log = logging.getLogger(__name__)

PX4, ARDUPILOT = mavlink.MAV_AUTOPILOT_PX4, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
NAMES = {PX4: "PX4", ARDUPILOT: "ArduPilot"}
STREAMS_HZ = {
    PX4: {mavlink.MAVLINK_MSG_ID_ODOMETRY: 30},
    ARDUPILOT: {
        mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED: 30,
        mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: 50,
    },
}
LOST = {
    PX4: "No obstacle scan",
    ARDUPILOT: "No obstacle scan: avoidance is OFF",
}
BACK = "Obstacle scan is on"
SILENCE_S = 5.0
SYNC_PERIOD_S = 0.1
REQUEST_PERIOD_S = 2.0
MIN_POSE_RATE_HZ = 15
PARAMETER_TRIES = 5


class Session:
    def __init__(self, port: Any, relay: Relay, add_pose: AddPose) -> None:
        """`port` has a `write` for bytes."""
        self._mav = mavlink.MAVLink(port, 1, mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE)
        self._mav.robust_parsing = True
        self._relay, self._gate = relay, ResetGate(relay.poses.add, add_pose)
        self._forget_autopilot()

    def _forget_autopilot(self) -> None:
        self._target: tuple[int, int] | None = None  # system and component
        self._kind, self._armed, self._heard_ns = PX4, False, 0
        self._clock, self._poses, self._pose_count = BootClock(), MavlinkPoses(), 0
        self._alerts, self._scan_log = ScanAlerts(), ScanLog()
        self._version: tuple[int, int] | None = None
        self._values: dict[str, float] = {}
        self._wrong: dict[str, str] = {}
        self._requests, self._slow = 0, False
        self._done_ns: dict[str, int] = {}

    def receive(self, data: bytes, now_ns: int) -> None:
        for message in self._mav.parse_buffer(data) or ():
            sender = message.get_srcSystem(), message.get_srcComponent()
            if (
                not self._target
                and message.get_type() == "HEARTBEAT"
                and message.autopilot in NAMES
            ):
                self._target, self._kind = sender, message.autopilot
                self._mav.srcSystem = sender[0]
                log.info("Connected to %s, system %d.", NAMES[self._kind], sender[0])
            if sender == self._target:  # ground stations, cameras and other drones share links
                self._heard_ns = now_ns
                self._handle(message, now_ns)

    def _handle(self, message: Any, now_ns: int) -> None:
        kind = message.get_type()
        if kind == "HEARTBEAT":
            armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            if armed and not self._armed:
                self._alerts = ScanAlerts()
                self._tell_wrong(self._wrong)
            self._armed = armed
        elif kind == "TIMESYNC" and message.tc1 == 0:
            self._mav.timesync_send(now_ns, message.ts1)
        elif kind == "TIMESYNC":
            self._clock.answered(message.ts1, message.tc1, now_ns)
        elif kind == "AUTOPILOT_VERSION":
            self._version = divmod(message.flight_sw_version >> 16, 256)
            self._check_parameters()
        elif kind == "PARAM_VALUE":
            value = message.param_value
            if self._kind == PX4 and message.param_type == mavlink.MAV_PARAM_TYPE_INT32:
                (value,) = struct.unpack("<i", struct.pack("<f", value))  # ArduPilot casts instead
            if math.isfinite(value):
                self._values[message.param_id] = value
                self._check_parameters()
        for pose in self._poses.read(message):
            self._pose_count += 1
            stamp_ns = self._clock.stamp_ns(pose.stamp_ns, now_ns)
            self._gate.add(pose._replace(stamp_ns=stamp_ns), self._poses.world)

    def send(self, now_ns: int) -> None:
        """Whatever is due. Call it several times in each `SCAN_PERIOD_S`."""
        if self._target and abs(now_ns - self._heard_ns) > SILENCE_S * SECOND:
            log.warning("%s has fallen silent. Waiting for it.", NAMES[self._kind])
            self._forget_autopilot()
        if self._due("heartbeat", 1.0, now_ns):  # also to nobody, since a UDP server waits for it
            kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
            self._mav.heartbeat_send(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE)
        if not self._target:
            return
        if self._due("sync", SYNC_PERIOD_S, now_ns):
            self._clock.asked(now_ns)
            self._mav.timesync_send(0, now_ns)
        if self._due("scan", SCAN_PERIOD_S, now_ns):
            self._send_scan(now_ns)
        if self._due("requests", REQUEST_PERIOD_S, now_ns):
            self._request_streams(self._target)
            self._request_parameters(self._target)
            self._requests += 1

    def close(self) -> None:
        if self._armed:
            self._tell(LOST[self._kind])

    def _due(self, task: str, period_s: float, now_ns: int) -> bool:
        done_ns = self._done_ns.get(task)
        if due := done_ns is None or not 0 <= now_ns - done_ns < period_s * SECOND:
            self._done_ns[task] = now_ns
        return due

    def _send_scan(self, now_ns: int) -> None:
        fields, problem = self._relay.message(now_ns, unknown_is_clear=self._kind == ARDUPILOT)
        self._scan_log.update(problem, now_ns)
        if self._armed and self._alerts.due(bool(problem), now_ns):
            self._tell(LOST[self._kind] if problem else BACK, urgent=bool(problem))
        # On an all-unknown scan PX4 stops without going into Hold, and ArduPilot can arm. In the
        # air ArduPilot would take it for a clear way, and fly into the wall that it has stopped at.
        blind_flight = problem and self._armed and self._kind == ARDUPILOT
        if sent := self._relay.remembered(now_ns) if blind_flight else fields:
            self._mav.obstacle_distance_send(
                now_ns // MICROSECOND, increment=SECTOR_DEG, increment_f=SECTOR_DEG, **sent
            )

    def _request_streams(self, target: tuple[int, int]) -> None:
        """Again whenever they are slow: a reboot or a ground station undoes a request."""
        rate_hz, self._pose_count = self._pose_count / REQUEST_PERIOD_S, 0
        slow = rate_hz < MIN_POSE_RATE_HZ
        if slow or not self._requests:
            for stream, wanted_hz in STREAMS_HZ[self._kind].items():
                self._command(target, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, stream, 1e6 / wanted_hz)
        if slow and self._requests and not self._slow:
            log.warning(
                "%s sends %g poses a second. Check its position estimate, and the baud rate.",
                NAMES[self._kind],
                rate_hz,
            )
        self._slow = slow and self._requests > 0

    def _request_parameters(self, target: tuple[int, int]) -> None:
        unread = parameters.unread(self._needs(), self._values)
        versionless = self._kind == PX4 and not self._version
        if self._requests < PARAMETER_TRIES:
            if versionless:
                version = mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION
                self._command(target, mavlink.MAV_CMD_REQUEST_MESSAGE, version)
            for name in (name for need in unread for name in need.names):
                self._mav.param_request_read_send(*target, name.encode(), -1)
        elif self._requests == PARAMETER_TRIES:
            names = [need.names[0] for need in unread] + ["PX4's version"] * versionless
            if names:
                log.warning("Could not read %s. See docs/autopilots.md.", ", ".join(names))
            elif not self._wrong:
                log.info("The parameters that avoidance needs are right.")

    def _needs(self) -> list[parameters.Need]:
        px4 = self._kind == PX4
        return parameters.px4_needs(self._version) if px4 else parameters.ARDUPILOT_NEEDS

    def _check_parameters(self) -> None:
        wrong = parameters.wrong(self._needs(), self._values)
        news = {name: text for name, text in wrong.items() if text != self._wrong.get(name)}
        for text in news.values():
            log.warning(text)
        self._tell_wrong(news)
        self._wrong = wrong

    def _tell_wrong(self, wrong: dict[str, str]) -> None:
        for name in wrong:
            self._tell(f"Obstacle avoidance: check {name}")

    def _tell(self, text: str, urgent: bool = True) -> None:
        severity = mavlink.MAV_SEVERITY_CRITICAL if urgent else mavlink.MAV_SEVERITY_NOTICE
        self._mav.statustext_send(severity, text.encode())

    def _command(
        self, target: tuple[int, int], command: int, first: int, second: float = 0
    ) -> None:
        self._mav.command_long_send(*target, command, 0, first, second, 0, 0, 0, 0, 0)
