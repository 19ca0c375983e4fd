"""Is there a picture? Noise, bands and wrong colours pass, and are left to the repair."""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, median
from analog_depth_ros.frames import SECOND
from analog_depth_ros.reasons import Cause

SMALL, THUMB = Size(160, 120), Size(80, 60)
MIN_FLAT = 0.75  # of a blank screen; overlay text may cover the rest
MIN_COHERENCE = 0.38  # real pictures measure 0.49 and up, lost sync 0.31, snow 0
MIN_INTACT = 0.25  # of the lines, for snow to be bands over a picture, which the repair fills
MAX_SNOW_SHEAR = 1.75  # real snow measures 1.5, and with lost sync 2.3
MIN_SHEAR = 2.7  # a real tear measures 3.6, and a patterned floor up to 2.1
CAPTURE_NOISE = 0.9  # mean change in grey levels: a dongle adds 0.6, and a live sensor over 1.5
MAX_QUIET_GRAIN = 12.0  # grey levels between lines; snow has 24 and more


class SignalCheck:
    def __init__(self, freeze_timeout: float) -> None:
        self._timeout_ns = freeze_timeout * SECOND
        self._still = np.empty(0, np.uint8)
        self._still_since_ns = self._quiet_since_ns = 0
        self._quiet: Array = self._still
        self.quiet_s = 0.0  # for how long only capture noise has changed the picture
        self.repeated = False  # whether the last frame showed the picture before it again

    def fault(self, stamp_ns: int, image: Array, valid: Array | None) -> Cause | None:
        """What is wrong with an RGB frame, or nothing. `valid` is nonzero outside the mask."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        # Every line, but few columns: the grain between lines must not be averaged away.
        columns = cv2.resize(grey, (THUMB.width, len(grey)), interpolation=cv2.INTER_NEAREST)
        small = cv2.resize(grey, SMALL, interpolation=cv2.INTER_AREA)
        if valid is not None:
            small, columns = (_level_outside(part, valid) for part in (small, columns))
        fault = _blank(small, image) or _incoherent(small, columns, grey)
        if not _alike(columns, self._quiet, CAPTURE_NOISE):
            self._quiet, self._quiet_since_ns = columns, stamp_ns
        self.quiet_s = abs(stamp_ns - self._quiet_since_ns) / SECOND
        frozen = self._frozen(stamp_ns, columns)
        return fault or frozen

    def _frozen(self, stamp_ns: int, sample: Array) -> Cause | None:
        self.repeated = _alike(sample, self._still, 0.05)
        if not self.repeated:
            self._still, self._still_since_ns = sample, stamp_ns
        return Cause.FROZEN if abs(stamp_ns - self._still_since_ns) > self._timeout_ns else None


def _alike(a: Array, b: Array, levels: float) -> bool:
    return a.shape == b.shape and cv2.norm(a, b, cv2.NORM_L1) < levels * a.size


def _level_outside(grey: Array, valid: Array) -> Array:
    """Masked pixels take the mean of the others, so that they add neither structure nor change."""
    inside = cv2.resize(valid, Size.of(grey), interpolation=cv2.INTER_AREA) == 255
    return np.where(inside, grey, np.uint8(cv2.mean(grey, inside.view(np.uint8))[0]))


def _blank(small: Array, image: Array) -> Cause | None:
    """A receiver's own screen is flat, while the darkest room still has shapes."""
    red, green, blue, _ = cv2.mean(np.ascontiguousarray(image[::16, ::16]))
    is_blue = blue > 80 and blue > 2 * max(red, green)
    if not is_blue and max(red, green, blue) > 64:
        return None
    inner = small[6:-6, 8:-8]  # less the borders
    level = np.median(inner[::2, ::2])
    if (abs(inner - level) <= (3 if is_blue else 1)).mean() < MIN_FLAT:
        return None
    if is_blue:
        return Cause.BLUE_SCREEN
    # Text is thin, and an opening removes it. A lit doorway in the dark stays.
    lit = cv2.morphologyEx(inner, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)) > level + 2
    return Cause.BLACK_SCREEN if level <= 24 and lit.mean() < 0.01 else None


def _incoherent(small: Array, columns: Array, grey: Array) -> Cause | None:
    """In a picture, lines resemble those below them. In snow or without sync, they do not."""
    thumb = cv2.resize(small, THUMB, interpolation=cv2.INTER_AREA).astype(np.float32)
    thumb -= thumb.mean(1, keepdims=True)
    upper, lower = thumb[:-2], thumb[2:]
    power = (upper * upper + lower * lower).mean(1) + 1e-3
    coherence = 2 * (upper * lower).mean(1) / power
    typical = median(coherence)
    if typical > 0.7:
        return None
    lines = columns.astype(np.float32)
    lines -= lines.mean(1, keepdims=True)
    near, far = (median(abs(lines[step:] - lines[:-step]).mean(1)) for step in (1, 2))
    # Grass or gravel is grainy too, but less so between neighbouring lines than further apart.
    grainy = typical < 0.1 or (typical < MIN_COHERENCE and near > 0.66 * far)
    if far > MAX_QUIET_GRAIN and grainy and not _only_bands(coherence, grey):
        return Cause.SNOW
    # Snow bands average out in a thumbnail. Torn lines keep their contrast.
    torn = (coherence < 0.3) & (power > 2 * 25**2)
    grain = abs(lines[2:] - lines[:-2]).mean()
    if torn.mean() <= 0.25 or grain <= 16:
        return None
    # Shelves or foliage are as busy, but along their lines too. A tear shears edges flat.
    rows = (np.flatnonzero(torn) + 1) * (len(grey) - 2) // THUMB.height
    return Cause.TORN if _sheared(grey[rows], grey[rows + 2], MIN_SHEAR) else None


def _only_bands(coherence: Array, grey: Array) -> bool:
    intact = float((coherence > MIN_COHERENCE).mean())
    return intact >= MIN_INTACT and not _sheared(grey[:-2], grey[2:], MAX_SNOW_SHEAR)


def _sheared(lines: Array, below: Array, ratio: float) -> bool:
    """Whether lines change so many times more downwards than along themselves."""
    down, along = cv2.absdiff(lines, below), cv2.absdiff(lines[:, 2:], lines[:, :-2])
    return bool(down.mean() > ratio * along.mean())
