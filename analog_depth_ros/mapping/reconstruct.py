"""A flight as a map: in metres with odometry, and by joint passes without."""

import logging
from collections import Counter
from collections.abc import Iterator

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.engines.window import spacing_ns
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import stamp_text
from analog_depth_ros.geometry.views import PosedDepth
from analog_depth_ros.loading.choose import require_torch
from analog_depth_ros.mapping.fusion import Map, fuse
from analog_depth_ros.mapping.stereo import refined
from analog_depth_ros.recordings.replay import replay
from analog_depth_ros.recordings.shots import moving, shots_of
from analog_depth_ros.recordings.sources import Source
from analog_depth_ros.settings import Config

log = logging.getLogger(__name__)

CLEARANCE_M = 0.2  # a small drone's radius, and as much again for the errors of its poses


def build_map(
    source: Source, config: Config, pass_views: int | None = None, voxel: float | None = None
) -> Map:
    cloud = fuse(refined(_posed_views(source, config, pass_views)), voxel)
    return cloud.cleared(CLEARANCE_M) if source.has_odometry else cloud


def _posed_views(source: Source, config: Config, pass_views: int | None) -> Iterator[PosedDepth]:
    if source.has_odometry:
        return _by_odometry(source, config)
    require_torch()
    from analog_depth_ros.mapping.joint import JointModel

    model = JointModel(config, pass_views)
    return model.views(moving(shots_of(source, config, model.spec.size)))


def _by_odometry(source: Source, config: Config) -> Iterator[PosedDepth]:
    """Through the pipeline, so a map holds only the metres that a flight would have trusted."""
    reasons: Counter[str] = Counter()
    pipeline, last_ns, jumps = open_pipeline(config), None, 0
    for result, _ in replay(pipeline, source):
        if last_ns is not None and pipeline.odometry.jumps != jumps:
            stamp = stamp_text(result.frame.stamp_ns)
            log.warning("Odometry jumps near %s s, so the map ends there.", stamp)
            return
        jumps = pipeline.odometry.jumps
        view = result.posed_depth
        if view is None:
            reasons[result.reason] += 1
        elif last_ns is None or abs(view.stamp_ns - last_ns) >= spacing_ns():
            last_ns = view.stamp_ns
            yield view
    if last_ns is None:
        cause = reasons.most_common(1)[0][0] if reasons else "no frames"
        raise UserError(
            f"No frame of {source.path} got metres and a pose ({cause or 'no odometry'}). "
            "For a map without metres, pass --odometry none."
        )
