"""From tracks and the network alone: a steady unit, and the camera's recent path in that unit.

Odometry plays no part here, which is what lets the two check each other afterwards.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, middle
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse, turn_angle
from analog_depth_ros.scale.adjust import (
    SHIFT_RANGE,
    Observations,
    Problem,
    State,
    adjust,
    expected_nearness,
    locate,
)
from analog_depth_ros.scale.tracker import Tracks

MIN_TRACKS = 12
MIN_SIGHTINGS = 3
MAX_VIEWS = 9
MAX_AGE_NS = 3 * SECOND  # odometry drifts, so older displacements say little
ADJUST_EVERY_NS = 0.15 * SECOND  # frames in between add little parallax, and are only located
TRACK_SIGMA_PX = 0.6
FIRST_SHIFT = 0.35  # a room whose far wall is at three times the median depth
WARP_SIGMA = np.array([0.2, 0.05, 0.05])
TURN_SLIP = 0.12  # for a turn of one radian
SLOPE_MEMORY = 0.85  # a network's error of slope fades as the view changes


class Path(NamedTuple):
    """Recent views as the images place them, in median depths of the live view."""

    stamps_ns: Array  # (K,)
    problem: Problem
    state: State


class Points(NamedTuple):
    """The corners that enough views have placed."""

    rays: Array
    nearness: Array
    expected: Array  # the nearness that the network gives them
    slip: float  # how far the unit may have moved in this step


class Anchor(NamedTuple):
    """Depth is `median_depth` over the network's nearness, warped."""

    median_depth: float
    warp: Array
    points: Points | None = None  # None if the tracks were lost, and the unit is only a guess
    path: Path | None = None  # in the steps that adjust it


@dataclass
class View:
    stamp_ns: int
    tracks: Tracks
    view_from_live: Array
    steps: int = 0  # frames since; a track wanders a little with each


class Structure:
    def __init__(self, free_warp: bool) -> None:
        self._warp_sigma = WARP_SIGMA if free_warp else np.full(3, 1e-6)
        self._anchor = Anchor(1.0, np.array([FIRST_SHIFT * free_warp, 0, 0]))
        self._views: list[View] = []
        self._nearness = np.empty(0)
        self._placed = np.empty(0, bool)
        self._adjusted_ns = 0
        self._adjust_every_ns = 0 if free_warp else ADJUST_EVERY_NS  # a warp changes with the view

    def step(self, stamp_ns: int, tracks: Tracks, network: Array, repeated: bool) -> Anchor:
        """`network` is the network's nearness at the tracks, over its median in the picture."""
        # A repeated picture cannot be measured, so the adjustment waits a little for a new one.
        wait_ns = self._adjust_every_ns * (1 + repeated)
        due = len(self._views) < MAX_VIEWS or stamp_ns - self._adjusted_ns >= wait_ns
        if self._views and (anchor := self._follow(stamp_ns, tracks, network, due)):
            self._anchor = anchor
        else:
            self._anchor = Anchor(self._anchor.median_depth, self._anchor.warp * (1, 0, 0))
            self._views, self._nearness = (
                [],
                expected_nearness(network, tracks.rays, self._anchor.warp),
            )
        self._views.append(View(stamp_ns, tracks, np.eye(4)))
        return self._anchor

    def _follow(self, stamp_ns: int, tracks: Tracks, network: Array, due: bool) -> Anchor | None:
        last = self._views[-1]
        shared = tracks.shared_with(last.tracks)
        if shared.sum() < MIN_TRACKS:
            return None
        precision = shared[None] / (TRACK_SIGMA_PX * tracks.pixel_angle) ** 2
        seen = Observations(last.tracks.rays, tracks.rays.T[None, :2], precision)
        live_from_last, errors = locate(seen, self._nearness)
        shared &= errors < 100
        if shared.sum() < MIN_TRACKS:
            return None
        z = last.tracks.rays @ live_from_last[2, :3] + live_from_last[2, 3] * self._nearness
        carried = self._nearness / np.maximum(z, 0.05)

        growth, warp = self._refit(network[shared], tracks.rays[shared], carried[shared])
        views = self._recent_views(stamp_ns, tracks) if due else self._views
        poses = np.array([view.view_from_live for view in views]) @ inverse(live_from_last)
        poses[:, :3, 3] /= growth
        nearness = np.where(shared, carried * growth, expected_nearness(network, tracks.rays, warp))
        state, path = State(poses, nearness, warp), None
        if due:
            expected = warp * (1, SLOPE_MEMORY, SLOPE_MEMORY)
            problem = Problem(_observations(tracks, views), network, expected, self._warp_sigma)
            state, _ = adjust(problem, state)
            path = Path(np.array([view.stamp_ns for view in views]), problem, state)
            self._placed = (problem.seen.precision > 0).sum(0) >= MIN_SIGHTINGS
            self._adjusted_ns = stamp_ns
        else:
            self._placed &= shared
        ratios = np.log(state.nearness[shared] / carried[shared])
        change = middle(ratios)
        if not np.isfinite(ratios).all():
            return None

        for view, pose in zip(views, state.poses, strict=True):
            view.view_from_live, view.steps = pose, view.steps + 1
        self._views, self._nearness = views, state.nearness
        # A turn hands the unit on to new points through the network's shape alone.
        slip = math.hypot(
            2 * middle(abs(ratios - change)) / math.sqrt(len(ratios)),
            TURN_SLIP * math.sqrt(turn_angle(live_from_last)),
        )
        rays = tracks.rays[self._placed]
        expected = expected_nearness(network[self._placed], rays, state.warp)
        points = Points(rays, state.nearness[self._placed], expected, slip)
        return Anchor(self._anchor.median_depth * math.exp(change), state.warp, points, path)

    def _refit(self, network: Array, rays: Array, carried: Array) -> tuple[float, Array]:
        """The factor and the warp that lay the new prediction over the points from before."""
        warp = self._anchor.warp
        growth = middle(expected_nearness(network, rays, warp) / carried)
        columns = np.stack([carried, network - 1, -rays[:, 0], -rays[:, 1]], 1)
        held = np.append(0, (0.1 / self._warp_sigma) ** 2)
        fit = before = np.append(growth, warp)
        for _ in range(2):
            miss = columns @ fit - network
            weighted = columns.T / (np.maximum(growth * carried, 0.3) ** 2 + (miss / 0.1) ** 2)
            fit = np.linalg.solve(
                weighted @ columns + np.diag(held), weighted @ network + held * before
            )
        warp = np.append(np.clip(fit[1], *SHIFT_RANGE), fit[2:])
        return middle(expected_nearness(network, rays, warp) / carried), warp

    def _recent_views(self, stamp_ns: int, tracks: Tracks) -> list[View]:
        """The last view, and earlier ones that still share tracks, spread evenly in time."""
        *earlier, last = self._views
        views = [
            view
            for view in earlier
            if stamp_ns - view.stamp_ns <= MAX_AGE_NS
            and tracks.shared_with(view.tracks).sum() >= MIN_TRACKS
        ] + [last]
        while len(views) > MAX_VIEWS:
            stamps = np.array([view.stamp_ns for view in views])
            del views[1 + int(np.argmin(stamps[2:] - stamps[:-2]))]
        return views


def _observations(tracks: Tracks, views: list[View]) -> Observations:
    shared = np.stack([tracks.shared_with(view.tracks) for view in views])
    wander = np.array([[1 + view.steps / 2] for view in views])
    seen_at = np.stack([view.tracks.rays.T[:2] for view in views])
    variance = wander * (TRACK_SIGMA_PX * tracks.pixel_angle) ** 2
    return Observations(tracks.rays, seen_at, shared / variance)
