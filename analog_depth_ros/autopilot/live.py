"""A live camera's results to an autopilot, without ROS."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from analog_depth_ros.autopilot.link import MavlinkLink
from analog_depth_ros.autopilot.relay import Offer, Relay
from analog_depth_ros.frames import SECOND, Result
from analog_depth_ros.obstacles.scan import SCAN_PERIOD_S
from analog_depth_ros.pipeline import Pipeline


@contextmanager
def linked(pipeline: Pipeline) -> Iterator[Callable[[Result], Result]]:
    """Feeds the pipeline with the autopilot's poses, and the autopilot with scans at a steady rate.

    Gives a function that returns a result as it holds at its age.
    """
    config, stopping = pipeline.config, threading.Event()
    add_pose = (lambda pose: None) if config.odometry else pipeline.add_pose
    relay = Relay(config)
    link = MavlinkLink(config.mavlink, relay, add_pose, time.time_ns)

    def offer_scans() -> None:
        while not stopping.wait(SCAN_PERIOD_S):
            scan = pipeline.scan_at(now_ns := time.time_ns())
            relay.offer(Offer.of(scan, pipeline.scanner.limits_m, now_ns))

    def aged(result: Result) -> Result:
        for job in running:
            if job.done():
                job.result()  # raises what ended it
        if result.depth and result.depth.metres is not None:
            result = result.at_age(
                (time.time_ns() - result.depth.exposed_ns) / SECOND, config.max_age
            )
        return result

    with ThreadPoolExecutor(2) as threads:
        running = threads.submit(link.run, stopping), threads.submit(offer_scans)
        try:
            yield aged
        finally:
            stopping.set()
