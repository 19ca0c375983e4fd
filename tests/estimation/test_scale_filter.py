import pytest

from analog_depth_ros.estimation.scale_filter import ScaleFilter


@pytest.fixture
def scale():
    """After a take-off. Three quarters of the variance are for a wander that is not known yet."""
    scale = ScaleFilter()
    scale.reconsider(0.01)
    for _ in range(10):
        scale.fuse(0, 0.2, share=0.1, exposure=3)
    return scale


def test_steady_odometry_takes_back_its_part_of_the_doubt_but_none_of_the_drift(scale):
    before = scale.variance
    scale.predict(0.16)
    scale.reconsider(0.0)
    assert scale.variance == pytest.approx(before / 4 + 0.16**2)


def test_new_wander_adds_doubt_in_full_and_its_flicker_adds_no_more(scale):
    before = scale.variance
    assert scale.reconsider(0.02) == pytest.approx(0.03)
    for _ in range(10):
        scale.reconsider(0.01)
        scale.reconsider(0.02)
    assert scale.variance == pytest.approx(before + 0.03)


def test_a_clear_step_inward_is_followed_further_than_one_outward():
    inward, outward = ScaleFilter(), ScaleFilter()
    for scale, step in ((inward, -0.3), (outward, 0.3)):
        scale.fuse(0, 0.05, share=1)
        scale.fuse(step, 0.05, share=0.1)
    assert inward.log_scale < -0.27
    assert outward.log_scale < 0.05
