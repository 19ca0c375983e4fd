"""A capture device or a recording as `image` and `camera_info`."""

import time
from dataclasses import replace
from pathlib import Path

from analog_depth_ros.arrays import Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.recordings.calibration import open_calibration
from analog_depth_ros.recordings.capture import ModeError
from analog_depth_ros.recordings.encode import CAMERA_INFO, IMAGE, Messages
from analog_depth_ros.recordings.sources import open_source
from analog_depth_ros.recordings.trajectory import open_trajectory
from analog_depth_ros.ros.base import ConfiguredNode
from analog_depth_ros.ros.messages import make
from analog_depth_ros.ros.process import run_node
from analog_depth_ros.settings import CameraNodeConfig, CaptureConfig
from analog_depth_ros.video.shape import fitted_lens
from analog_depth_ros.video.signal import SignalCheck

RETRY_S = 0.5


class CameraNode(ConfiguredNode):
    def __init__(self) -> None:
        super().__init__(
            "camera_node", CameraNodeConfig, CaptureConfig, "calibration", "odometry", "rate"
        )
        self._calibration = open_calibration(self.config)
        self._lenses: dict[tuple[Size, Camera], Camera] = {}
        # A trajectory file's poses are on the recording's clock.
        self._keeps_stamps = open_trajectory(self.config) is not None
        self._images = self.publisher(IMAGE, "image")
        self._infos = self.publisher(CAMERA_INFO, "camera_info")

    def work(self) -> None:
        source = Path(self.config.source).expanduser()
        is_device = source.is_char_device() or source.parts[:2] == ("/", "dev")
        while not self.stopping.is_set():
            try:
                self._play()
            except UserError as error:
                if not is_device or isinstance(error, ModeError):
                    raise
                self.warn_throttled(f"{error} Trying again.")
                self.stopping.wait(RETRY_S)
            if not is_device and not self.config.loop:
                self.get_logger().info(f"{source} has ended.")
                self.stopping.wait()

    def _play(self) -> None:
        with open_source(self.config.source, replace(self.config, odometry="none")) as source:
            due, last_ns, period_s = time.monotonic(), None, 1 / 30
            for frame in source.frames():
                if not source.live and last_ns is not None:
                    step_s = (frame.stamp_ns - last_ns) / SECOND
                    period_s = min(1.0, max(0.0, step_s)) / self.config.speed
                    due = max(due + period_s, time.monotonic() - period_s)
                if self.stopping.wait(due - time.monotonic()):
                    return
                last_ns = frame.stamp_ns
                self._publish(frame, self._stamp_ns(frame, source.live))
            self.stopping.wait(period_s)

    def _stamp_ns(self, frame: Frame, live: bool) -> int:
        now_ns: int = self.get_clock().now().nanoseconds
        if live:  # its age carries over to the node's clock, which may be simulated
            return max(0, now_ns - (time.time_ns() - frame.stamp_ns))
        if self._keeps_stamps and frame.time_guessed:
            raise UserError(f"{self.config.source} has no times to match odometry's. Set `rate`.")
        return max(0, frame.stamp_ns) if self._keeps_stamps else now_ns

    def _lens(self, frame: Frame) -> Camera | None:
        camera = self._calibration.camera(frame.topic) if self._calibration else frame.camera
        if camera is None:
            return None
        if (mode := (Size.of(frame.image), camera)) not in self._lenses:
            try:
                self._lenses[mode], _ = fitted_lens(frame, camera)
            except UserError as error:
                # Black bars can only be seen around a picture.
                if not SignalCheck(self.config.freeze_timeout).fault(0, frame.image, None):
                    raise UserError(f"Cannot use this video: {error}.") from error
        return self._lenses.get(mode)

    def _publish(self, frame: Frame, stamp_ns: int) -> None:
        messages, size = Messages(make, stamp_ns, self.config.frame_id), Size.of(frame.image)
        if lens := self._lens(frame):
            info = messages.camera_info(lens)
        else:  # all zeros says "not calibrated"
            info = make(CAMERA_INFO, header=messages.header, width=size.width, height=size.height)
        self._infos.publish(info)
        if self._images.get_subscription_count():
            self._images.publish(messages.image(frame.image))


def main() -> None:
    run_node(CameraNode)


if __name__ == "__main__":
    main()
