"""The obstacle map around the drone: occupied, free and unknown, in a world whose z is up.

Occupied space is points, thinned to one a cell. Depth errs along its ray, so each point stands
for a stretch of that ray: a margin before it, and a longer one behind. It widens as odometry
drifts. What is neither occupied nor in `free_space` is unknown.
"""

import math

import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.poses import heading
from analog_depth_ros.obstacles.free_space import Fan, FreeSpace
from analog_depth_ros.obstacles.sectors import MAX_HALF_WIDTH_RAD, SECTORS, nearest, sector_of
from analog_depth_ros.obstacles.sighting import Sighting
from analog_depth_ros.settings import ScanConfig

CELL_M, CELLS_ACROSS = 0.1, 256
RADIUS_M = 12.5  # of the memory; the newest picture counts at any range
HEADROOM_M = 1.5  # kept above and below the slab
MIN_SLAB_M = 0.3  # a thinner one would lose the free space with each wobble
MAX_POINTS = 8000  # remembered, beside the newest picture's
HEIGHT_WEIGHT = 10  # in a full map, a metre above or below the slab counts as so far away
DRIFT_PER_S, DRIFT_PER_M = 0.01, 0.03  # assumed of odometry, in metres
MAX_POINT_DRIFT_M = 0.6
ODOMETER_STEP_M = 0.5  # shorter steps would add up odometry's noise
SAME_SURFACE = 0.8, 1.15  # new depth over remembered depth; beyond that, it is seen through
MARGINS_BEHIND = 2  # the pipeline errs on the near side, so a stretch is longer there
# Where the parts of a stretch start and stop, in margins. A part is cut off at 60 degrees, and the
# body may be right beside the near one, so that is taken from both of its ends.
PARTS = np.array([[1, 0, 0], [0, 1, -MARGINS_BEHIND]], np.float32)[..., None]
CLEARING_S, MAX_PASS_S = 0.5, 0.2  # so it takes three passes, however slow the network is
# The memory averages a surface over its sightings. Or it would keep the nearest that noise gave.
AVERAGING_S, MAX_EARLIER_WEIGHT = 0.5, 0.8
# A pole's depth is carried along from further off, and so is its error. So its margin stays.
THIN_JUDGED_AT_M, MAX_MARGIN = 4.0, 0.7
MAX_RECEDING = 2.0  # a network lets a pole recede as it nears. Up to this factor, its nearest holds
# The rows of the points' table. DRIFT is the map's drift when the point was seen. HALF_HEIGHT is
# the slab's, or that of the point's block if more, so that no wall falls between two rows of them.
XYZ, MARGIN_XY, DRIFT, SEEN_THROUGH_S, HALF_HEIGHT, THIN, ROWS = (
    slice(3),
    slice(3, 5),
    *range(5, 10),
)


class LocalMap:
    """Places are `map_from_body` poses or positions. They must stay small enough for float32."""

    def __init__(self, config: ScanConfig) -> None:
        self._max_range_m = config.max_range
        self._half_slab_m = max(config.slab_height, MIN_SLAB_M) / 2
        self._half_height_m = self._half_slab_m + HEADROOM_M
        self._layers = math.ceil(2 * self._half_height_m / CELL_M) + 2
        self._owners = np.empty(CELLS_ACROSS**2 * self._layers, np.int32)  # scratch, for thinning
        self.clear()

    def clear(self) -> None:
        # The newest picture's points are last. At the next one, `_averaged` takes their place.
        self._points = self._averaged = np.empty((ROWS, 0), np.float32)
        self._remembered = 0
        self.free_space = FreeSpace(self._half_slab_m)
        self._sighting: Sighting | None = None
        self._stamp_ns, self._drift_m = 0, 0.0  # of the newest picture
        self._position = self._odometer_mark = np.zeros(3)
        self._heading_rad, self._safe_m = 0.0, np.full(SECTORS, np.inf)  # its ranges, with margin

    @property
    def points(self) -> Array:
        """(N, 3), one for each occupied cell."""
        near = self._points[XYZ, self._within_reach(self._points)]
        points: Array = near[:, self._last_in_cell(near)].T
        return points

    def add(self, sighting: Sighting, body: Array, stamp_ns: int, margin: float) -> bool:
        """`margin` is the share by which depth may be too far. True if the picture is sound."""
        position, seconds = body[:3, 3], max(0, stamp_ns - self._stamp_ns) / SECOND
        self._advance(position, seconds if self._stamp_ns else 0)
        self._stamp_ns, self._heading_rad = stamp_ns, heading(body)
        newest = self._add_obstacles(sighting, seconds, margin)
        seen, sound = sighting.seen_sectors(self._heading_rad)
        x, y, _ = self._offsets(newest.take(_in_slab(newest, position), 1))
        ranges_m = nearest(np.arctan2(y, x) - self._heading_rad, np.sqrt(x * x + y * y))
        self._safe_m = (1 - margin) * ranges_m
        if seen.any():  # an obstacle may start just beyond the camera's range
            free_m = (np.minimum(ranges_m, self._max_range_m) * seen).astype(np.float32)
            sure_m = (1 - margin) * self._max_range_m
            self.free_space.add(Fan(position, self._heading_rad, free_m, self._drift_m, sure_m))
        return sound

    def drift_m(self, position: Array, stamp_ns: int) -> float:
        """How far odometry may have drifted by then, since the map began."""
        seconds, flown_m = (stamp_ns - self._stamp_ns) / SECOND, math.dist(position, self._position)
        return self._drift_m + DRIFT_PER_S * max(0, seconds) + DRIFT_PER_M * flown_m

    def short_of_obstacles(self, position: Array) -> Array:
        """That position, or where the flight there since the newest picture meets an obstacle.

        A wall that was judged too near must not end up behind the body.
        """
        travel = position - self._position
        safe_m = self._safe_m[sector_of(np.arctan2(travel[1], travel[0]) - self._heading_rad)]
        if (flown_m := math.hypot(*travel[:2])) > safe_m:
            travel[:2] *= safe_m / flown_m
        stopped: Array = self._position + travel
        return stopped

    def occupied(self, position: Array) -> Array:
        """(2, N): x and y of the points at that height."""
        return self._points[:2, _in_slab(self._points, position)]

    def ranges(self, position: Array, heading_rad: float, drift_m: float) -> Array:
        """By sector, the least distance at which an obstacle may be, or +Inf."""
        index = _in_slab(self._points, position)
        points = self._points.take(index, 1)
        offset, margin = points[:2] - position[:2, None].astype(np.float32), points[MARGIN_XY]
        share = -(offset * margin).sum(0) / np.maximum((margin * margin).sum(0), 1e-12)
        # It may be anywhere along its stretch. Beside a corridor, the far part points ahead: with
        # the near part's range, it would close the way. So each part has a range of its own.
        x, y = offset[:, None] + share.clip(PARTS.min(0), PARTS.max(0)) * margin[:, None]
        drift = (np.float32(drift_m) - points[DRIFT]).clip(0)
        # The two errors are independent. Their plain sum would close a corridor too.
        distance = np.sqrt((offset * offset).sum(0))
        ranges = distance - np.sqrt((distance - np.sqrt(x * x + y * y)).clip(0) ** 2 + drift**2)
        width = drift + np.float32(CELL_M / 2) * (index < self._remembered)
        ends: Array = offset[:, None, None] + PARTS * margin[:, None, None]
        starts, stops = np.arctan2(ends[1], ends[0])
        spans = (stops - starts + math.pi) % math.tau - math.pi
        half_spans = (spans / 2).clip(-MAX_HALF_WIDTH_RAD, MAX_HALF_WIDTH_RAD)
        middles = starts + half_spans - heading_rad
        half_angles = np.arctan2(width, distance) + abs(half_spans)
        return nearest(middles.ravel(), ranges.ravel(), half_angles.ravel())

    def _advance(self, position: Array, seconds: float) -> None:
        self._position = position
        self._drift_m += DRIFT_PER_S * seconds
        if (flown_m := math.dist(position, self._odometer_mark)) > ODOMETER_STEP_M:
            self._drift_m, self._odometer_mark = self._drift_m + DRIFT_PER_M * flown_m, position

    def _offsets(self, points: Array) -> Array:
        offsets: Array = points[XYZ] - self._position.astype(np.float32)[:, None]
        return offsets

    def _within_reach(self, points: Array) -> Array:
        x, y, z = self._offsets(points)
        near: Array = (x * x + y * y < RADIUS_M**2) & (abs(z) < self._half_height_m)
        return near

    def _add_obstacles(self, sighting: Sighting, seconds: float, margin: float) -> Array:
        """Gives the newest picture's points."""
        old = self._surviving(sighting, seconds)  # by this picture alone, before it is averaged
        weight = min(math.exp(-seconds / AVERAGING_S), MAX_EARLIER_WEIGHT)
        factors, offsets = (
            sighting.average(self._sighting, weight),
            self._offsets(sighting.obstacles),
        )
        kept = abs(offsets[2]) < self._half_height_m
        offsets, factors = offsets.compress(kept, 1), factors[kept]
        wide = margin * THIN_JUDGED_AT_M / (np.sqrt(offsets[0] ** 2 + offsets[1] ** 2) + 1e-6)
        thin = sighting.thin()[kept] & (wide > margin)
        margins = np.where(thin, np.minimum(wide, MAX_MARGIN), np.float32(margin))
        newest, averaged = (
            self._table(offsets * each, margins, thin, sighting.block_rad)
            for each in (np.minimum(factors, 1), factors)
        )
        self._merge(old, newest)
        self._averaged, self._sighting = averaged, sighting
        return newest

    def _table(self, offsets: Array, margins: Array, thin: Array, block_rad: float) -> Array:
        points = np.zeros((ROWS, offsets.shape[1]), np.float32)
        points[XYZ] = offsets + self._position.astype(np.float32)[:, None]
        points[MARGIN_XY], points[DRIFT], points[THIN] = -margins * offsets[:2], self._drift_m, thin
        block_m = block_rad * np.sqrt(offsets[0] ** 2 + offsets[1] ** 2)
        points[HALF_HEIGHT] = np.maximum(block_m / 2, self._half_slab_m)
        return points

    def _surviving(self, sighting: Sighting, seconds: float) -> Array:
        """The points that this picture neither replaces nor, with those before it, sees through."""
        points = np.hstack([self._points[:, : self._remembered], self._averaged])
        nearer, further = SAME_SURFACE
        ratios = sighting.depth_ratios(points[XYZ])
        if len(poles := np.flatnonzero(points[THIN])):
            receded = sighting.thin_ratios(points[XYZ].take(poles, 1))
            held = poles[(receded > 1) & (receded < MAX_RECEDING)]
            ratios[held], points[SEEN_THROUGH_S, held] = np.nan, 0
        through = np.flatnonzero(ratios > further)
        # From the side, a point that was placed too near can be in view while its obstacle is not.
        far_ends = points.take(through, 1)
        far_ends[:2] -= MARGINS_BEHIND * far_ends[MARGIN_XY]
        points[SEEN_THROUGH_S, through[sighting.in_view(far_ends[XYZ])]] += min(seconds, MAX_PASS_S)
        kept = ~((ratios > nearer) & (ratios <= further)) & (points[SEEN_THROUGH_S] < CLEARING_S)
        kept &= points[DRIFT] > self._drift_m - MAX_POINT_DRIFT_M
        return points.compress(kept & self._within_reach(points), 1)

    def _merge(self, old: Array, new: Array) -> None:
        old = old.compress(self._last_in_cell(old), 1)
        if old.shape[1] > MAX_POINTS:
            x, y, z = self._offsets(old)
            off_slab = (abs(z) - self._half_slab_m).clip(0)
            distances = np.sqrt(x * x + y * y) + HEIGHT_WEIGHT * off_slab
            old = old.compress(distances < np.partition(distances, MAX_POINTS)[MAX_POINTS], 1)
        self._points, self._remembered = np.hstack([old, new]), old.shape[1]

    def _last_in_cell(self, points: Array) -> Array:
        """Cells repeat at the map's width and height, so no two within reach are confused."""
        x, y, z = np.floor(points[XYZ] / np.float32(CELL_M)).astype(np.int32)
        wrap = CELLS_ACROSS - 1
        cells = (z % self._layers * CELLS_ACROSS + (y & wrap)) * CELLS_ACROSS + (x & wrap)
        self._owners[cells] = order = np.arange(len(cells), dtype=np.int32)
        last: Array = self._owners.take(cells) == order
        return last


def _in_slab(points: Array, position: Array) -> Array:
    return np.flatnonzero(abs(points[2] - float(position[2])) <= points[HALF_HEIGHT])
