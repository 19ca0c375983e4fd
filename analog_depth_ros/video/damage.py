"""How noisy each line of a captured frame is, and whether the link is damaging frames at all.

A weak signal spoils whole lines. Texture is rough too, but it stays from one frame to the next.
"""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size

SAMPLES = Size(128, 480)  # few columns, but the lines of both fields
THUMB = Size(32, 24)
TEXTURE_SHARE = 0.8  # of the roughness that stays; the rest may be grain
REACH = 61  # lines over which texture may move between frames
# In grey levels:
TEXTURE_GROWTH = 1.0  # in a frame
LEAST_NOISE = 2.0
MIN_JUMP = 7.0  # of a line's roughness, over twice the most in reach in the other frame
MIN_GRAIN = 20.0  # the roughness of even the smoothest lines
MIN_BURST = 2.0  # by which the colours jump, beyond what the brightness does


class DamageMeter:
    def __init__(self) -> None:
        self._texture: Array = np.full((SAMPLES.height, 1), np.inf, np.float32)
        self._last: tuple[Array, Array] | None = None

    def measure(self, image: Array) -> tuple[Array, bool]:
        """The noise's variance from top to bottom, (480, 1), and whether it shows damage."""
        samples = cv2.resize(image, SAMPLES, interpolation=cv2.INTER_NEAREST)
        rough = _roughness(samples, step=max(2, -(-SAMPLES.height // len(image))))
        thumb = cv2.resize(samples[::5], THUMB, interpolation=cv2.INTER_AREA)
        thumb = cv2.cvtColor(thumb, cv2.COLOR_RGB2YCrCb)
        last, self._last = self._last, (rough, thumb)
        damaged = np.sort(rough, axis=None)[len(rough) // 10] > MIN_GRAIN or (
            last is not None
            and (_jumps(rough, last[0]) or _jumps(last[0], rough) or _bursts(thumb, last[1]))
        )
        self._texture = np.minimum(self._texture + TEXTURE_GROWTH, cv2.blur(rough, (1, 15)))
        variance = 0.7 * np.maximum(rough**2 - TEXTURE_SHARE * self._texture**2, 0) + LEAST_NOISE**2
        # Snow also washes out and tears its lines, so it does more harm than its grain shows.
        variance *= (variance / 100) ** 0.2
        return np.maximum(variance, cv2.blur(variance, (1, 5))), bool(damaged)


def _roughness(samples: Array, step: int) -> Array:
    """Of each line: what changes both along it and to the next, so neither a pole nor a wire."""
    along = cv2.subtract(samples[:, 1:], samples[:, :-1], dtype=cv2.CV_16S)
    across = cv2.convertScaleAbs(along[step:] - along[:-step]).reshape(len(along) - step, -1)
    between = cv2.reduce(across, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    # A clean line beside a noisy one still agrees with its other neighbour.
    above, below = np.vstack([between[:step], between]), np.vstack([between, between[-step:]])
    lines: Array = np.minimum(above, below)
    return lines


def _jumps(rough: Array, other: Array) -> bool:
    nearby = cv2.dilate(other.T, np.ones((1, REACH), np.uint8)).T  # five times faster as a row
    return bool((rough > 2 * nearby + MIN_JUMP).any())


def _bursts(thumb: Array, other: Array) -> bool:
    """Motion moves colours and brightness about. A fault of the colour carrier only tints."""
    _, red, blue, _ = abs(np.subtract(cv2.mean(thumb), cv2.mean(other)))
    return bool(red + blue > cv2.mean(cv2.absdiff(thumb, other))[0] + MIN_BURST)
