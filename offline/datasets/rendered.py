"""Rendered outdoor flights, named like `rendered:0-7` or `rendered:8-9:fog`."""

import math
import re
from functools import lru_cache

import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.geometry.poses import rigid, rotation_from_vector
from analog_depth_ros.sim.flight import Flight
from analog_depth_ros.sim.scene import field
from offline.datasets.clip import Clip, Sample

PREFIX = "rendered:"
FRAMES, RATE_HZ, SPEED = 30, 2, 8.0
VISIBILITY_M = {"clear": 1500.0, "fog": 70.0}


def open_rendered(name: str, size: Size) -> list[Clip]:
    match = re.fullmatch(rf"{PREFIX}(\d{{1,4}})(?:-(\d{{1,4}}))?(?::(clear|fog))?", name)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise UserError(
            f"Rendered flights are named like rendered:0-7 or rendered:8:fog, not {name!r}."
        )
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1)
    return [_clip(seed, match[3] or "clear", size) for seed in seeds]


def _clip(seed: int, weather: str, size: Size) -> Clip:
    phases = np.random.default_rng([seed, 1]).uniform(0, 2 * math.pi, 5)

    def path(time_s: float) -> Array:
        sway, climb, *turn = np.sin(phases + time_s * np.array([0.5, 0.4, 0.9, 0.7, 0.6]))
        position = np.array([SPEED * time_s, 2 * sway, 6 + 3 * climb])
        return rigid(
            rotation_from_vector(np.array(turn) * (0.15, 0.15, 0.6) + (0, 0.1, 0)), position
        )

    flight = Flight(size, field(seed, VISIBILITY_M[weather]), path)
    poses = np.stack([path(number / RATE_HZ) @ flight.body_from_camera for number in range(FRAMES)])
    return Clip(
        f"{PREFIX}{seed}:{weather}",
        f"{PREFIX}{seed}",
        weather,
        flight.camera,
        RATE_HZ,
        range(FRAMES),
        lambda number, with_depth: _render(flight, number),
        True,
        poses,
    )


@lru_cache(maxsize=1024)
def _render(flight: Flight, number: int) -> Sample:
    return Sample(*flight.render(number / RATE_HZ)[:2])
