"""Images in; depth, clouds and a preview out."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import repeat, takewhile
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.errors import UserError
from analog_depth_ros.estimation.mount import Mount
from analog_depth_ros.frames import SECOND, Frame, Result
from analog_depth_ros.latest import Latest
from analog_depth_ros.loading.choose import open_engine
from analog_depth_ros.overlap import overlapped
from analog_depth_ros.pipeline import Pipeline, Started
from analog_depth_ros.recordings.decode import frame_of
from analog_depth_ros.recordings.encode import COMPRESSED_IMAGE, IMAGE, OUTPUT_TOPICS, Presenter
from analog_depth_ros.recordings.replay import HOW_TO_GET_METRES, lacks_inputs
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.health import Health
from analog_depth_ros.ros.inputs import (
    CameraInput,
    MatchingSubscription,
    OdometryInput,
    steady_timer,
)
from analog_depth_ros.ros.messages import make
from analog_depth_ros.ros.process import run_node
from analog_depth_ros.ros.timed_window import TimedWindow
from analog_depth_ros.settings import PIPELINE_GROUPS
from analog_depth_ros.video.tone import ToneMap

DIAGNOSTICS_PERIOD_S = 0.25
MAX_SKIPPED = 128  # frames: 4 s at 30 Hz
# One skipped frame is tracked for so much of the network's time, so tracking cannot feed on itself.
TRACKING_PERIOD_S = 0.02
CATCH_UP = 3  # under `network_rate`, so many frames that came during a pass still get depth


class DepthNode(ConfiguredNode):
    def __init__(self) -> None:
        super().__init__("depth_node", *PIPELINE_GROUPS, "max_age")
        self._image_topic = image = self.resolve_topic_name("image")
        self._waiting: Latest[tuple[Any, float]] = Latest()
        self._tone = ToneMap()
        self._health = Health(image)
        self._outputs = {
            topic: self.publisher(kind, topic) for topic, kind in OUTPUT_TOPICS.items()
        }
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # As with image_transport, remapping `image` also remaps the topics beside it.
        beside = image.removesuffix("/compressed").rpartition("/")[0] + "/camera_info"
        self._info = CameraInput(self, self._remapped_or("camera_info", beside), image)
        self._poses = OdometryInput(self)
        self._poses.listen_to_tf()
        images = ["image", *self._remapped_or("image/compressed", f"{image}/compressed")]
        MatchingSubscription(self, images, [IMAGE, COMPRESSED_IMAGE], self._receive)
        steady_timer(self, DIAGNOSTICS_PERIOD_S, self._report)

    def _remapped_or(self, name: str, companion: str) -> list[str]:
        remapped = self.resolve_topic_name(name) != self.resolve_topic_name(name, only_expand=True)
        return [name] if remapped else [companion, name]

    def _receive(self, message: Any) -> None:
        self._health.arrived = time.monotonic()
        self._waiting.put((message, self._health.arrived))

    def _report(self) -> None:
        name = self.get_fully_qualified_name().lstrip("/")
        report = DiagnosticArray(status=[self._health.status(name, self._waiting.dropped)])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)

    def work(self) -> None:
        self.get_logger().info(f"Waiting for images on {self._image_topic}.")
        pipeline = open_pipeline(self.config, open_engine(self.config), self._poses.odometry)
        pipeline.window = self._window = TimedWindow(pipeline.engine, self.config.network_rate)
        presenter = Presenter(self.config, pipeline.engine.spec.size)
        self._health.engine = str(pipeline.engine)
        self._waiting.remember(MAX_SKIPPED)
        # mount_node always listens, and would never let the network rest.
        wanted = [each for topic, each in self._outputs.items() if topic != "camera/mount"]
        listeners = [*wanted, self._diagnostics]
        jobs = repeat(partial(self._start, pipeline, listeners))
        with closing(overlapped(jobs, self.config)) as starts:
            for start in takewhile(lambda _: not self.stopping.is_set(), starts):
                if start:
                    self._finish(pipeline, presenter, *start)

    def _start(self, pipeline: Pipeline, listeners: list[Any]) -> tuple[Started, float] | None:
        """Waits for a frame. Gives it as far as the network, and the time of its arrival."""
        with self._guarded(pipeline, time.monotonic()), self._health.busy():
            pipeline.window.commit_keyframe()
        waiting = self._waiting.take_all(0.2, CATCH_UP if self.config.network_rate else 1)
        if not (waiting and any(each.get_subscription_count() for each in listeners)):
            return None
        message, arrived = waiting.pop()
        with self._guarded(pipeline, arrived), self._health.busy():
            skipped, frame = self._skipped(waiting), self._frame(message)
            self._poses.catch_up(frame.stamp_ns)
            return pipeline.start(frame, skipped), arrived
        return None

    def _finish(
        self, pipeline: Pipeline, presenter: Presenter, started: Started, arrived: float
    ) -> None:
        with self._guarded(pipeline, arrived):
            shown = self._outputs["preview"].get_subscription_count()  # it has a scan in it
            result = pipeline.finish(started) if shown else pipeline.finish_depth(started)
            delay_ns = self.config.latency_ns + pipeline.mount.delay_ns
            since_arrival_s = time.monotonic() - arrived + delay_ns / SECOND
            age_s = max(since_arrival_s, self._poses.age_s(result.frame.stamp_ns - delay_ns))
            if not self._poses.is_replay:
                result = result.at_age(age_s, self.config.max_age)
            self._publish(presenter, result)
            self._health.suspect = result.depth.suspect if result.depth else None
            self._health.finished(arrived, result.state, result.reason, result.scale_sigma, age_s)
            self._report_mount(pipeline.mount.estimate)

    @contextmanager
    def _guarded(self, pipeline: Pipeline, arrived: float) -> Iterator[None]:
        """In flight, one bad frame must not stop the node."""
        try:
            yield
        except Exception as error:
            reason = str(error)
            if not isinstance(error, UserError):
                reason = f"{type(error).__name__}: {error}"
                pipeline.preprocessor.reset()  # the next picture starts a new sequence
            self._health.finished(arrived, "rejected", reason)
            self.warn_throttled(f"Dropped a frame: {reason}")

    def _frame(self, message: Any) -> Frame:
        frame = frame_of(message, self._info.camera, self._tone)
        return replace(frame, mount=self._poses.mount(frame.frame_id), topic=self._image_topic)

    def _skipped(self, waiting: list[tuple[Any, float]]) -> list[Frame]:
        count, frames = min(len(waiting), int(self._window.waited_s / TRACKING_PERIOD_S)), []
        for index in range(count):
            message, _ = waiting[(2 * index + 1) * len(waiting) // (2 * count)]
            with suppress(UserError):
                frames.append(self._frame(message))
        return frames

    def _report_mount(self, mount: Mount | None) -> None:
        self._health.mount = mount
        if mount and mount.overrides:
            self.get_logger().warning(str(mount), throttle_duration_sec=60.0)

    def _publish(self, presenter: Presenter, result: Result) -> None:
        for topic, publisher in self._outputs.items():
            heard = publisher.get_subscription_count()
            if heard and (message := presenter.message(make, topic, result)) is not None:
                publisher.publish(message)
        if lacks_inputs(result):
            self.get_logger().info(HOW_TO_GET_METRES.format(result.reason), once=True)


def main() -> None:
    run_node(DepthNode)


if __name__ == "__main__":
    main()
