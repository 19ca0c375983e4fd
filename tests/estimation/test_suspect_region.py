import numpy as np
import pytest

from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.geometry.camera import pixel_rays
from analog_depth_ros.geometry.poses import Pose, transform
from analog_depth_ros.obstacles.sectors import SECTORS
from analog_depth_ros.sim.flight import Flight, weave
from analog_depth_ros.sim.scene import hall
from helpers import START_NS, VIEW, oracle_pipeline

WALL_M = 4.6


def approach(factor, seconds=(0, 4)):
    """A print of 1.4 m on the far wall, which the network puts `factor` times too far."""
    room, pipeline = hall(2), oracle_pipeline()
    room.high_m[0, 0] = WALL_M
    flight = Flight(VIEW, room)
    for time_s in np.arange(0, 4, 0.1):
        stamp_ns, view = START_NS + round(time_s * SECOND), flight.render(time_s)
        points = transform(
            view.world_from_camera, pixel_rays(flight.camera) * view.depth_m[..., None]
        )
        disc = np.linalg.norm(points - (WALL_M, 0, 1.2), axis=-1) < 0.7
        fooled = disc & (seconds[0] <= time_s < seconds[1])
        pipeline.engine.runtime.depth_m = view.depth_m * np.where(fooled, factor, 1)
        pipeline.add_pose(Pose(stamp_ns, weave(time_s)))
        result = pipeline.step(Frame(stamp_ns, view.image, flight.camera))
        if time_s >= 1.5:
            yield result, view, disc


def test_a_print_that_looks_far_is_put_back_on_its_wall_and_reported():
    ratios, reported = [], []
    for result, view, disc in approach(3):
        ratios.append(np.nanmedian((result.depth.metres / view.depth_m)[disc]))
        assert result.scan[SECTORS // 2] < 1.1 * (WALL_M - view.world_from_body[0, 3])
        if box := result.depth.suspect:
            left, top, width, height = box
            reported.append(disc[top : top + height, left : left + width].sum() / disc.sum())
    assert ratios == pytest.approx(np.ones(len(ratios)), abs=0.13)
    assert len(reported) > 0.8 * len(ratios)
    assert np.median(reported) > 0.8


def test_a_true_wall_is_not_suspect():
    assert not any(result.depth.suspect for result, _, _ in approach(1))


@pytest.mark.parametrize(("frames", "suspect"), [(2, 0), (5, 3)])
def test_a_contradiction_counts_from_its_third_frame_and_the_scan_holds_meanwhile(frames, suspect):
    flown = list(approach(3, (2.95, 2.95 + frames / 10)))
    assert sum(bool(result.depth.suspect) for result, _, _ in flown) == suspect
    for result, view, _ in flown:
        assert result.scan[SECTORS // 2] < WALL_M - view.world_from_body[0, 3]
