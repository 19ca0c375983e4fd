import cv2
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from analog_depth_ros.arrays import Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.settings import Config
from analog_depth_ros.sim.flight import weave
from helpers import VIEW, fly, oracle_pipeline, picture, rendered, scale_errors


def step(pipeline, time_s, image=None, depth=2.0, camera=None):
    pipeline.engine.runtime.depth_m = np.full(VIEW[::-1], depth, np.float32)
    image = picture(time_s=time_s % 4) if image is None else image
    return pipeline.step(Frame(round(time_s * SECOND), image, camera))


def keeps(pipeline):
    pipeline.window.commit_keyframe()
    return pipeline.engine.runtime.stages.count("keep")


def test_the_first_frame_gives_relative_depth_without_a_calibration():
    result = step(oracle_pipeline(), 1)
    assert (result.state, result.reason) == ("relative", "no calibration")
    np.testing.assert_allclose(result.depth.relative, 1)


def test_keyframes_are_a_sixth_of_a_second_apart():
    pipeline = oracle_pipeline()
    for index in range(16):
        step(pipeline, 1 + index / 30)
    assert keeps(pipeline) == 2 + 3  # the first frame fills both places


def test_under_a_network_rate_keyframes_are_a_quarter_of_a_second_apart():
    pipeline = oracle_pipeline(Config(network_rate=10))
    for index in range(13):
        step(pipeline, 1 + index / 10)
    assert keeps(pipeline) == 2 + 4


def test_a_hover_and_rejected_frames_leave_the_window_alone():
    pipeline, random = oracle_pipeline(), np.random.default_rng(0)
    for index in range(10):
        grain = random.normal(0, 4, picture().shape)
        assert step(pipeline, 1 + index / 5, (picture() + grain).clip(0, 255).astype("u1")).depth
    assert step(pipeline, 3.5, np.zeros_like(picture())).depth is None
    assert keeps(pipeline) == 2
    assert pipeline.engine.runtime.stages.count("encode") == 10


def test_a_repeated_stamp_is_rejected_and_a_loop_starts_again():
    pipeline = oracle_pipeline()
    step(pipeline, 5)
    assert step(pipeline, 5).reason == "the stamp repeats"
    assert step(pipeline, 2).state == "relative"
    assert keeps(pipeline) == 4


def test_a_change_from_pal_to_ntsc_starts_again():
    pipeline = oracle_pipeline()
    results = [
        step(pipeline, 1 + i / 30, cv2.resize(picture(), (720, lines)))
        for i, lines in enumerate((576, 480))
    ]
    assert keeps(pipeline) == 4
    assert results[0].depth.camera == results[1].depth.camera


@pytest.mark.parametrize("value", [np.nan, 0.0, -1.0, np.inf])
def test_invalid_engine_output_is_rejected_and_does_not_stay_in_the_window(value):
    pipeline = oracle_pipeline()
    assert step(pipeline, 1, depth=value).reason == "the engine gave invalid depth"
    assert step(pipeline, 1.1).state == "relative"
    assert keeps(pipeline) == 4


def test_masked_pixels_are_nan_and_an_overlay_does_not_hold_the_tracks(tmp_path):
    mask = np.full(VIEW[::-1], 255, np.uint8)
    mask[:70] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    overlay = cv2.resize(
        np.random.default_rng(0).integers(0, 2, (10, 36, 3), "u1") * 255, (252, 70), interpolation=0
    )
    pipeline = oracle_pipeline(Config(mask=str(tmp_path / "mask.png")))
    flown = fly(pipeline, link=lambda image: np.vstack([overlay, image[70:]]))
    assert abs(scale_errors(flown) - 1).max() < 0.08
    depth = flown[-1][0].depth
    assert np.isnan(depth.metres[:70]).all()
    assert np.isnan(depth.relative[:70]).all()
    assert np.isnan(depth.metres[73:]).mean() < 0.2


def test_a_metric_model_gives_metres_only_when_asked_and_calibrated():
    camera = rendered(weave, 4.0, 0.0)[0]

    def result(scale, camera):
        return step(oracle_pipeline(Config(scale=scale), metric_focal_px=300), 1, camera=camera)

    np.testing.assert_allclose(result("model", camera).depth.metres, 2 * 126 / 300, rtol=1e-4)
    assert result("model", None).reason == "no calibration"
    assert result("odometry", camera).reason == "no odometry"
    with pytest.raises(UserError, match="no metres of its own"):
        oracle_pipeline(Config(scale="model"))


def test_a_tiny_picture_is_rejected():
    assert "2x2" in step(oracle_pipeline(), 1, np.zeros((*Size(2, 2), 3), np.uint8)).reason


def test_the_estimator_runs_on_one_blas_thread_and_gives_the_others_back():
    def threads():
        return {each["num_threads"] for each in blas.info()}

    pipeline, during = oracle_pipeline(), []
    blas, build = ThreadpoolController().select(internal_api="openblas"), pipeline.depth.build
    pipeline.depth.build = lambda *inputs: during.append(threads()) or build(*inputs)
    with blas.limit(limits=2):
        before = threads()
        step(pipeline, 1)
        assert (during, threads()) == ([{1}], before)
    assert 2 in before
