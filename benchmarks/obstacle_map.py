"""The obstacle map of a real flight down a corridor, against the path that was flown.

python -m benchmarks.obstacle_map FOLDER --model Intel/dpt-large --picture map.png
"""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from analog_depth_ros.api import open_pipeline
from analog_depth_ros.geometry.poses import inverse, transform
from analog_depth_ros.obstacles.scan import MapView
from analog_depth_ros.obstacles.sectors import SECTORS
from analog_depth_ros.recordings.replay import replay
from analog_depth_ros.recordings.sources import open_source
from analog_depth_ros.recordings.tum import read_trajectory
from analog_depth_ros.settings import Config
from benchmarks.stored import print_row, stored_engine

SIDES = [np.arange(-6, 7) + SECTORS * quarter // 4 for quarter in (1, 3)]  # 30 degrees around each
WALL_M, WAY_M = 2.0, 2.0


def cells(view, places):
    """Columns and rows, not rounded."""
    return transform(inverse(view.world_from_grid), places)[:, :2].T / view.cell_m


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="Intel/dpt-large")
@click.option("--picture", type=Path, help="Of four grids, with the path.")
@click.option("--store", default="runs/stored", type=click.Path(path_type=Path))
def main(folder, model, picture, store):
    config = Config(odometry=str(folder / "groundtruth.txt"))
    path = np.array([pose.matrix[:3, 3] for pose in read_trajectory(Path(config.odometry))])
    pipeline, views, walls, states = open_pipeline(config, stored_engine(model, store)), [], 0, []
    with open_source(str(folder), config) as source:
        for result, _ in replay(pipeline, source):
            view = pipeline.scanner.map_at(result.frame.stamp_ns)
            if result.state == "metric" and isinstance(view, MapView) and result.scan is not None:
                near = np.linalg.norm(path - result.depth.world_from_camera[:3, 3], axis=1) < WAY_M
                columns, rows = cells(view, path[near]).astype(int)
                states += view.grid[rows, columns].tolist()
                walls += all((result.scan[side] < WALL_M).any() for side in SIDES)
                views.append(view)
    print_row("Maps", "With both walls", "The path within 2 m: free", "Unknown", "Occupied")
    print_row(len(views), walls, *(states.count(state) for state in (0, -1, 100)))
    if picture:
        figure = Figure((16, 4), layout="tight")
        for axes, index in zip(figure.subplots(1, 4), np.linspace(0.2, 0.99, 4), strict=True):
            view = views[int(index * len(views))]
            axes.imshow(np.where(view.grid < 0, 30, view.grid), "Greys", origin="lower")
            axes.plot(*cells(view, path) - 0.5)
            axes.set(xlim=(30, 96), ylim=(30, 96), xticks=[], yticks=[])
        figure.savefig(picture)


if __name__ == "__main__":
    main()
