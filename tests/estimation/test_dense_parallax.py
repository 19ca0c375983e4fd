import numpy as np
import pytest

from analog_depth_ros.estimation import dense_parallax
from helpers import fly, oracle_pipeline

FLOOR = np.s_[130:]


def floor_ratio(factor):
    """The floor is too faint for the tracker, and the network puts it too far."""

    def faint(image):
        image = image.astype(float)
        image[FLOOR] = 0.08 * image[FLOOR] + 0.92 * image.mean()
        return image.round().astype(np.uint8)

    def too_far(depth_m):
        depth_m = depth_m.copy()
        depth_m[FLOOR] *= factor
        return depth_m

    flown = fly(oracle_pipeline(flaws=too_far), seconds=2.5, link=faint)[15:]
    return np.mean([np.nanmedian((each.depth.metres / truth)[150:]) for each, truth in flown])


@pytest.mark.parametrize("factor", [1.5, 2.2])
def test_faint_texture_corrects_what_the_tracker_has_no_corners_on(monkeypatch, factor):
    assert abs(floor_ratio(factor) - 1) < 0.15
    monkeypatch.setattr(dense_parallax, "MIN_LIKENESS", 2)
    assert floor_ratio(factor) > factor - 0.1
