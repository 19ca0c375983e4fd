"""From tracks and the network alone: a steady unit, and the camera's recent path in that unit.

Odometry plays no part here, which is what lets the two check each other afterwards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse
from analog_depth_ros.scale.adjust import LEAST_NEARNESS, Observations, adjust, locate, shifted
from analog_depth_ros.scale.tracker import Tracks

MIN_TRACKS = 12
MAX_VIEWS = 9
MAX_AGE_NS = 3 * SECOND  # odometry drifts, so older displacements say little
TRACK_SIGMA_PX = 0.35
FIRST_SHIFT, FIRST_SHIFT_SIGMA = 0.35, 0.25  # a room, where the far wall is three times the median


class Path(NamedTuple):
    """Recent views as the images place them, in median depths of the live view."""

    stamps_ns: Array  # (K,)
    live_from_view: Array  # (K, 4, 4)
    covariance: Array  # (3K, 3K) of the positions


class Anchor(NamedTuple):
    """Relative depth is `median_depth / shifted(network, shift)`."""

    median_depth: float
    shift: float
    slip: float | None = None  # how far the unit may have moved in this step; None if it was lost
    misfit: float = 0.0  # how badly the network's shape fits the tracked points
    path: Path | None = None


@dataclass
class View:
    stamp_ns: int
    tracks: Tracks
    view_from_live: Array
    steps: int = 0  # frames since; a track wanders a little with each


class Structure:
    def __init__(self, free_shift: bool) -> None:
        self._free_shift = free_shift
        self._median_depth = 1.0
        self._shift = FIRST_SHIFT if free_shift else 0.0
        self._shift_sigma = FIRST_SHIFT_SIGMA
        self._views: list[View] = []
        self._nearness = np.empty(0)

    def step(self, stamp_ns: int, tracks: Tracks, network: Array) -> Anchor:
        """`network` is the network's nearness at the tracks, over its median in the picture."""
        anchor = self._follow(stamp_ns, tracks, network) if self._views else None
        if anchor is None:
            self._views, self._shift_sigma = [], FIRST_SHIFT_SIGMA
            self._nearness = np.maximum(shifted(network, self._shift), LEAST_NEARNESS)
            anchor = Anchor(self._median_depth, self._shift)
        self._views.append(View(stamp_ns, tracks, np.eye(4)))
        return anchor

    def _follow(self, stamp_ns: int, tracks: Tracks, network: Array) -> Anchor | None:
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

        shift = self._carried_shift(network[shared], carried[shared])
        expected = np.maximum(shifted(network, shift), LEAST_NEARNESS)
        growth = float(np.median(expected[shared] / carried[shared]))
        views = self._recent_views(stamp_ns, tracks)
        poses = np.stack([view.view_from_live for view in views]) @ inverse(live_from_last)
        poses[:, :3, 3] /= growth
        solution = adjust(
            _observations(tracks, views),
            poses,
            np.where(shared, carried * growth, expected),
            network,
            shift,
            self._shift_sigma if self._free_shift else 1e-6,
        )
        ratios = np.log(solution.nearness[shared] / carried[shared])
        drift = np.median(ratios)
        if not np.isfinite(solution.covariance).all() or not np.isfinite(drift):
            return None

        for view, pose in zip(views, solution.poses, strict=True):
            view.view_from_live, view.steps = pose, view.steps + 1
        self._views, self._nearness, self._shift = views, solution.nearness, solution.shift
        self._median_depth *= float(np.exp(drift))
        self._shift_sigma = min(
            FIRST_SHIFT_SIGMA, float(np.sqrt(solution.covariance[-1, -1] + 0.1**2))
        )
        expected = np.maximum(shifted(network, solution.shift), LEAST_NEARNESS)
        positions = np.flatnonzero(np.arange(6 * len(views)) % 6 < 3)
        return Anchor(
            self._median_depth,
            solution.shift,
            slip=float(2 * np.median(abs(ratios - drift)) / np.sqrt(shared.sum())),
            misfit=float(np.median(abs(np.log(solution.nearness / expected))[shared])),
            path=Path(
                np.array([view.stamp_ns for view in views]),
                inverse(solution.poses),
                _turned(solution.covariance[np.ix_(positions, positions)], solution.poses),
            ),
        )

    def _carried_shift(self, network: Array, carried: Array) -> float:
        """The shift that keeps the tracked points in their shape, when there is no new parallax."""
        if not self._free_shift:
            return 0.0
        shifts = self._shift + np.linspace(-0.3, 0.3, 25)
        shifts = shifts[(shifts >= -0.5) & (shifts <= 0.9)]
        ratios = np.log(np.maximum(shifted(network, shifts[:, None]), LEAST_NEARNESS) / carried)
        middle = np.sort(ratios)[:, len(network) // 2, None]
        cost = np.minimum(abs(ratios - middle), 0.2).mean(1) + 0.01 * abs(shifts - self._shift)
        return float(shifts[cost.argmin()])

    def _recent_views(self, stamp_ns: int, tracks: Tracks) -> list[View]:
        """The last view, and earlier ones that still share tracks, spread evenly in time."""
        *earlier, last = self._views
        views = [
            view
            for view in earlier
            if stamp_ns - view.stamp_ns <= MAX_AGE_NS
            and tracks.shared_with(view.tracks).sum() >= MIN_TRACKS
        ] + [last]
        if len(views) > MAX_VIEWS:
            stamps = np.array([view.stamp_ns for view in views])
            del views[1 + int(np.argmin(stamps[2:] - stamps[:-2]))]
        return views


def _observations(tracks: Tracks, views: list[View]) -> Observations:
    variance = (TRACK_SIGMA_PX * tracks.pixel_angle) ** 2
    return Observations(
        tracks.rays,
        np.stack([view.tracks.rays.T[:2] for view in views]),
        np.stack(
            [tracks.shared_with(view.tracks) / (variance * (1 + view.steps / 2)) for view in views]
        ),
    )


def _turned(covariance: Array, view_from_live: Array) -> Array:
    """From each view's own axes to those of the live view."""
    turn = np.zeros_like(covariance)
    for index, pose in enumerate(view_from_live):
        turn[3 * index : 3 * index + 3, 3 * index : 3 * index + 3] = pose[:3, :3]
    turned: Array = turn.T @ covariance @ turn
    return turned
