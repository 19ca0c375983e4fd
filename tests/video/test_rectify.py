import cv2
import numpy as np
import pytest

from analog_depth_ros.arrays import Size
from analog_depth_ros.errors import UserError
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.video.rectify import Box, Rectifier, assumed_camera, fitted_camera

OUT = Size(252, 189)
LENSES = [
    Camera(Size(640, 480), 439, 437, 305, 243, "plumb_bob", (-0.36, 0.11, 0.001, 0.0005, 0)),
    Camera(
        Size(640, 480),
        400,
        400,
        330,
        230,
        "rational_polynomial",
        (0.5, 0.1, 0, 0.002, 0, 0.9, 0.2, 0.01),
    ),
    Camera(Size(720, 480), 383, 338, 366, 261, "equidistant", (0.09, -0.4, 0.54, -0.25)),
    Camera(Size(1920, 1080), 1500, 1500, 959.5, 539.5),
]


@pytest.mark.parametrize("lens", LENSES)
def test_projection_equals_opencv(lens):
    points = np.random.default_rng(0).uniform((-0.6, -0.5, 1), (0.6, 0.5, 2), (1, 50, 3))
    project = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    expected = project(
        points,
        np.zeros(3),
        np.zeros(3),
        lens.matrix.astype(float),
        np.array(lens.distortion, float),
    )[0]
    np.testing.assert_allclose(lens.project(points)[0], expected.reshape(-1, 2), atol=1e-6)


@pytest.mark.parametrize("one_field", [False, True])
@pytest.mark.parametrize("lens", LENSES)
def test_a_point_lands_where_the_output_camera_says(lens, one_field):
    rectifier, point = Rectifier(lens, Box.whole(lens.size), OUT), np.array([0.3, -0.2, 1])
    rows, columns = np.indices(lens.size[::-1])
    x, y = lens.project(point)
    blob = rectifier(np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 200).astype("f4"), one_field)
    centre = (np.indices(blob.shape) * blob).sum((1, 2))[::-1] / blob.sum()
    np.testing.assert_allclose(centre, rectifier.camera.project(point), atol=0.15)
    assert rectifier.camera.fx == rectifier.camera.fy


@pytest.mark.parametrize("lens", LENSES)
def test_nothing_outside_the_picture_is_shown_and_little_is_lost(lens):
    width, height = lens.size
    box = Box(20, 10, width - 20, height - 10)
    inside = np.zeros((height, width), np.float32)
    inside[box.top : box.bottom, box.left : box.right] = 1
    rectifier = Rectifier(lens, box, OUT)
    assert rectifier.nearest(inside).min() == 1
    wider = Rectifier(lens, box, OUT, Camera.centred(OUT, 0.9 * rectifier.camera.fx))
    assert not (wider.nearest(inside) == 1).all()


@pytest.mark.parametrize("size", [Size(720, 480), Size(720, 576), Size(640, 480)])
def test_standard_definition_is_a_four_to_three_picture(size):
    camera = assumed_camera(size, 90)
    assert (size.width / camera.fx) / (size.height / camera.fy) == pytest.approx(4 / 3)


def test_a_calibration_scales_only_to_the_same_shape():
    assert fitted_camera(LENSES[0], Size(320, 240)).cx == pytest.approx(152.25)
    with pytest.raises(UserError, match="another shape"):
        fitted_camera(LENSES[0], Size(1280, 720))
