"""The camera's trajectory from vision alone, and a steady unit for the network's depth.

Each frame is located among the landmarks, and the network's prediction is fitted to them. A bundle
adjustment refines both against up to nine keyframes, which stay for as long as they share tracks.
Surviving tracks keep the scale consistent. Odometry plays no part, so the two can check each other
afterwards. Constants without a reason beside them were tuned as docs/evaluation.md says.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.estimation.bundle_adjustment import (
    SHIFT_RANGE,
    Observations,
    Problem,
    State,
    adjust,
    locate,
    network_prior,
)
from analog_depth_ros.estimation.tracker import Tracks
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse, rigid, rotation_angle, vector_from_rotation
from analog_depth_ros.video.preprocessor import Picture

MIN_TRACKS = 12
MIN_OBSERVATIONS = 2
MAX_KEYFRAMES = 9
MAX_LOST_FRAMES = 2  # for so long, the tracker may still find its corners again
ADJUST_EVERY_NS = 0.15 * SECOND  # frames in between add little parallax, and are only located
# Keyframes go on for a while after the camera comes to rest. They show whether odometry rests too.
SETTLING_NS, SETTLING_STEP_NS = 3 * SECOND, 0.45 * SECOND
TRACK_SIGMA_PX, OUTLIER_SIGMAS = 0.6, 5
DEPTH_SLACK = 0.2  # or fast flight would strike out every near corner that the network misplaces
FIRST_SHIFT = 0.35  # a room whose far wall is at three times the median depth
WARP_SIGMA = np.array([0.2, 0.02, 0.02])
FIXED_WARP = np.full(3, 1e-6)
SLOPE_MEMORY = 0.85  # a network's error of slope fades as the view changes

WANDER = 0.15  # of a track's variance is added with each reference picture
ROTATION_DRIFT = 0.12  # of the unit, after a rotation of one radian
TRAVEL_DRIFT = 0.07  # and after a flight as long as the median depth


class Trajectory(NamedTuple):
    """The keyframes from vision alone, in median depths of the live view."""

    stamps_ns: Array  # (K,)
    problem: Problem
    state: State
    slots: Array  # (P,) of the problem's landmarks
    ids: Array  # of the live view's tracks, by slot
    with_network: bool  # or else the landmarks were their own prior
    views: list[Tracks]  # (K,)


class Landmarks(NamedTuple):
    """By the tracker's slots."""

    rays: Array
    inverse_depth: Array
    information: Array  # 1 / variance of log depth from parallax, and 0 for a corner out of sight


class DepthFit(NamedTuple):
    """Depth is `median_depth` over the network's inverse depth, warped."""

    median_depth: float
    warp: Array
    landmarks: Landmarks | None = None  # None if the tracks were lost, and the unit is only a guess
    trajectory: Trajectory | None = None  # at keyframes
    world_from_camera: Array | None = None  # in the same unit as `median_depth`
    drift: float = 0.0  # how far the unit may have moved in this step; infinite at a restart
    track_run: int = 0  # counts restarts, across which poses do not compare


@dataclass
class Keyframe:
    stamp_ns: int
    tracks: Tracks
    depth: Array  # of its landmarks, in the steady unit
    world_from_camera: Array
    view_from_live: Array

    def __post_init__(self) -> None:
        self.tracks = replace(self.tracks, ids=self.tracks.ids.copy())  # outliers are struck out


class VisualOdometry:
    def __init__(self, free_warp: bool) -> None:
        self._warp_sigma = WARP_SIGMA if free_warp else FIXED_WARP
        self._first_warp = np.array([FIRST_SHIFT * free_warp, 0, 0])
        self._adjust_every_ns = 0 if free_warp else ADJUST_EVERY_NS  # a warp changes with the view
        self.reset()

    def reset(self) -> None:
        self._fit = DepthFit(1.0, self._first_warp, world_from_camera=np.eye(4))
        self._keyframes: list[Keyframe] = []
        self._adjusted_ns = self._lost_frames = 0
        self._moved_ns = -math.inf

    def update(self, picture: Picture, tracks: Tracks, network: Array) -> DepthFit:
        """`network` is the network's inverse depth at the tracks, over the picture's median."""
        if self._keyframes and (fit := self._follow(picture, tracks, network)):
            self._fit, self._lost_frames = fit, 0
            return fit
        self._lost_frames += 1
        guess = DepthFit(self._fit.median_depth, self._fit.warp * (1, 0, 0))
        if self._keyframes and self._lost_frames <= MAX_LOST_FRAMES:
            return guess
        pose, inverse_depth = (
            self._fit.world_from_camera,
            network_prior(network, tracks.rays, guess.warp),
        )
        assert pose is not None
        self._ids = tracks.ids
        self._landmarks = Landmarks(tracks.rays, inverse_depth, np.zeros(len(network)))
        self._keyframes = [
            Keyframe(
                picture.exposed_ns, tracks, guess.median_depth / inverse_depth, pose, np.eye(4)
            )
        ]
        self._fit = guess._replace(
            world_from_camera=pose, drift=math.inf, track_run=self._fit.track_run + 1
        )
        return self._fit

    def update_without_depth(self, picture: Picture, tracks: Tracks) -> DepthFit | None:
        """For a frame that the network skipped. Only those that may become keyframes count."""
        due = self._keyframes and picture.exposed_ns - self._adjusted_ns >= ADJUST_EVERY_NS
        return self._follow(picture, tracks, None) if due else None

    def _follow(self, picture: Picture, tracks: Tracks, network: Array | None) -> DepthFit | None:
        shared = (tracks.ids >= 0) & (tracks.ids == self._ids)
        if shared.sum() < MIN_TRACKS:
            return None
        last = self._landmarks
        live_from_last, inliers = located(
            last.rays[shared], last.inverse_depth[shared], tracks.rays[shared], tracks
        )
        for keyframe in self._keyframes:  # a track that has slipped shows another point from now on
            keyframe.tracks.ids[np.flatnonzero(shared)[~inliers]] = -1
        shared[shared] = inliers
        keyframes = [
            each for each in self._keyframes if tracks.shared_with(each.tracks).sum() >= MIN_TRACKS
        ]
        if shared.sum() < MIN_TRACKS or not keyframes:
            return None
        # Landmarks are anchored in the live view. A hidden one keeps its predicted ray.
        visible, (rays, carried) = tracks.ids >= 0, moved(live_from_last, *last[:2])
        rays[visible], new, warp_sigma = tracks.rays[visible], visible & ~shared, self._warp_sigma
        with_network = network is not None
        if network is None:  # a new corner starts at the depth of the nearest landmark
            distances = np.linalg.norm(rays[new, None] - rays[shared], axis=2)
            network, growth, warp, warp_sigma = carried.copy(), 1.0, np.zeros(3), FIXED_WARP
            network[new] = carried[shared][distances.argmin(1)]
        else:
            growth, warp = self._refit(network[shared], rays[shared], carried[shared])
        inverse_depth = np.where(new, network_prior(network, rays, warp), carried * growth).clip(
            1e-3, 1e3
        )
        information = np.where(new, 0, last.information)
        poses = np.array([each.view_from_live for each in keyframes]) @ inverse(live_from_last)
        poses[:, :3, 3] /= growth

        is_keyframe, trajectory = self._is_keyframe(picture, tracks, keyframes), None
        if is_keyframe or picture.exposed_ns - self._adjusted_ns >= self._adjust_every_ns:
            slots, expected = np.flatnonzero(visible), warp * (1, SLOPE_MEMORY, SLOPE_MEMORY)
            problem = Problem(
                _observations(tracks, keyframes, slots), network[slots], expected, warp_sigma
            )
            state, _ = adjust(problem, State(poses, inverse_depth[slots], warp))
            if not np.isfinite(state.inverse_depth).all():
                return None
            inverse_depth *= median(state.inverse_depth / inverse_depth[slots])  # for hidden ones
            poses, inverse_depth[slots], warp, information[slots] = state
            information[slots] *= (problem.seen.precision > 0).sum(0) >= MIN_OBSERVATIONS
            self._adjusted_ns = picture.exposed_ns
            if is_keyframe:
                stamps = np.array([each.stamp_ns for each in keyframes])
                views = [each.tracks for each in keyframes]
                trajectory = Trajectory(
                    stamps, problem, state, slots, tracks.ids, with_network, views
                )
        self._ids, self._landmarks = (
            np.where(visible, tracks.ids, self._ids),
            Landmarks(rays, inverse_depth, information),
        )

        unit, drift = _unit(keyframes[-1], poses[-1], tracks, self._landmarks)
        pose = _place(keyframes, poses, unit)
        if is_keyframe:
            keyframes.append(
                Keyframe(picture.exposed_ns, tracks, unit / inverse_depth, pose, np.eye(4))
            )
        self._keyframes = _thinned(keyframes)
        landmarks = Landmarks(rays, inverse_depth, information * visible)
        return DepthFit(
            unit, warp, landmarks, trajectory, pose, drift * is_keyframe, self._fit.track_run
        )

    def _is_keyframe(self, picture: Picture, tracks: Tracks, keyframes: list[Keyframe]) -> bool:
        newest, now_ns = keyframes[-1], picture.exposed_ns
        waited_ns = now_ns - newest.stamp_ns
        if picture.repeated or (len(keyframes) == MAX_KEYFRAMES and waited_ns < ADJUST_EVERY_NS):
            return False
        renewed = tracks.shared_with(newest.tracks).sum() < 0.7 * (tracks.ids >= 0).sum()
        if renewed or tracks.moved_from(newest.tracks):
            self._moved_ns = now_ns
            return True
        return now_ns - self._moved_ns < SETTLING_NS and waited_ns >= SETTLING_STEP_NS

    def _refit(self, network: Array, rays: Array, carried: Array) -> tuple[float, Array]:
        """The factor and the warp that lay the new prediction over the points from before."""
        warp = self._fit.warp
        growth = median(network_prior(network, rays, warp) / carried)
        columns = np.stack([carried, network - 1, -rays[:, 0], -rays[:, 1]], 1)
        held = np.append(0, (0.1 / self._warp_sigma) ** 2)
        solution = before = np.append(growth, warp)
        for _ in range(2):
            miss = columns @ solution - network
            weighted = columns.T / (np.maximum(growth * carried, 0.3) ** 2 + (miss / 0.1) ** 2)
            solution = np.linalg.solve(
                weighted @ columns + np.diag(held), weighted @ network + held * before
            )
        warp = np.append(np.clip(solution[1], *SHIFT_RANGE), solution[2:])
        return median(network_prior(network, rays, warp) / carried), warp


def moved(view_from_source: Array, rays: Array, inverse_depth: Array) -> tuple[Array, Array]:
    """Landmarks' rays and inverse depth in another view."""
    points = rays @ view_from_source[:3, :3].T + inverse_depth[:, None] * view_from_source[:3, 3]
    points[:, 2] = z = np.maximum(points[:, 2], 0.05)
    return points / z[:, None], inverse_depth / z


def located(rays: Array, inverse_depth: Array, seen: Array, tracks: Tracks) -> tuple[Array, Array]:
    """The pose of the view in which landmarks have the rays `seen`, and which of them fit it."""
    precision = np.full((1, len(rays)), (TRACK_SIGMA_PX * tracks.pixel_angle) ** -2)
    (pose,), (errors,) = locate(Observations(rays, seen.T[None, :2], precision), inverse_depth)
    parallax = moved(pose, rays, inverse_depth)[0] - moved(pose, rays, 0 * inverse_depth)[0]
    return pose, errors < OUTLIER_SIGMAS**2 + DEPTH_SLACK**2 * (parallax**2).sum(1) * precision[0]


def _unit(
    newest: Keyframe, step: Array, tracks: Tracks, landmarks: Landmarks
) -> tuple[float, float]:
    """The median depth in the newest keyframe's unit, and the drift if this becomes the next."""
    both = tracks.shared_with(newest.tracks)
    _, there = moved(step, landmarks.rays[both], landmarks.inverse_depth[both])
    ratios = np.log(newest.depth[both] * there)
    scatter = 2 * median(abs(ratios - median(ratios))) / math.sqrt(len(ratios))
    # Motion adds scale drift: new landmarks have only the network's depth.
    by_motion = ROTATION_DRIFT**2 * rotation_angle(step) + TRAVEL_DRIFT**2 * np.linalg.norm(
        step[:3, 3]
    )
    return math.exp(median(ratios)), math.sqrt(scatter**2 + by_motion)


def _place(keyframes: list[Keyframe], view_from_live: Array, unit: float) -> Array:
    """Moves the keyframes to these poses, with the oldest held fixed. Gives world_from_live."""
    steady = rigid(view_from_live[:, :3, :3], unit * view_from_live[:, :3, 3])
    live: Array = keyframes[0].world_from_camera @ steady[0]
    for keyframe, pose, placed in zip(
        keyframes, view_from_live, live @ inverse(steady), strict=True
    ):
        keyframe.view_from_live, keyframe.world_from_camera = pose, placed
    return live


def _thinned(keyframes: list[Keyframe]) -> list[Keyframe]:
    """Less the one between the closest neighbours, so a hover never pushes out a baseline."""
    if len(keyframes) > MAX_KEYFRAMES:
        poses = np.array([each.view_from_live for each in keyframes])
        steps = poses[2:] @ inverse(poses[:-2])
        turns = vector_from_rotation(steps[:, :3, :3])
        distances = np.linalg.norm(np.hstack([steps[:, :3, 3], 0.2 * turns]), axis=1)
        del keyframes[1 + int(distances.argmin())]
    return keyframes


def _observations(tracks: Tracks, keyframes: list[Keyframe], slots: Array) -> Observations:
    shared = np.stack([tracks.shared_with(each.tracks)[slots] for each in keyframes])
    wander = np.array(
        [[1 + WANDER * (tracks.reference - each.tracks.reference)] for each in keyframes]
    )
    seen_at = np.stack([each.tracks.rays[slots].T[:2] for each in keyframes])
    variance = wander * (TRACK_SIGMA_PX * tracks.pixel_angle) ** 2
    return Observations(tracks.rays[slots], seen_at, shared / variance)
