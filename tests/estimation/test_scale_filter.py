import pytest

from analog_depth_ros.estimation.scale_filter import ScaleFilter


def after_take_off():
    """Of a variance of 0.04, three quarters are for a wander that is not known yet."""
    scale = ScaleFilter()
    for _ in range(10):
        scale.fuse(0, 0.2, share=0.1, exposure=3, wander=0.01)
    return scale


def test_steady_odometry_takes_back_its_part_of_the_doubt_and_no_more():
    scale = after_take_off()
    before = scale.variance
    scale.reconsider(0.0)
    assert scale.variance == pytest.approx(before / 4)


def test_wander_that_shows_later_adds_doubt():
    scale = after_take_off()
    before = scale.variance
    assert scale.reconsider(0.02) == pytest.approx(0.03)
    assert scale.variance == pytest.approx(before + 0.03)
