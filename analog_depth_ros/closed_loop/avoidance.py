"""Models of how PX4 and ArduPilot limit the pilot's velocity. Neither is the autopilot's own code.

Velocities are (forward, left) in m/s. docs/simulation.md lists what the models leave out.
"""

import math
from typing import Any

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.autopilot.conversions import UNKNOWN_CM
from analog_depth_ros.closed_loop.conditions import Conditions
from analog_depth_ros.obstacles.sectors import DIRECTIONS, SECTOR_RAD, SECTORS

CLOCKWISE = DIRECTIONS * (1, -1)  # of the sectors in OBSTACLE_DISTANCE
TIMEOUT_S, HOLD_AFTER_S = 0.5, 5.0
PX4_JERK = 8.0  # m/s³, MPC_JERK_MAX
ARDUPILOT_FACES = 8
ARDUPILOT_BRAKING, ARDUPILOT_GAIN = 1.0, 1.0  # it plans with at most 1 m/s²; PSC_POSXY_P


class Avoidance:
    """Keeps the ranges, and limits nothing: an autopilot with its avoidance turned off."""

    in_hold = False

    def __init__(self, conditions: Conditions) -> None:
        self._conditions, self._heard_s = conditions, 0.0
        self._ranges_m, self._measured_s = np.full(SECTORS, np.nan), np.zeros(SECTORS)

    def receive(self, message: Any, time_s: float) -> None:
        cm = np.array(message.distances)
        taken, ranges_m = self._read(cm, message.min_distance, message.max_distance)
        self._ranges_m[taken], self._measured_s[taken] = ranges_m[taken], time_s
        self._heard_s = time_s

    def ranges_m(self, time_s: float) -> Array:
        """Clockwise from ahead, and NaN where there is none or it has expired."""
        return np.where(time_s - self._measured_s <= TIMEOUT_S, self._ranges_m, np.nan)

    def limit(self, wanted: Array, velocity: Array, time_s: float) -> Array:
        return wanted

    def _read(self, cm: Array, low_cm: int, high_cm: int) -> tuple[Array, Array]:
        """Which sectors a message replaces, and with what."""
        return np.ones(SECTORS, bool), np.where((low_cm <= cm) & (cm <= high_cm), cm / 100, np.nan)


class Px4Model(Avoidance):
    """Collision Prevention in Position mode, with CP_GO_NO_DATA and CP_GUIDE_ANG at 0."""

    def _read(self, cm: Array, low_cm: int, high_cm: int) -> tuple[Array, Array]:
        # "Clear" stays a range, so the sensor's reach limits the speed. One too near is no limit.
        return cm != UNKNOWN_CM, np.where(cm > low_cm, cm / 100, np.inf)

    def limit(self, wanted: Array, velocity: Array, time_s: float) -> Array:
        self.in_hold |= time_s - self._heard_s > HOLD_AFTER_S
        ranges_m, conditions = self.ranges_m(time_s), self._conditions
        if self.in_hold or np.isnan(ranges_m[sector_of(wanted)]):
            return np.zeros(2)
        delay_s = conditions.cp_delay_s + time_s - self._measured_s
        room_m = (ranges_m - conditions.keep_m - (CLOCKWISE @ velocity).clip(0) * delay_s).clip(0)
        # The speed v that stops within the room: v²/2a, plus 2va/jerk to swing the lean round.
        braking = conditions.braking_m_s2
        swing = 2 * braking**2 / PX4_JERK
        allowed = np.sqrt(swing**2 + 2 * braking * room_m) - swing
        closing = CLOCKWISE @ wanted
        too_fast = closing > allowed + 1e-6
        return wanted * float(np.min(allowed[too_fast] / closing[too_fast], initial=1))


class ArduPilotModel(Avoidance):
    """Simple avoidance in Loiter, with AVOID_BEHAVE at Stop. What is unknown counts as clear."""

    def limit(self, wanted: Array, velocity: Array, time_s: float) -> Array:
        room_m = max(self._boundary_m(wanted, time_s) - self._conditions.keep_m, 0.0)
        braking = min(ARDUPILOT_BRAKING, self._conditions.braking_m_s2)
        linear_m = braking / ARDUPILOT_GAIN**2  # nearer than this, speed is proportional to room
        allowed = ARDUPILOT_GAIN * room_m
        if room_m > linear_m:
            allowed = math.sqrt(2 * braking * (room_m - linear_m / 2))
        return wanted * min(1, allowed / max(math.hypot(*wanted), 1e-9))

    def _boundary_m(self, direction: Array, time_s: float) -> float:
        """To an octagon whose corners lie between the faces, each at the nearer one's range."""
        width, face_rad = SECTORS // ARDUPILOT_FACES, math.tau / ARDUPILOT_FACES
        faces_m = np.fmin.reduce(np.roll(self.ranges_m(time_s), width // 2).reshape(-1, width), 1)
        face, turn_rad = divmod(face_rad / 2 - math.atan2(direction[1], direction[0]), face_rad)
        left, own, right = faces_m.take(int(face) + np.arange(-1, 2), mode="wrap")
        corners_m = np.fmin(own, [left, right])
        if np.isnan(corners_m).all():
            return math.inf
        first, second = np.where(np.isnan(corners_m), corners_m[::-1], corners_m)
        across = math.sin(face_rad - turn_rad) / first + math.sin(turn_rad) / second
        return float(math.sin(face_rad) / across)


MODELS = {"px4": Px4Model, "ardupilot": ArduPilotModel}


def sector_of(direction: Array, heading_rad: float = 0.0) -> int:
    return round((heading_rad - math.atan2(direction[1], direction[0])) / SECTOR_RAD) % SECTORS
