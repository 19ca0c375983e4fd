"""A source through the pipeline, timed."""

import logging
import time
from collections.abc import Generator

from tqdm import tqdm

from analog_depth_ros.frames import Result, stamp_text
from analog_depth_ros.geometry.poses import Pose
from analog_depth_ros.io.sources import Source
from analog_depth_ros.pipeline import Pipeline

log = logging.getLogger(__name__)

HOW_TO_GET_METRES = (
    "Depth is relative ({}). Metres need a calibration and odometry, "
    "or a calibration and a metric model: see docs/flying.md."
)


def lacks_inputs(result: Result) -> bool:
    return result.reason in ("no calibration", "no odometry")


def replay(
    pipeline: Pipeline, source: Source, label: str = ""
) -> Generator[tuple[Result, float], None, None]:
    """Each frame's result, and all the milliseconds that it caused."""
    seen: set[str] = set()  # results are stored by stamp, so a second one would replace the first
    hinted, last_ns = False, None
    with tqdm(total=source.count, desc=label, unit="frame", disable=None) as progress:
        for event in source.events:
            if isinstance(event, Pose):
                pipeline.odometry.add(event)
                continue
            start, stamp = time.perf_counter(), stamp_text(event.stamp_ns)
            if stamp in seen and event.stamp_ns != last_ns:
                result = Result(event, "the stamp repeats")
            else:
                result, last_ns = pipeline.step(event), event.stamp_ns
            pipeline.settle()
            ms = 1000 * (time.perf_counter() - start)
            if not source.live:
                seen.add(stamp)
            if not hinted and (hinted := lacks_inputs(result)):
                progress.clear()
                log.info(HOW_TO_GET_METRES.format(result.reason))
            progress.set_postfix_str(result.state, refresh=False)
            progress.update()
            yield result, ms
