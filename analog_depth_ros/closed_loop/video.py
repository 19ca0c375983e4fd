"""A flight for people: the camera and its depth, over the true scene from above."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.closed_loop.avoidance import CLOCKWISE
from analog_depth_ros.closed_loop.flight import Moment
from analog_depth_ros.closed_loop.scenarios import HEIGHT_M, Scenario
from analog_depth_ros.closed_loop.wire import stamp_ns
from analog_depth_ros.files.images import decode_rgb
from analog_depth_ros.geometry.poses import rotation_from_vector
from analog_depth_ros.recordings.video import VideoWriter

WIDTH_PX, PREVIEW_PX, TEXT_PX, PX_PER_M = 720, 270, 66, 40
TICKS_A_FRAME = 6
FLOOR, LOW_BOX, BOX = (245, 245, 240), (205, 205, 205), (90, 90, 90)
KNOWN, RANGE, VEHICLE = (190, 230, 190), (220, 40, 40), (30, 90, 220)
LEGEND = (
    "Below the pictures is the true scene from above. Blue is the vehicle and its heading, green "
    "the sectors for which the autopilot model has a range, and red those ranges. Light grey "
    "boxes are lower than the flight."
)


def write_video(
    file: Path, scenario: Scenario, moments: Sequence[Moment], title: str, radius_m: float
) -> None:
    with closing(VideoWriter(file)) as video:
        for moment in moments[::-TICKS_A_FRAME][::-1]:  # it ends on the last
            video.write(stamp_ns(moment.time_s), picture(scenario, moment, title, radius_m))


def picture(scenario: Scenario, moment: Moment, title: str, radius_m: float) -> Array:
    preview = decode_rgb(moment.preview) if moment.preview else np.zeros((1, 1, 3), np.uint8)
    events = {
        "stick pushed": moment.time_s >= scenario.push_s,
        scenario.fault: moment.time_s >= scenario.fault_s,
        "pilot warned": moment.warned_s is not None,
        "COLLISION": moment.clearance_m <= 0,
    }
    state = f"{moment.time_s:.1f} s, {moment.speed_m_s:.1f} m/s, {moment.clearance_m:.2f} m clear"
    lines = title, ", ".join([state, *filter(events.get, events)]), moment.problem
    text = np.zeros((TEXT_PX, WIDTH_PX, 3), np.uint8)
    for row, line in enumerate(lines, 1):
        cv2.putText(text, line, (8, 19 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, FLOOR, 1, cv2.LINE_AA)
    zoom = min(PREVIEW_PX / preview.shape[0], WIDTH_PX / preview.shape[1])
    fitted = cv2.warpAffine(preview, zoom * np.eye(2, 3), (WIDTH_PX, PREVIEW_PX))
    return np.vstack([fitted, text, _from_above(scenario, moment, radius_m)])


def _from_above(scenario: Scenario, moment: Moment, radius_m: float) -> Array:
    scene, centre_m = scenario.scene, moment.place_m[:2]

    def pixels(places_m: Array) -> list[tuple[int, int]]:
        from_corner = (places_m[:, :2] - (scene.low_m[0, 0], scene.high_m[0, 1])) * (1, -1)
        return [(round(x), round(y)) for x, y in from_corner * PX_PER_M]

    height_px = 2 * round(scene.high_m[0, 1] * PX_PER_M)
    image = np.full((height_px, WIDTH_PX, 3), FLOOR, np.uint8)
    turn = rotation_from_vector(np.array([0, 0, moment.heading_rad]))[:2, :2]
    known = np.isfinite(moment.ranges_m)
    ends = pixels(centre_m + moment.ranges_m[known, None] * CLOCKWISE[known] @ turn.T)
    nose_m: Array = centre_m + 2 * radius_m * turn[:, 0]
    centre, nose = pixels(np.array([centre_m, nose_m]))
    for end in ends:
        cv2.line(image, centre, end, KNOWN, 2, cv2.LINE_AA)
    for low, high in zip(scene.low_m[1:], scene.high_m[1:], strict=True):
        first, last = pixels(np.array([low, high]))
        cv2.rectangle(image, first, last, BOX if high[2] > HEIGHT_M else LOW_BOX, -1)
    for end in ends:
        cv2.circle(image, end, 2, RANGE, -1, cv2.LINE_AA)
    cv2.circle(image, centre, round(radius_m * PX_PER_M), VEHICLE, 2, cv2.LINE_AA)
    cv2.line(image, centre, nose, VEHICLE, 2, cv2.LINE_AA)
    return image
