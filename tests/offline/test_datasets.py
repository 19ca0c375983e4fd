import cv2
import numpy as np
import pytest

from analog_depth_ros.arrays import Size
from analog_depth_ros.evaluate.metrics import inconsistency
from analog_depth_ros.geometry.views import View
from analog_depth_ros.io.images import encode
from helpers import picture
from offline.datasets.clip import Clip, split
from offline.datasets.find import open_clips

SIZE = Size(160, 120)


def clip_of(flight, count):
    return Clip(flight, flight, None, 30, range(count), None, False)


def test_a_window_is_ordered_as_in_flight():
    clip = clip_of("a", 50)
    assert clip.window(20, 3, clip.stride(0)) == [15, 10, 20]
    assert clip.window(0, 3, 5) == [0, 0, 0]


def test_splits_are_by_flight_or_else_by_block():
    training, held_out = split([clip_of(name, 10) for name in "abcac"])
    assert [[clip.flight for clip in side] for side in (training, held_out)] == [
        ["a", "b", "a"],
        ["c", "c"],
    ]
    (training,), (held_out,) = split([clip_of("a", 20)])
    assert (training.frames, held_out.frames) == (range(17), range(17, 20))


def test_tartanair_v2_depth_is_a_float_in_opencvs_byte_order(tmp_path):
    flight, depth = tmp_path / "Town/Data_easy/P000", np.full((640, 640), 3.25, "<f4")
    depth[:200] = 65504
    for kind in ("image", "depth"):
        (flight / f"{kind}_lcam_front").mkdir(parents=True)
    (flight / "image_lcam_front/000000_lcam_front.png").write_bytes(
        encode(picture(Size(640, 640)), ".png")
    )
    cv2.imwrite(
        str(flight / "depth_lcam_front/000000_lcam_front_depth.png"), depth[..., None].view("u1")
    )
    (clip,) = open_clips([str(tmp_path)], SIZE, with_depth=True)
    assert list(np.unique(clip.read(0, True).depth_m)) == [3.25, np.inf]
    assert clip.camera.fx == pytest.approx(80, abs=0.01)


@pytest.mark.parametrize("name", ["tartanair_v1", "tartanair_v2", "livingroom"])
def test_real_depth_and_poses_agree_between_frames(shared, name):
    (clip,) = open_clips([str(shared / "data" / name)], SIZE, with_depth=True, with_poses=True)
    first, last = (clip.frames[index] for index in (0, 2))

    def view(number, posed_as):
        return View(0, *clip.read(number, True), clip.camera, clip.poses[posed_as])

    right = inconsistency(view(first, first), view(last, last))
    assert right < 0.5 * inconsistency(view(first, first), view(last, first))
