"""Recent poses, and the camera's pose at any moment among them."""

import math
import re
import threading
from bisect import bisect_left

import numpy as np

from analog_depth_ros.arrays import Array, median
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import (
    Pose,
    inverse,
    mount,
    rigid,
    rotation_angle,
    rotation_from_vector,
    vector_from_rotation,
)
from analog_depth_ros.reasons import NO_REASON, Cause, Reason
from analog_depth_ros.settings import PoseConfig

HISTORY_NS = 12 * SECOND
MAX_GAP_NS = SECOND // 2  # PX4 gives up on a sensor after as long
MAX_EXTRAPOLATION_NS = SECOND // 10  # one period of the slowest odometry that serves
# A step is a jump if it misses the last velocity by more than noise and a hard manoeuvre explain.
JUMP_M, JUMP_RAD = 0.25, 0.35
MAX_ACCELERATION, MAX_TURN_RATE = 10.0, 12.0  # 1 g; a racing drone's 700 degrees a second
DEFAULT_WORLD_FRAME = "odom"
NED_NAME = re.compile(r"(?<![a-z])(ned|frd)(?![a-z])", re.IGNORECASE)  # as in MAVROS's `odom_ned`
UPRIGHT, UPRIGHT_MEMORY_NS = 0.25, 3 * SECOND  # a mean lean of 75 degrees, which nothing flies at
LOW_M = 0.3
NOISE_POSES = 40
START_SPEED = 15.0  # m/s; a faster first step counts as a jump, until the next one repeats it


def camera_mount(config: PoseConfig) -> Array:
    return mount(config.camera_tilt_deg, (config.camera_x, config.camera_y, config.camera_z))


class PoseBuffer:
    """One unbroken run of poses: a jump, a gap or a step back in time starts another.

    `add` is the one way in for poses, and may be called from another thread than the rest.
    """

    def __init__(self, body_from_camera: Array) -> None:
        self.declared_mount = body_from_camera  # by the settings or by TF
        self.body_from_camera = body_from_camera  # in use: that, or what was measured
        self.world_frame = DEFAULT_WORLD_FRAME
        self.wrong_axes = NO_REASON
        self.below_origin = False  # as a body is in NED, once it has taken off
        self._body_up = np.zeros(3)  # in the world, summed over the last seconds
        self.up: tuple[float, ...] = (0, 0, 1)
        self.jumps = 0  # after one, poses may be in another world frame
        self._lock, self._optical = threading.Lock(), False
        self._stamps: list[int] = []
        self._poses: list[Array] = []  # world_from_body
        self._notes: list[tuple[float, float]] = []  # the stated variance, and the step's surprise
        self._velocity = np.zeros(3)  # of the last step, which may have been a jump
        self._speed = START_SPEED  # of the last step that was none
        self._break, self._surprise = NO_REASON, 0.0

    def declare(self, body_from_camera: Array) -> None:
        """Another mount. Poses that came as the camera's stay the camera's."""
        with self._lock:
            if self._optical:
                change = self.declared_mount @ inverse(body_from_camera)
                self._poses = [pose @ change for pose in self._poses]
            self.declared_mount = self.body_from_camera = body_from_camera

    def add(self, pose: Pose) -> None:
        with self._lock:
            self.up, self._optical = pose.up, pose.child == "optical"
            matrix = pose.matrix @ inverse(self.declared_mount) if self._optical else pose.matrix
            if self._stamps:
                if -MAX_EXTRAPOLATION_NS < pose.stamp_ns - self._stamps[-1] <= 0:
                    return  # repeated, or overtaken on the way
                if reason := self._broken_by(pose, matrix):
                    self.jumps += reason.cause is not Cause.ODOMETRY_GAP
                    self._stamps, self._poses, self._notes, self._break = [], [], [], reason
            self._check_axes(pose)
            self._stamps.append(pose.stamp_ns)
            self._poses.append(matrix)
            self._notes.append((pose.variance, self._surprise))
            stale = bisect_left(self._stamps, pose.stamp_ns - HISTORY_NS)
            del self._stamps[:stale], self._poses[:stale], self._notes[:stale]

    def _check_axes(self, pose: Pose) -> None:
        """A drone stands upright, but for a flip. A camera's poses may have any axis up."""
        self.world_frame = pose.frames[0] or DEFAULT_WORLD_FRAME
        if pose.child != "body":
            return
        age_ns = pose.stamp_ns - self._stamps[-1] if self._stamps else HISTORY_NS
        self._body_up += -math.expm1(-age_ns / UPRIGHT_MEMORY_NS) * (
            pose.matrix[:3, 2] - self._body_up
        )
        axis, self.below_origin = int(abs(self._body_up).argmax()), pose.matrix[2, 3] < -LOW_M
        if NED_NAME.search(" ".join(pose.frames)):
            self.wrong_axes = Reason(Cause.NED)
        elif self._body_up @ pose.up > UPRIGHT or abs(self._body_up[axis]) < 0.8:
            self.wrong_axes = NO_REASON
        elif axis == 2:
            self.wrong_axes = Reason(Cause.UPSIDE_DOWN)
        else:
            self.wrong_axes = Reason(
                Cause.SIDEWAYS, "xy"[axis], "up" if self._body_up[axis] > 0 else "down"
            )

    def _notes_between(self, first_ns: int, last_ns: int) -> Array:
        with self._lock:
            first = min(bisect_left(self._stamps, first_ns), len(self._stamps) - 1)
            return np.array(self._notes[first : bisect_left(self._stamps, last_ns) + 1])

    def largest_surprise_m(self, first_ns: int, last_ns: int) -> float:
        """How far any step in about this time departed from the one before it."""
        return float(self._notes_between(first_ns - SECOND // 4, last_ns)[:, 1].max())

    def noise_m(self, first_ns: int, last_ns: int) -> float:
        """Along one axis, from pose to pose. Smooth motion drops out of the third differences."""
        with self._lock:
            last = bisect_left(self._stamps, last_ns) + 1
            first = max(bisect_left(self._stamps, first_ns), last - NOISE_POSES)
            positions = np.array([pose[:3, 3] for pose in self._poses[first:last]])
        if len(positions) < 6:
            return 0.0
        return 1.48 * median(abs(np.diff(positions, 3, axis=0)).ravel()) / math.sqrt(20)

    def position_variance(self, first_ns: int, last_ns: int) -> float:
        """What the stated covariance means for positions about their mean over this time.

        Its growth is a random walk. What does not grow is an offset that changes over a minute.
        """
        first, last = self._notes_between(first_ns, last_ns)[[0, -1], 0]
        return float(abs(last - first) + 2 * last * (last_ns - first_ns) / (60 * SECOND)) / 6

    def _broken_by(self, pose: Pose, matrix: Array) -> Reason:
        if (frame := pose.frames[0] or DEFAULT_WORLD_FRAME) != self.world_frame:
            return Reason(Cause.NEW_FRAME, frame)
        seconds, last = (pose.stamp_ns - self._stamps[-1]) / SECOND, self._poses[-1]
        if seconds < 0:
            return Reason(Cause.ODOMETRY_REWOUND, -seconds)
        step = matrix[:3, 3] - last[:3, 3]
        surprise = np.linalg.norm(step - self._velocity * seconds)
        if len(self._stamps) == 1:  # a jump may have turned the world, but keeps the speed
            surprise = min(surprise, np.linalg.norm(step) - self._speed * seconds)
        self._surprise = float(surprise)
        self._velocity = step / max(seconds, 0.02)  # or stamps in a burst would magnify noise
        if surprise > JUMP_M + MAX_ACCELERATION * seconds**2 / 2:
            return Reason(Cause.POSITION_JUMP, surprise)
        turn = rotation_angle(last[:3, :3].T @ matrix[:3, :3])
        if turn > JUMP_RAD + MAX_TURN_RATE * seconds:
            return Reason(Cause.ROTATION_JUMP, np.degrees(turn))
        if seconds * SECOND > MAX_GAP_NS * 1.01:  # last, since an estimator's restart has both
            return Reason(Cause.ODOMETRY_GAP, seconds)
        self._speed = float(np.linalg.norm(self._velocity))
        return NO_REASON

    @property
    def newest_ns(self) -> int:
        with self._lock:
            return self._stamps[-1] if self._stamps else 0

    def predicted(self, stamp_ns: int) -> Array:
        """world_from_camera, flying straight on where the poses end."""
        pose: Array = self.at(np.array([stamp_ns]))[0][0]
        with self._lock:
            beyond_ns = stamp_ns - self._stamps[-1] - MAX_EXTRAPOLATION_NS
            if beyond_ns > 0 and len(self._stamps) > 1:
                pose[:3, 3] += self._velocity * beyond_ns / SECOND
        return pose

    def missing(self, stamp_ns: int) -> Reason:
        """Why there is no pose for this moment, or nothing if there is one."""
        with self._lock:
            if not self._stamps:
                return Reason(Cause.NO_ODOMETRY)
            if self.wrong_axes:
                return self.wrong_axes
            early, late = self._stamps[0] - stamp_ns, stamp_ns - self._stamps[-1]
        if late > MAX_EXTRAPOLATION_NS:
            return Reason(Cause.ODOMETRY_BEHIND, late / SECOND)
        if 0 < early < SECOND and self._break:
            return self._break
        return Reason(Cause.ODOMETRY_AHEAD, early / SECOND) if early > 0 else NO_REASON

    def pose(self, stamp_ns: int) -> Array | None:
        return None if self.missing(stamp_ns) else self.at(np.array([stamp_ns]))[0][0]

    def at(self, stamps_ns: Array) -> tuple[Array, Array]:
        """world_from_camera (..., 4, 4) at each stamp, and whether the run covers that stamp."""
        with self._lock:
            first = max(0, bisect_left(self._stamps, int(stamps_ns.min())) - 2)
            stamps = np.array(self._stamps[first:])
            after = np.minimum(np.maximum(stamps.searchsorted(stamps_ns), 1), len(stamps) - 1)
            # Past the end, a longer base keeps noise between close samples from being magnified.
            base: Array = stamps.searchsorted(2 * stamps[-1] - stamps_ns, "right") - 1
            before: Array = np.minimum(after - 1, base)
            before = np.maximum(before, 0)
            ends = [self._poses[first + index] for index in (*before.flat, *after.flat)]
        a, b = np.array(ends).reshape(2, *stamps_ns.shape, 4, 4)
        earliest, latest = stamps[0] - MAX_EXTRAPOLATION_NS, stamps[-1] + MAX_EXTRAPOLATION_NS
        reach = np.minimum(np.maximum(stamps_ns, earliest), latest)
        span_ns = np.maximum(stamps[after] - stamps[before], 1)
        share = ((reach - stamps[before]) / span_ns)[..., None]
        turn = vector_from_rotation(a[..., :3, :3].swapaxes(-1, -2) @ b[..., :3, :3])
        position = a[..., :3, 3] + share * (b[..., :3, 3] - a[..., :3, 3])
        covered = (stamps_ns >= stamps[0]) & (reach == stamps_ns)
        body = rigid(a[..., :3, :3] @ rotation_from_vector(share * turn), position)
        return body @ self.body_from_camera, covered
