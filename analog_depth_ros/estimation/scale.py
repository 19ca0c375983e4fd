"""Whether a frame has metres, and how sure they are.

The scale is measured against odometry while the drone moves, and carried by visual odometry in
between. Where that has grown unsure, a view in the keyframe map or the floor gives it back.
"""

import math
from typing import NamedTuple

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.estimation.bundle_adjustment import network_prior
from analog_depth_ros.estimation.floor import Floor, floor_rays, seen_height
from analog_depth_ros.estimation.freeze_check import FreezeCheck
from analog_depth_ros.estimation.keyframe_map import KeyframeMap, MapKeyframe
from analog_depth_ros.estimation.mount import MountEstimator
from analog_depth_ros.estimation.pose_buffer import PoseBuffer
from analog_depth_ros.estimation.relative_depth import RelativeDepth
from analog_depth_ros.estimation.scale_filter import ScaleFilter
from analog_depth_ros.estimation.scale_measurement import (
    CONFLICTS,
    LITTLE_MOTION,
    Refinement,
    ScaleMeasurer,
)
from analog_depth_ros.estimation.tracker import Tracks
from analog_depth_ros.estimation.visual_odometry import DepthFit
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import inverse, upright_from_world
from analog_depth_ros.reasons import NO_REASON, Cause, Reason
from analog_depth_ros.video.preprocessor import Picture

MAX_SIGMA = 0.15  # what the scan's margin allows for
RECALL_SIGMA = 0.03  # what finding a keyframe again adds to its own
FLOOR_SIGMA, HEIGHT_SIGMA_M = 0.12, 0.03  # of a network's floor through a link, and of odometry's z
# A bed or a drifting z is wrong the same way in every view, and so never averages out.
FLOOR_BIAS, MAX_OUTWARD = 0.08, 0.1  # the least sigma that the floor gives; how far out it may pull
SUSPECT_NS = 2 * SECOND  # before a conflict shows, odometry has been wrong for a while
MODEL_TOLERANCE = 0.2  # between a metric model and odometry, as a log ratio


class Scale(NamedTuple):
    fit: DepthFit | None = None  # in metres
    sigma: float | None = None
    reason: Reason = NO_REASON


class Live(NamedTuple):
    """What the stages before have found out about the frame."""

    picture: Picture
    tracks: Tracks
    network: RelativeDepth
    fit: DepthFit
    exposed_ns: int  # with the measured delay
    jumps: int  # of odometry, counted before the pose was read
    pose: Array | None  # odometry's world_from_camera then
    body_from_camera: Array  # that the pose was read with; this frame may yet change it

    @property
    def world_from_body(self) -> Array | None:
        """The pose to store, since the camera's turns when the mount is measured."""
        return None if self.pose is None else self.pose @ inverse(self.body_from_camera)


class ScaleEstimator:
    """`metric_focal_px` is the model's, if its own metres are to be used."""

    def __init__(self, odometry: PoseBuffer, mount: MountEstimator, metric_focal_px: float) -> None:
        self._odometry, self._mount, self._metric_focal_px = odometry, mount, metric_focal_px
        self._measurer, self._map = ScaleMeasurer(odometry, mount), KeyframeMap()
        self._jumps, self._floor = odometry.jumps, Floor()
        self._model_conflict = NO_REASON
        self.reset()

    def reset(self) -> None:
        """The map stays: it is how the scale comes back after a lost link."""
        self._filter, self.freeze_check = ScaleFilter(), FreezeCheck(self._odometry)
        self._failure, self._conflict_ns = LITTLE_MOTION, -math.inf
        self._refinement, self._last_median = Refinement(), math.inf
        self._pulled = 0.0  # outwards by the floor, since the scale was last sure
        self._waiting: tuple[int, DepthFit] | None = None  # the last keyframe, for its odometry

    def forget_views(self) -> None:
        self._map, self._floor = KeyframeMap(), Floor()

    def update(self, live: Live) -> Scale:
        if not live.picture.optics.calibrated:
            return Scale(reason=Reason(Cause.NO_CALIBRATION))
        scale = self._from_odometry(live)
        if self._metric_focal_px:
            scale = self._from_model(live.network, scale)
        self.freeze_check.watch(live.tracks, live.exposed_ns)
        view = live.pose, live.body_from_camera, live.tracks, live.network
        if scale.fit and self.freeze_check.stale(*view, scale.fit):
            return Scale(reason=Reason(Cause.STUCK_PICTURE))
        if scale.fit and live.picture.still_s:
            return Scale(reason=Reason(Cause.STILL_PICTURE, live.picture.still_s))
        return scale

    def follow(self, picture: Picture, fit: DepthFit) -> None:
        """Takes in a step of visual odometry, and measures at its keyframes."""
        if self._odometry.jumps != self._jumps:
            self._jumps, self._floor = self._odometry.jumps, Floor()
            self._map.forget_poses()
        self._filter.predict(fit.drift)
        if math.isinf(fit.drift):
            self._waiting, self._refinement = None, Refinement()
        elif fit.trajectory and picture.optics.calibrated and not picture.time_guessed:
            self._waiting = picture.exposed_ns, fit
        if self._waiting and not self._odometry.missing(picture.exposed_ns):
            self._measure(*self._waiting)
            self._waiting = None

    def _from_model(self, network: RelativeDepth, measured: Scale) -> Scale:
        median_m = network.camera.fx / self._metric_focal_px / network.median_inverse
        if measured.fit and measured.sigma:
            ratio = median_m / measured.fit.median_depth
            if abs(math.log(ratio)) > max(MODEL_TOLERANCE, 2 * measured.sigma):
                self._model_conflict = Reason(Cause.MODEL_CONFLICT, ratio)
            elif abs(math.log(ratio)) < MODEL_TOLERANCE:
                self._model_conflict = NO_REASON
        if self._model_conflict:  # losing the measurement does not make the model right again
            return Scale(reason=self._model_conflict)
        return Scale(DepthFit(median_m, np.zeros(3)))

    def _from_odometry(self, live: Live) -> Scale:
        self.follow(live.picture, live.fit)
        fit = self._refinement.applied(live.fit, live.tracks.ids)
        missing = self._odometry.missing(live.exposed_ns)
        if live.picture.time_guessed and missing.cause is not Cause.NO_ODOMETRY:
            return Scale(reason=Reason(Cause.GUESSED_RATE))
        if fault := self._odometry.wrong_axes or self._mount.fault:
            return Scale(reason=fault)
        if fit.landmarks is None:
            return Scale(reason=missing or Reason(Cause.FEW_TRACKS))
        if not 0 <= live.picture.exposed_ns - self._conflict_ns < SECOND:
            self._recall(live, fit)
        if math.isinf(self._filter.variance):
            return Scale(reason=missing or self._failure)
        if fit.trajectory and live.pose is not None:
            self._use_floor(live.network, fit, upright_from_world(self._odometry.up) @ live.pose)

        # When a band of snow blinds the network, its whole picture tends to leap away.
        leap = math.log(max(1, fit.median_depth / self._last_median))
        self._last_median = fit.median_depth
        sigma = math.hypot(self._filter.sigma, self._refinement.misfit * 0.25, leap * 0.5)
        if sigma > MAX_SIGMA:
            return Scale(reason=Reason(Cause.UNCERTAIN_SCALE, sigma, missing or self._failure))
        fit = fit._replace(median_depth=math.exp(self._filter.log_scale) * fit.median_depth)
        if fit.trajectory and fit.landmarks:
            seen, (rays, inverse_depth, _) = live.tracks.ids >= 0, fit.landmarks
            points = rays[seen], inverse_depth[seen] / fit.median_depth
            self._map.add(
                MapKeyframe(
                    live.picture.exposed_ns,
                    live.tracks.texture,
                    *points,
                    self._filter.sigma,
                    live.world_from_body,
                )
            )
        return Scale(fit, sigma)

    def _measure(self, exposed_ns: int, fit: DepthFit) -> None:
        assert fit.trajectory
        found = self._measurer.measure(fit.trajectory, exposed_ns)
        self._failure = found if isinstance(found, Reason) else LITTLE_MOTION
        wander, conflict = self._measurer.wander, self._failure.cause in CONFLICTS
        if self._filter.reconsider(wander) > RECALL_SIGMA**2 or conflict:
            self._map.forget_since(exposed_ns - SUSPECT_NS)
            self._floor = Floor()
        if conflict:
            self._filter, self._conflict_ns = ScaleFilter(), exposed_ns
        elif not isinstance(found, Reason) and found.sigma < 2 * MAX_SIGMA:
            log_scale = math.log(found.median_depth_m / fit.median_depth)
            self._filter.fuse(log_scale, found.sigma, found.share, found.exposure)
            last, self._refinement = self._refinement, found.refinement
            if not fit.trajectory.with_network:  # a skipped frame says nothing of the network
                self._refinement = found.refinement._replace(warp=last.warp, misfit=last.misfit)

    def _recall(self, live: Live, fit: DepthFit) -> None:
        worthwhile = math.sqrt(max(0, self._filter.variance / 1.5 - RECALL_SIGMA**2))
        view = live.tracks, live.network.camera, live.world_from_body, live.body_from_camera
        if found := self._map.recall(*view, worthwhile):
            log_scale = math.log(
                median(_inverse_depth(live.network, fit, found.rays) / found.inverse_depth)
            )
            self._filter.fuse(log_scale, math.hypot(found.sigma, RECALL_SIGMA), share=0)

    def _use_floor(self, network: RelativeDepth, fit: DepthFit, pose: Array) -> None:
        rays, known_m = floor_rays(network.camera, pose), self._floor.height_m(pose)
        if not len(rays) or not (
            height := seen_height(rays, _inverse_depth(network, fit, rays), pose)
        ):
            return
        if not known_m or self._filter.sigma < 1.05 * self._floor.sigma:
            self._floor.learn(pose, height * math.exp(self._filter.log_scale), self._filter.sigma)
            self._pulled = 0.0
        elif self._filter.sigma > math.hypot(self._floor.sigma, FLOOR_BIAS):
            before = self._filter.log_scale
            surprise = math.log(known_m / height) - before
            sigma = math.hypot(FLOOR_SIGMA, HEIGHT_SIGMA_M / known_m)
            likely = abs(surprise) < 2.5 * math.hypot(sigma, self._filter.sigma)
            if likely and self._pulled + surprise / 2 < MAX_OUTWARD:
                self._filter.fuse(before + surprise, sigma, share=1)
                self._pulled += self._filter.log_scale - before


def _inverse_depth(network: RelativeDepth, fit: DepthFit, rays: Array) -> Array:
    """The network's, in the relative unit."""
    return network_prior(network.inverse_depth_at(rays), rays, fit.warp) / fit.median_depth
