import numpy as np
import pytest

from analog_depth_ros.estimation.thin_obstacles import ThinObstacles
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import rigid
from helpers import VIEW


def test_a_pole_that_recedes_a_little_in_every_frame_keeps_its_true_distance():
    camera, thin = Camera.from_fov(VIEW, 90), ThinObstacles()
    step = rigid(np.eye(3), np.array([0, 0, -0.2]))
    for true_m in np.linspace(2.8, 0.6, 12):
        depth_m = np.full(VIEW[::-1], 8, np.float32)
        half_px = round(0.04 * camera.fx / true_m)
        pole = np.s_[:, VIEW.width // 2 - half_px : VIEW.width // 2 + half_px]
        depth_m[pole] = (true_m + 2.8) / 2
        if limits := thin.update(depth_m, camera, step):
            limits.apply(depth_m)
    assert np.median(depth_m[pole]) == pytest.approx(0.6, abs=0.05)
