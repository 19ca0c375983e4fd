"""A flight as posed depth maps: in metres with odometry, and by joint passes without."""

import logging
from collections import Counter
from collections.abc import Iterator

from analog_depth_ros.config import Config
from analog_depth_ros.engines.choose import open_engine, require_torch
from analog_depth_ros.errors import UserError
from analog_depth_ros.evaluate.score import metric_view
from analog_depth_ros.evaluate.shots import moving, shots_of
from analog_depth_ros.frames import stamp_text
from analog_depth_ros.geometry.views import View
from analog_depth_ros.io.sources import Source
from analog_depth_ros.pipeline import Pipeline
from analog_depth_ros.replay import replay
from analog_depth_ros.window import SPACING_NS

log = logging.getLogger(__name__)


def posed_views(source: Source, config: Config, pass_views: int | None) -> Iterator[View]:
    if source.has_odometry:
        return _by_odometry(source, config)
    require_torch()
    from analog_depth_ros.evaluate.joint import JointModel

    model = JointModel(config, pass_views)
    return model.views(moving(shots_of(source, config, model.spec.size)))


def _by_odometry(source: Source, config: Config) -> Iterator[View]:
    """Through the pipeline, so a map holds only the metres that a flight would have trusted."""
    reasons: Counter[str] = Counter()
    pipeline, last_ns, jumps = Pipeline(config, open_engine(config)), None, 0
    for result, _ in replay(pipeline, source):
        if last_ns is not None and pipeline.odometry.jumps != jumps:
            log.warning(
                "Odometry jumps near %s s, so the map ends there.",
                stamp_text(result.frame.stamp_ns),
            )
            return
        jumps = pipeline.odometry.jumps
        view = metric_view(result)
        if view is None:
            reasons[result.reason] += 1
        elif last_ns is None or abs(view.stamp_ns - last_ns) >= SPACING_NS:
            last_ns = view.stamp_ns
            yield view
    if last_ns is None:
        cause = reasons.most_common(1)[0][0] if reasons else "no frames"
        raise UserError(
            f"No frame of {source.path} got metres and a pose ({cause or 'no odometry'}). "
            "For a map without metres, pass --odometry none."
        )
