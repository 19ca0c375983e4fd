"""One measurement of the scale: the trajectory from vision against the one that odometry reports.

Model: odometry's positions are vision's times one scale, at a delay that is known only roughly.
Odometry also wanders. Only the part across the direction of travel shows, as a disagreement, and
the part along it, which spoils the scale, is taken to be as large. It assumes that odometry is in
true metres.

Shapes: D trial delays, and K views of which the live one is the last.
"""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.estimation.bundle_adjustment import (
    Problem,
    RotationPrior,
    State,
    adjust,
    locate,
    misfit,
    network_prior,
    track_error,
)
from analog_depth_ros.estimation.mount import GLARING_RAD, MountEstimator
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.estimation.tracker import SLOTS
from analog_depth_ros.estimation.trajectories import (
    POSITION_SIGMA_M,
    Motion,
    from_odometry,
    from_vision,
    mean_square,
    new_share,
)
from analog_depth_ros.estimation.visual_odometry import ROTATION_DRIFT, DepthFit, Trajectory
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import rotation_angle
from analog_depth_ros.reasons import NO_REASON, Cause, Reason

# The noise of visual-inertial odometry over a few seconds, and how far beyond it a conflict begins.
ROTATION_SIGMA_RAD = math.radians(0.3)
ROTATION_LIMIT_RAD = math.radians(2.5)
ROTATION_LIMIT_SHARE = 0.2  # of the rotation, for a focal length that is off
DOUBTFUL_RAD = math.radians(1.5)  # from here on, vision is solved again
THREE_VIEWS_SIGMA = 0.16  # at least: so few hardly show whether odometry wanders
AS_GOOD = 1.2  # as a ratio of the errors of the tracks
EXPECTED_TRACK_COST = 0.36  # the mean of log(1 + χ² / 4) with two degrees of freedom
SMALLEST_JUMP_M, SMALLEST_CONFLICT_M, CLEAR_TRAVEL_M = 0.08, 0.12, 0.1
MAX_DISAGREEMENT = 0.35  # the trajectories' distance from each other, over their length
VISION_DISAGREEMENT = 0.08  # so much of it is vision's own
# Until the flight shows otherwise, odometry is taken to wander this fast.
FIRST_WANDER_M_S, FIRST_WANDER_WEIGHT_S = 0.04, 0.0005
MOUNT_DOUBT_S = 1.0
WANDER_MEMORY_S, WANDER_CAUTION_S = 20.0, 5.0
CONFLICTS = {Cause.STUCK_ODOMETRY, Cause.ROTATION_CONFLICT, Cause.DIRECTION_CONFLICT}
LITTLE_MOTION = Reason(Cause.LITTLE_MOTION)


class Refinement(NamedTuple):
    """What odometry's rotations change in a fit from vision alone."""

    warp: Array | float = 0.0
    inverse_depth: Array | float = 1.0  # a factor for each of the tracker's slots
    misfit: float = 0.0  # of the network's shape
    ids: Array | int = -1  # of the tracks that were in the slots

    @classmethod
    def of(cls, trajectory: Trajectory, refined: State) -> "Refinement":
        factors = np.ones(SLOTS)
        factors[trajectory.slots] = refined.inverse_depth / trajectory.state.inverse_depth
        warp = refined.warp - trajectory.state.warp
        return cls(warp, factors, misfit(trajectory.problem, refined), trajectory.ids)

    def applied(self, fit: DepthFit, ids: Array) -> DepthFit:
        if landmarks := fit.landmarks:
            factors = np.where(ids == self.ids, self.inverse_depth, 1)
            landmarks = landmarks._replace(inverse_depth=landmarks.inverse_depth * factors)
        return fit._replace(warp=fit.warp + self.warp, landmarks=landmarks)


class Measurement(NamedTuple):
    median_depth_m: float
    sigma: float
    share: float  # of the trajectory that no earlier measurement has used
    exposure: float  # the variance that each (m/s)² of wander gives it
    refinement: Refinement


class Comparison(NamedTuple):
    """Errors and lengths are mean squares over the views."""

    vision: Motion
    reported: Motion
    scales: Array  # (D,) metres in a unit
    travelled: float
    position_error: float
    rotation_error: float
    turned_since: float  # radians from the views that make the baseline to the live one
    weights: Array  # (D,) how likely each delay is


class ScaleMeasurer:
    def __init__(self, odometry: PoseBuffer, mount: MountEstimator) -> None:
        self._odometry, self._mount = odometry, mount
        self._vision_misled = False  # at the last keyframe
        self._forget_wander()

    def _forget_wander(self) -> None:
        # Sums over time: of the squared error along one axis, of the windows' spread, and of 1.
        self._wander = FIRST_WANDER_WEIGHT_S * np.array([FIRST_WANDER_M_S**2, 1, 0])

    @property
    def wander(self) -> float:
        """Odometry's squared error of velocity along one axis, as far as it has shown."""
        squares, spreads, seconds = self._wander.tolist()
        # Wander changes slowly, so a few seconds of it may have run along the path by chance.
        return float(squares / spreads * (2 + WANDER_CAUTION_S / (seconds + 1)))

    def measure(self, trajectory: Trajectory, exposed_ns: int) -> Measurement | Reason:
        stamps = np.append(trajectory.stamps_ns, exposed_ns)
        reported, used = from_odometry(stamps, self._odometry)
        if used.sum() < 3 or not used[-1]:
            return LITTLE_MOTION
        found = self._compare(reported, trajectory.state, used)
        if jump := _first_after_jump(found, stamps[used], self._odometry):
            used[np.flatnonzero(used)[:jump]] = False
            if used.sum() < 3:
                return Reason(Cause.SMALL_JUMP)
            found = self._compare(reported, trajectory.state, used)
        if not (start := self._best_fit(trajectory, reported, found, used)):
            return LITTLE_MOTION
        if start is not trajectory.state:
            found = self._compare(reported, start, used)
        if self._update_mount(found, stamps[used]):
            reported, _ = from_odometry(stamps, self._odometry)
            found = self._compare(reported, start, used)
        if conflict := _conflict(found):
            return conflict
        # In images, a sideways step looks much like a turn, and a small lens error tips the
        # balance. Odometry's rotations decide between the two, if they explain the tracks.
        prior = _rotation_prior(reported, found, used)
        state, covariance = adjust(trajectory.problem, start, prior)
        found = self._compare(reported, state, used)
        unit_m = float(found.weights @ found.scales)
        vision_m2 = unit_m**2 * _position_variance(trajectory.problem, state, covariance, used)
        odometry_m2 = self._odometry_variance(found, stamps[used], vision_m2)
        if failure := _path_failure(found, odometry_m2):
            return failure
        mean, variance = self._log_scale(found, state, covariance, used, odometry_m2)
        exposure = (stamps[used] - exposed_ns).var() / SECOND**2 / found.travelled
        share, refinement = new_share(stamps[used]), Refinement.of(trajectory, state)
        return Measurement(math.exp(mean), math.sqrt(variance), share, exposure, refinement)

    def _best_fit(
        self, trajectory: Trajectory, reported: Array, found: Comparison, used: Array
    ) -> State | None:
        """Before a flat wall, vision alone can settle many degrees off, and fit nearly as well.

        A frame that the network skipped then has no depth to start again from.
        """
        if found.rotation_error < DOUBTFUL_RAD**2:
            self._vision_misled = False
            return trajectory.state
        if self._vision_misled and not trajectory.with_network:
            return None
        error, led = _led_by(_rotation_prior(reported, found, used), trajectory)
        own_error = track_error(trajectory.problem, trajectory.state)
        self._vision_misled = error < own_error * (AS_GOOD if _conflict(found) else 1)
        return led if self._vision_misled else trajectory.state

    def _update_mount(self, found: Comparison, stamps_ns: Array) -> bool:
        was_declared = self._odometry.body_from_camera is self._odometry.declared_mount
        changed = self._mount.update(found.vision, found.reported, stamps_ns)
        if changed and was_declared and rotation_angle(self._mount.correction) > GLARING_RAD:
            self._forget_wander()  # what passed for it was the wrong mount
        return changed

    def _log_scale(
        self, found: Comparison, state: State, covariance: Array, used: Array, odometry_m2: float
    ) -> tuple[float, float]:
        """Its mean and variance."""
        units, by_pose = found.vision.positions, np.zeros((len(state.poses), 6))
        by_pose[used[:-1], :3] = (state.poses[used[:-1], :3, :3] @ units[:-1, :, None])[..., 0]
        gradient = np.append(by_pose, np.zeros(3)) / (units**2).sum()
        logs = np.log(found.scales.clip(1e-6))
        mean = found.weights @ logs
        variance = (
            1.5 * gradient @ covariance @ gradient  # errors along a track are not independent
            + found.weights @ (logs - mean) ** 2
            + (0.1 * found.position_error + odometry_m2) / found.travelled
            + (ROTATION_DRIFT * found.turned_since) ** 2  # the baseline saw other landmarks
            # For a moment, odometry that slides sideways looks like a camera that is turned.
            + rotation_angle(self._mount.correction) ** 2
            * math.exp(-self._wander[2] / MOUNT_DOUBT_S)
        )
        return float(mean), max(variance, THREE_VIEWS_SIGMA**2 * (used.sum() == 3))

    def _compare(self, reported: Array, state: State, used: Array) -> Comparison:
        vision, odometry = Motion.of(from_vision(state.poses)[used]), Motion.of(reported[:, used])
        units, metres = vision.positions, odometry.positions
        scales = (metres * units).sum((1, 2)) / ((units * units).sum() + 1e-12)
        position_errors = mean_square(metres - scales[:, None, None] * units)
        rotation_errors = mean_square(odometry.rotations - vision.rotations)
        cost = np.log(position_errors + POSITION_SIGMA_M**2)
        cost += np.log(rotation_errors + math.radians(0.25) ** 2)
        cost = cost * min(len(units) - 1, 4) + self._mount.delay_cost
        weights = np.exp((cost.min() - cost) / 2)
        weights /= weights.sum()
        errors = mean_square(metres) + 1e-12, position_errors, rotation_errors
        travelled, position_error, rotation_error = (weights @ each for each in errors)
        angles = np.linalg.norm(vision.rotations - vision.rotations[-1], axis=1)
        turned = np.average(angles, weights=(units * units).sum(1) + 1e-12)
        return Comparison(
            vision, odometry, scales, travelled, position_error, rotation_error, turned, weights
        )

    def _odometry_variance(self, found: Comparison, stamps_ns: Array, vision_m2: float) -> float:
        """Along one axis in this window: by its error of velocity in all, or as it states."""
        times_s = (stamps_ns - stamps_ns[-1]) / SECOND
        spread = float(times_s.var())
        # Noise from pose to pose averages out over the views, and wander does not.
        noise = min(self._odometry.noise_m(*stamps_ns[[0, -1]]) ** 2, found.position_error / 2)
        explained = VISION_DISAGREEMENT**2 * found.travelled + 2 * POSITION_SIGMA_M**2 + 3 * noise
        explained += vision_m2  # or a noisy link would pass for wander
        self._wander *= math.exp(times_s[-2] / WANDER_MEMORY_S)
        self._wander -= times_s[-2] * np.array(
            [max(0, found.position_error - explained) / 2, spread, 1]
        )
        stated = self._odometry.position_variance(*stamps_ns[[0, -1]])
        return POSITION_SIGMA_M**2 + noise / len(stamps_ns) + max(self.wander * spread, stated)


def _position_variance(problem: Problem, state: State, covariance: Array, used: Array) -> float:
    """Of the typical view, over the three axes, for tracks as noisy as these have turned out."""
    assumed = covariance.diagonal()[:-3].reshape(-1, 6)[used[:-1], :3].sum(1).mean()
    return float(assumed) * (track_error(problem, state) - 1) / EXPECTED_TRACK_COST


def _rotation_prior(reported: Array, found: Comparison, used: Array) -> RotationPrior:
    known = used[:-1].astype(float)
    information = (np.diag(known) - np.outer(known, known) / used.sum()) / ROTATION_SIGMA_RAD**2
    return RotationPrior(reported[found.weights.argmax(), :-1, :3, :3].swapaxes(1, 2), information)


def _led_by(prior: RotationPrior, trajectory: Trajectory) -> tuple[float, State]:
    """The better of two fits with odometry's rotations, and its error: one goes on from vision's
    own, and one starts again from the network's depth."""
    problem, fits = trajectory.problem, []
    inverse_depth = network_prior(problem.network, problem.seen.rays, problem.warp)
    poses, _errors = locate(problem.seen, inverse_depth, prior.view_from_anchor)
    for state in (trajectory.state, State(poses, inverse_depth, problem.warp)):
        for _ in range(2):
            state, _covariance = adjust(problem, state, prior)
        fits.append((track_error(problem, state), state))
    return min(fits, key=lambda fit: fit[0])


def _first_after_jump(found: Comparison, stamps_ns: Array, odometry: PoseBuffer) -> int:
    """The first view after a step that only odometry made, too small for its own check; or 0."""
    reported = np.diff(found.reported.positions[found.weights.argmax()], axis=0)
    shown = np.diff(found.vision.positions, axis=0)
    scale = median((reported * shown).sum(1) / ((shown * shown).sum(1) + 1e-12))
    errors = np.linalg.norm(reported - scale * shown, axis=1)
    for index in np.flatnonzero(errors > max(SMALLEST_JUMP_M, 4 * median(errors)))[::-1]:
        if odometry.largest_surprise_m(*stamps_ns[index : index + 2]) > errors[index] / 2:
            return int(index) + 1
    return 0


def _conflict(found: Comparison) -> Reason:
    turned, error = math.sqrt(mean_square(found.vision.rotations)), math.sqrt(found.rotation_error)
    # In a turn on the spot, vision makes up some travel.
    if (
        found.travelled < 0.002**2
        and math.sqrt(mean_square(found.vision.positions)) > 0.02 + turned / 2
    ):
        return Reason(Cause.STUCK_ODOMETRY)
    if error > ROTATION_LIMIT_RAD + ROTATION_LIMIT_SHARE * turned:
        return Reason(Cause.ROTATION_CONFLICT, math.degrees(error))
    return NO_REASON


def _path_failure(found: Comparison, odometry_m2: float) -> Reason:
    """Why the two paths give no scale, if they do not."""
    disagreement = found.position_error / found.travelled
    if found.weights @ (found.scales <= 0) > 0.01 or disagreement > MAX_DISAGREEMENT**2:
        if found.position_error > SMALLEST_CONFLICT_M**2:
            return Reason(Cause.DIRECTION_CONFLICT)
        # Ordinary wander explains less than that, and says nothing against a known scale.
        wander = Reason(Cause.UNSURE_ODOMETRY, math.sqrt(found.position_error))
        return wander if found.travelled > CLEAR_TRAVEL_M**2 else LITTLE_MOTION
    if CLEAR_TRAVEL_M**2 < found.travelled < odometry_m2 / MAX_DISAGREEMENT**2:
        return Reason(Cause.UNSURE_ODOMETRY, math.sqrt(odometry_m2))
    return NO_REASON
