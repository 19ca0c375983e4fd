"""Shi-Tomasi corners, followed by pyramidal Lucas-Kanade flow with a check of the way back.

Corners are followed from a reference picture, which is replaced only once the view has changed.
So they do not wander in a hover, and one that a band of snow hides is found again afterwards.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, median
from analog_depth_ros.geometry.camera import Camera

CORNERS = 160  # enough to fit a pose and a warp through noise, in about 1 ms
SLOTS = 256  # with room for hidden ones
REFERENCES = 3  # a corner that is hidden for longer than so many last is given up
REFERENCE_MOTION_PX = 8.0  # up to here, the patches keep their shape
REFERENCE_SHARE = 0.7  # of its corners must stay in sight
WIDTH = 504  # wider pictures are shrunk by a whole factor
WINDOW = 16  # OpenCV follows a multiple of 8 nearly twice as fast
ROUND_TRIP_PX = 1.0
MIN_MOTION = 0.01  # radians that the typical corner has moved
MIN_SHARED = 8
QUALITY = 0.01  # of the best corner; weaker ones are mostly edges and noise


@dataclass(frozen=True)
class Tracks:
    """A fixed number of slots. A slot holds the same corner for as long as its id stays."""

    ids: Array  # (SLOTS,) int, negative while empty or hidden
    rays: Array  # (SLOTS, 3) with z = 1
    pixel_angle: float  # radians that a pixel of the tracked picture spans
    reference: int  # counts reference pictures; a track wanders a little with each
    texture: Array  # the picture that was tracked

    def shared_with(self, other: "Tracks") -> Array:
        shared: Array = (self.ids == other.ids) & (self.ids >= 0)
        return shared

    def moved_from(self, before: "Tracks") -> bool:
        shared = self.shared_with(before)
        if shared.sum() < MIN_SHARED:  # another view altogether, unless both are blank
            return bool(max((tracks.ids >= 0).sum() for tracks in (before, self)) >= MIN_SHARED)
        return median(np.linalg.norm((self.rays - before.rays)[shared], axis=1)) > MIN_MOTION


class Tracker:
    def __init__(self, camera: Camera, masked: Array | None) -> None:
        factor = max(1, round(camera.size.width / WIDTH))
        self._camera = camera.resized(Size(*(side // factor for side in camera.size)))
        allowed = np.full(self._camera.size[::-1], 255, np.uint8)
        if masked is not None:
            allowed[self._shrink(masked.astype(np.float32)) > 0] = 0
        # A corner beside the mask would cling to the overlay, which never moves.
        kernel = np.ones((WINDOW + 1, WINDOW + 1), np.uint8)
        self._allowed = cv2.erode(allowed, kernel, borderValue=(0,))
        self._blank = None if masked is None else allowed == 0
        self._blur = self._camera.size.width // 8
        self._references: dict[int, Array] = {}
        self._newest = self._next_id = self._bad_frames = self._count = 0
        self._ids, self._reference_of = np.full((2, SLOTS), -1)
        self._pixels, self._reference_pixels, self._motion = np.zeros((3, SLOTS, 2), np.float32)
        self._visible, self._confirmed = np.zeros((2, SLOTS), bool)

    def track(self, color: Array) -> Tracks:
        grey, before = self._texture(color), self._pixels.copy()
        self._visible[:] = False
        self._follow(self._newest, grey)
        self._move_hidden(before)
        for number in list(self._references)[-2::-1]:
            self._follow(number, grey)
        self._motion = self._pixels - before
        self._ids[~self._confirmed] = -1  # what is lost at once was noise
        if self._view_has_changed():
            self._replace_reference(grey)
        rays = self._camera.rays(self._pixels.astype(float))
        ids = np.where(self._visible, self._ids, -1)
        return Tracks(ids, rays, 1 / self._camera.fx, self._newest, grey)

    def _shrink(self, image: Array) -> Array:
        return cv2.resize(image, self._camera.size, interpolation=cv2.INTER_AREA)

    def _texture(self, color: Array) -> Array:
        """Detail without brightness, which exposure and the link change from frame to frame."""
        grey = self._shrink(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY))
        detail = cv2.addWeighted(grey, 1.5, cv2.blur(grey, (self._blur, self._blur)), -1.3, 100)
        if self._blank is not None:
            detail[self._blank] = 128
        return detail

    def _follow(self, number: int, grey: Array) -> None:
        slots = np.flatnonzero((self._ids >= 0) & (self._reference_of == number))
        if len(slots) < (1 if number == self._newest else MIN_SHARED):
            return
        start, guess, levels = self._reference_pixels[slots], self._pixels[slots], 1
        if self._visible.sum() < MIN_SHARED:  # or else others have shown the motion
            guess, levels = guess + self._motion[slots], 3
        found, good = match(self._references[number], grey, start, guess, levels)
        inside = self._inside(found)
        self._ids[slots[good & ~inside]] = -1
        slots, found = slots[good & inside], found[good & inside]
        self._pixels[slots], self._visible[slots], self._confirmed[slots] = found, True, True

    def _inside(self, pixels: Array) -> Array:
        columns, rows = pixels.round().clip(0, np.array(self._camera.size) - 1).astype(int).T
        inside: Array = self._allowed[rows, columns] > 0
        return inside

    def _move_hidden(self, before: Array) -> None:
        """Each goes with the nearest corner in sight."""
        hidden, seen = np.flatnonzero((self._ids >= 0) & ~self._visible), self._visible
        if len(hidden) and seen.sum() >= MIN_SHARED:
            nearest = _nearest(before[hidden], before[seen])
            self._pixels[hidden] += (self._pixels - before)[seen][nearest]
            self._ids[hidden[~self._inside(self._pixels[hidden])]] = -1

    def _view_has_changed(self) -> bool:
        own = self._visible & (self._reference_of == self._newest)
        if own.sum() < MIN_SHARED:
            return True
        self._bad_frames = (self._bad_frames + 1) * (own.sum() < REFERENCE_SHARE * self._count)
        motion = median(np.hypot(*(self._pixels - self._reference_pixels)[own].T))
        return self._bad_frames > 2 or motion > REFERENCE_MOTION_PX

    def _replace_reference(self, grey: Array) -> None:
        self._newest, self._bad_frames = self._newest + 1, 0
        self._references[self._newest] = grey
        self._references.pop(self._newest - REFERENCES, None)
        if self._visible.sum() < CORNERS - CORNERS // 8:
            self._replenish(grey)
        self._reference_of[self._visible] = self._newest
        self._reference_pixels[self._visible] = self._pixels[self._visible]
        self._ids[self._reference_of <= self._newest - REFERENCES] = -1
        self._count = int(self._visible.sum())

    def _replenish(self, grey: Array) -> None:
        # Corners are found at half size, which is four times cheaper and less fooled by noise.
        half = cv2.pyrDown(grey)
        spacing, free = half.shape[1] // 22, self._allowed[::2, ::2].copy()
        draw_discs(free, self._pixels[self._visible] / 2, spacing, 0)
        wanted = CORNERS - int(self._visible.sum())
        corners = cv2.goodFeaturesToTrack(half, wanted, QUALITY, spacing, mask=free)
        if corners is not None:  # into empty slots, and then those of the longest hidden
            order = np.where(self._visible, np.inf, np.where(self._ids < 0, -1, self._reference_of))
            slots = np.argsort(order, kind="stable")[: len(corners)]
            self._pixels[slots], seen = 2 * corners.reshape(-1, 2), self._visible
            nearest = _nearest(self._pixels[slots], self._pixels[seen]) if seen.any() else None
            self._motion[slots] = 0 if nearest is None else self._motion[seen][nearest]
            self._ids[slots] = self._next_id + np.arange(len(slots))
            self._visible[slots], self._confirmed[slots] = True, False
            self._next_id += len(slots)


def match(
    source: Array, target: Array, start: Array, guess: Array, levels: int
) -> tuple[Array, Array]:
    """Where (N, 2) float32 pixels of one picture are in another, and which of them were found."""
    found, there = _flow(source, target, start, guess, levels)
    # After a long way, a patch may have settled on a look-alike. Its surroundings tell.
    far = median(np.hypot(*(found - start).T)) > REFERENCE_MOTION_PX
    back, home = _flow(target, source, found, start, levels=2 * far)
    return found, there & home & (np.hypot(*(back - start).T) < ROUND_TRIP_PX)


def draw_discs(mask: Array, centres: Array, radius: int, value: int) -> None:
    for x, y in centres.astype(int).tolist():
        cv2.circle(mask, (x, y), radius, (value,), -1)


def _nearest(pixels: Array, among: Array) -> Array:
    indices: Array = ((among * among).sum(1) - 2 * pixels @ among.T).argmin(1)
    return indices


def _flow(
    source: Array, target: Array, start: Array, guess: Array, levels: int
) -> tuple[Array, Array]:
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        start,
        guess.copy(),
        winSize=(WINDOW, WINDOW),
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03),
        # The second flag spares a pass over each patch for its residual, which is not used.
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS,
    )
    return found.reshape(-1, 2), status.reshape(-1) > 0
