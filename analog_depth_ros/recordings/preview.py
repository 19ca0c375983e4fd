"""The picture beside its depth, for people."""

import math
from functools import lru_cache

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.frames import Depth, Result
from analog_depth_ros.obstacles.sectors import SECTORS, sector_of

MIN_SPAN = 1.5  # far over near; with less, a flat wall would show its noise in all colours
SLACK = 1.5  # the range's ends may lie so far outside the scene's, so that colours hold still
TICK_STEPS = (
    (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
    (1, 1.5, 2, 3, 4, 5, 7),
    (1, 2, 3, 5),
    (1, 2, 5),
    (1, 3),
    (1,),
)
UNKNOWN, FREE, OBSTACLE, BODY = (60, 60, 60), (225, 225, 225), (230, 30, 30), (0, 90, 255)
PALETTE = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 1, 3)
PALETTE = np.ascontiguousarray(PALETTE[..., ::-1])
PALETTE[0] = UNKNOWN
FAR_LEVEL, NEAR_LEVEL = 12, 247
RAMP = PALETTE[NEAR_LEVEL : FAR_LEVEL - 1 : -1, 0]  # from near to far


def colourise(depth: Array, near: float, far: float) -> Array:
    """Red at `near` to blue at `far`, in equal ratios. NaN is grey."""
    per_log = (FAR_LEVEL - NEAR_LEVEL) / math.log(far / near)
    with np.errstate(divide="ignore", invalid="ignore"):
        levels = np.log(depth)
    levels *= per_log  # in place, since a live preview does this for every frame
    levels += NEAR_LEVEL - per_log * math.log(near)
    np.fmax(levels.clip(FAR_LEVEL, NEAR_LEVEL, out=levels), 0, out=levels)
    return cv2.applyColorMap(levels.astype(np.uint8), PALETTE)


def spread(depth: Array, ceiling: float = math.inf) -> tuple[float, float]:
    """The range of nearly all finite depth."""
    sample = np.minimum(depth[::8, ::8], ceiling)
    finite = np.sort(sample[np.isfinite(sample) & (sample > 0)])
    near, far = finite[[len(finite) // 50, -1 - len(finite) // 50]] if finite.size else (1, 2)
    wider = math.sqrt(max(1, MIN_SPAN * near / far))
    return float(near / wider), float(far * wider)


def shown_depth(depth: Depth, max_range_m: float) -> tuple[Array, tuple[float, float]]:
    """Metres if there are any, or else relative depth; and its spread."""
    if depth.metres is None:
        return depth.relative, spread(depth.relative)
    return depth.metres, spread(depth.metres, max_range_m)


def ticks(near: float, far: float, most: int) -> list[float]:
    """Round numbers for a logarithmic axis."""
    decades = range(math.floor(math.log10(near)), math.ceil(math.log10(far)) + 1)
    for steps in TICK_STEPS:
        marks = [step * 10.0**decade for decade in decades for step in steps]
        if len(marks := [mark for mark in marks if near <= mark <= far]) <= most:
            break
    return marks


@lru_cache(maxsize=1)
def colour_bar(size: Size, near: float, far: float, unit: str) -> Array:
    """The colours from `near` to `far`, over their values."""
    bar, margin, ramp = np.zeros((*size[::-1], 3), np.uint8), size.height, size.height // 3
    length = size.width - 2 * margin
    bar[:ramp, margin:-margin] = cv2.resize(RAMP[None], (length, 1))
    for mark in ticks(near, far, 6):
        x = margin + round((length - 1) * math.log(mark / near) / math.log(far / near))
        bar[ramp // 2 : ramp + ramp // 3, x] = 255
        _write(bar, f"{mark:g}{unit}", x, size.height * 7 // 8, size.height / 70, centred=True)
    return bar


def _write(image: Array, text: str, x: int, y: int, scale: float, centred: bool = False) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    x -= cv2.getTextSize(text, font, scale, 1)[0][0] // 2 if centred else 0
    cv2.putText(image, text, (x, y), font, scale, (255, 255, 255), 1, cv2.LINE_AA)


@lru_cache(maxsize=1)
def _polar(side: int) -> tuple[Array, Array]:
    """For each pixel of a square: its sector of a scan, and its distance from the middle."""
    ahead, left = side // 2 - np.indices((side, side), np.float32)
    return (sector_of(np.arctan2(left, ahead)) + SECTORS // 2) % SECTORS, np.hypot(ahead, left)


def from_above(ranges_m: Array, side: int, edge_m: float) -> Array:
    """A scan with the body in the middle, heading up, and `edge_m` at the edge."""
    sectors, radii = _polar(side)
    beyond = radii - (ranges_m * (side / 2 / edge_m)).clip(3).astype(np.float32).take(sectors)
    kinds: Array = np.where(abs(beyond) < 1.5, 2, beyond < 0)
    kinds[radii < 2] = 3
    return np.array([UNKNOWN, FREE, OBSTACLE, BODY], np.uint8).take(kinds, 0)


class Preview:
    """RGB, twice as wide as `size`. The range of its colours follows the scene."""

    def __init__(self, size: Size, max_range_m: float) -> None:
        self._size, self._max_range_m = size, max_range_m
        self._limits: dict[str, tuple[float, float]] = {}  # for each state's unit

    def __call__(self, result: Result) -> Array:
        size, side = self._size, 2 * min(self._size) // 5
        if result.depth:
            depth, wanted = shown_depth(result.depth, self._max_range_m)
            limits = self._follow(result.state, *wanted)
            left, right = result.depth.color, colourise(depth, *limits)
            bar = Size(size.width - side, max(6, min(size) // 12))
            unit = " m" * (result.state == "metric")
            right[-bar.height :, : bar.width] = colour_bar(bar, *limits, unit)
        else:
            left = cv2.resize(result.frame.image, size, interpolation=cv2.INTER_AREA)
            right = np.zeros_like(left)
        if result.scan is not None:
            _, far_m = self._limits.get("metric", (0, self._max_range_m))
            right[-side:, -side:] = from_above(result.scan, side, far_m)
        both: Array = cv2.hconcat([left, right])
        scale = size.width / 1000
        both[: round(44 * scale)] //= 3
        _write(both, _label(result), round(12 * scale), round(31 * scale), scale)
        return both

    def _follow(self, state: str, near: float, far: float) -> tuple[float, float]:
        low, high = self._limits.get(state, (near, far))
        self._limits[state] = min(max(low, near / SLACK), near), min(max(high, far), far * SLACK)
        return self._limits[state]


def _label(result: Result) -> str:
    if result.state != "metric":
        return f"{'RELATIVE, not metres' if result.depth else 'NO DEPTH'}: {result.reason}"
    if not (sigma := result.scale_sigma):
        return "METRES, at the model's own scale"
    return f"METRES: overall scale +/-{sigma:.0%}; single pixels can be much further off"
