import numpy as np

from analog_depth_ros.estimation.local_correction import correct
from analog_depth_ros.estimation.visual_odometry import DepthFit, Landmarks
from analog_depth_ros.geometry.camera import Camera, pixel_rays
from helpers import VIEW


def test_corners_on_a_floor_correct_its_nearer_part_which_has_none():
    camera = Camera.from_fov(VIEW, 90)
    rays = pixel_rays(camera)
    true_m = np.float32(1 / np.maximum(rays[..., 1], 1 / 8))  # 1 m over a floor, 8 m from a wall
    depth_m = np.minimum(1.6 * true_m, np.float32(8))
    corners = np.s_[10:140:16, 10::24]
    per_m = 1 / true_m[corners].ravel()
    landmarks = Landmarks(rays[corners].reshape(-1, 3), per_m, np.full(len(per_m), 400.0))
    correct(depth_m, camera, DepthFit(1.0, np.zeros(3), landmarks))
    assert np.median((depth_m / true_m)[175:]) < 1.3
    assert abs(np.median((depth_m / true_m)[:80]) - 1) < 0.03


def test_a_few_corners_move_a_far_hall_although_all_the_near_ones_fit():
    camera = Camera.from_fov(VIEW, 90)
    true_m = np.full(VIEW[::-1], 0.5, np.float32)
    true_m[:40] = 5
    depth_m = np.minimum(true_m, np.float32(2.5))
    corners = np.s_[20::24, 10::24]
    per_m = 1 / true_m[corners].ravel()
    rays = pixel_rays(camera)[corners].reshape(-1, 3)
    correct(
        depth_m,
        camera,
        DepthFit(1.0, np.zeros(3), Landmarks(rays, per_m, np.full(len(rays), 100.0))),
    )
    assert np.median(depth_m[:40]) > 4.3
