"""Rigid transforms as (..., 4, 4) arrays, named `target_from_source`."""

import math
from typing import Literal, NamedTuple

import cv2
import numpy as np

from analog_depth_ros.arrays import Array

# REP 103: a body looks along x with z up, and an optical frame looks along z with y down.
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
CROSS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)  # see `skew`


class Pose(NamedTuple):
    """Of the body (x forward, z up) or of the camera's optical frame (z forward, y down)."""

    stamp_ns: int
    matrix: Array  # (4, 4) world_from_child, in metres
    child: Literal["body", "optical"] = "body"
    up: tuple[float, ...] = (0, 0, 1)  # the world's axis that points up
    variance: float = 0.0  # of the position along one axis, in square metres; 0 if unknown
    frames: tuple[str, str] = ("", "")  # a message's frame_id and child_frame_id


def rigid(rotation: Array, translation: Array) -> Array:
    matrix = np.zeros((*rotation.shape[:-2], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = rotation, translation, 1
    return matrix


def inverse(pose: Array) -> Array:
    rotation = pose[..., :3, :3].swapaxes(-1, -2)
    return rigid(rotation, -(rotation @ pose[..., :3, 3:])[..., 0])


def transform(pose: Array, points: Array) -> Array:
    """One (4, 4) pose applied to (..., 3) points."""
    moved: Array = points @ pose[:3, :3].T + pose[:3, 3]
    return moved


def skew(vector: Array) -> Array:
    """(..., 3) -> (..., 3, 3), such that `skew(a) @ b` is the cross product."""
    matrix: Array = (vector @ CROSS).reshape(*vector.shape, 3)
    return matrix


def rotation_from_vector(vector: Array) -> Array:
    """(..., 3) axis times angle -> (..., 3, 3)."""
    if vector.size == 3:  # for one, OpenCV is ten times faster
        return cv2.Rodrigues(vector.astype(float).ravel())[0].reshape(*vector.shape, 3)
    angle = np.sqrt((vector * vector).sum(-1))[..., None, None] + 1e-12
    cross = skew(vector) / angle
    matrix: Array = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * (cross @ cross)
    return matrix


def vector_from_rotation(matrix: Array) -> Array:
    """(..., 3, 3) -> (..., 3), for turns of less than half a circle."""
    axis = matrix.reshape(*matrix.shape[:-2], 9) @ CROSS.T
    sine = np.sqrt((axis * axis).sum(-1))
    angle = np.arctan2(sine, matrix.trace(axis1=-2, axis2=-1) - 1)
    vector: Array = axis * (angle / (sine + 1e-12))[..., None]
    return vector


def rotation_angle(pose: Array) -> float:
    """In radians, of one rotation or pose."""
    return math.acos(min(1.0, max(-1.0, (pose[:3, :3].trace() - 1) / 2)))


def rotation_from_quaternion(xyzw: Array) -> Array:
    unit = xyzw / np.linalg.norm(xyzw, axis=-1, keepdims=True)
    cross = skew(unit[..., :3])
    matrix: Array = np.eye(3) + 2 * unit[..., 3, None, None] * cross + 2 * cross @ cross
    return matrix


def quaternion_from_rotation(matrix: Array) -> Array:
    """xyzw, of one rotation."""
    vector = cv2.Rodrigues(np.asarray(matrix, float))[0].ravel()
    angle = float(np.linalg.norm(vector))
    return np.append(vector * np.sinc(angle / (2 * math.pi)) / 2, math.cos(angle / 2))


def mount(tilt_deg: float, position_m: tuple[float, float, float]) -> Array:
    """body_from_camera for a camera that looks forward and `tilt_deg` up."""
    tilt = rotation_from_vector(np.array([0, -math.radians(tilt_deg), 0]))
    return rigid(tilt @ BODY_FROM_OPTICAL, np.array(position_m))


def heading(pose: Array) -> float:
    """Radians from the world's x axis to the body's, to the left, for a world whose z is up."""
    return math.atan2(pose[1, 0], pose[0, 0])


def level_from_body(world_from_body: Array) -> Array:
    """The body's roll and pitch without its heading, for a world whose z is up."""
    back = rotation_from_vector(np.array([0, 0, -heading(world_from_body)]))
    return rigid(back @ world_from_body[:3, :3], np.zeros(3))


def upright_from_world(up: tuple[float, ...]) -> Array:
    """Swaps a world's axes so that z is the one nearest to `up`."""
    axis = int(np.abs(up).argmax())
    sign = math.copysign(1, up[axis])
    return rigid(np.roll(np.eye(3), 2 - axis, 0) * np.array([[1], [sign], [sign]]), np.zeros(3))
