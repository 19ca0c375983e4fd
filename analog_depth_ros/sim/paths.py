"""Flights as pilots fly them: world_from_body by time, with the lean and wobble of a multirotor."""

from collections.abc import Callable, Sequence

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.poses import rigid, rotation_from_vector

GRAVITY = 9.81
Waypoint = tuple[float, float, float, float, float]  # time (s), x, y, z (m), yaw (degrees)

# Take off, hover for 20 s, yaw, fly, hover, land.
ORDINARY: list[Waypoint] = [
    (0.5, 0, 0, 0.1, 90),
    (3, 0, 0, 1.3, 90),
    (23, 0, 0, 1.3, 90),
    (26, 0, 0, 1.3, 0),
    (32, 6, 0, 1.3, 0),
    (37, 6, 0, 1.3, 0),
    (40, 6, 0, 0.1, 0),
]


def through(waypoints: Sequence[Waypoint], seed: int = 0) -> Callable[[float], Array]:
    """It comes to rest at each waypoint, with the least jerk. Below 0.2 m it is on the ground."""
    times, places = np.hsplit(np.array(waypoints, float), [1])
    random = np.random.default_rng(seed)
    rates, phases = random.uniform(0.5, 3, (3, 4)), random.uniform(0, 2 * np.pi, (3, 4))

    def place(time_s: float) -> Array:
        share = ((time_s - times[:-1]) / np.diff(times, axis=0)).clip(0, 1)
        eased = share**3 * (10 - 15 * share + 6 * share**2)
        planned: Array = places[0] + (eased * np.diff(places, axis=0)).sum(0)
        wobble: Array = np.sin(rates * time_s + phases).sum(0) * (0.008, 0.008, 0.005, 0.3)
        wobble *= min(1.0, max(0.0, 5 * float(planned[2]) - 1))
        flown: Array = planned + wobble
        return flown

    def pose(time_s: float) -> Array:
        before, now, after = (place(time_s + step) for step in (-0.1, 0, 0.1))
        x, y, _, _ = (before - 2 * now + after) / 0.1**2 / GRAVITY
        lean, yaw = rotation_from_vector(np.array([[-y, x, 0], [0, 0, np.radians(now[3])]]))
        return rigid(lean @ yaw, now[:3])

    return pose
