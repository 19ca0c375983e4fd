"""A map as a PLY file, and as a picture."""

import math
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plyfile import PlyData, PlyElement

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.poses import transform, upright_from_world
from analog_depth_ros.mapping.fusion import Map

SIGNATURE = "analog_depth_ros map"
PIXELS = 500  # along a panel's longer side
BACKGROUND, PATH_COLOR = (24, 28, 38), "#ff9020"
OUTLIERS = 0.002  # at each end of an axis; they would leave the rest small
ELEVATION_RAD = math.radians(40)


def write_ply(file: Path, cloud: Map, unit: str) -> None:
    columns = [*cloud.points.T, *cloud.colors.T]
    vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")], comments=[f"unit: {unit}"]).write(file)


def is_map(file: Path) -> bool:
    """Whether `write_ply` wrote it."""
    return _is_marked(file, "\ncomment unit: ")


def is_picture(file: Path) -> bool:
    """Whether `write_picture` wrote it."""
    return _is_marked(file, SIGNATURE)


def _is_marked(file: Path, mark: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return mark.encode() in stream.read(100)


def write_picture(file: Path, cloud: Map, unit: str) -> None:
    """From above and from behind the first camera. Up is the axis nearest to the cameras' own."""
    poses = np.array([pose.matrix for pose in cloud.path])
    upright = upright_from_world(tuple(-poses[:, :3, 1].mean(0)))
    points, path = transform(upright, cloud.points), transform(upright, poses[:, :3, 3])
    # The ceiling would hide the rest. What is low is dimmed, so that walls stand out from above.
    floor, low = np.quantile(points[:, 2], [0.02, 0.25])
    top = max(low, path[:, 2].max())
    shown = points[:, 2] <= top + (top - floor) / 2
    points, colors = points[shown], cloud.colors[shown]
    light = np.interp(points[:, 2], [floor, top], [0.55, 1])
    colors = (light[:, None] * (40 + 0.84 * colors)).astype(np.uint8)

    figure = Figure((12, 6), dpi=130, layout="constrained")
    above, behind = figure.subplots(1, 2)
    _draw(above, points, colors, path)
    above.set(title="From above, without the ceiling", xlabel=unit, ylabel=unit)
    x, y, _ = upright[:3, :3] @ poses[0, :3, 2]
    turn = cv2.Rodrigues(np.array([0, 0, math.atan2(x, y)]))[0]
    tilt = cv2.Rodrigues(np.array([ELEVATION_RAD - math.pi / 2, 0, 0]))[0]
    _draw(behind, points @ (tilt @ turn).T, colors, path @ (tilt @ turn).T)
    behind.set(title="From behind the start", xticks=[], yticks=[])
    figure.legend(*above.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(file, format="png", bbox_inches="tight", metadata={"Software": SIGNATURE})


def _draw(axes: Axes, points: Array, colors: Array, path: Array) -> None:
    """Looking down the z axis."""
    corners = np.vstack([np.quantile(points, [OUTLIERS, 1 - OUTLIERS], 0), path])[:, :2]
    pixel = np.ptp(corners, axis=0).max() / PIXELS or 1.0
    low, high = corners.min(0) - 15 * pixel, corners.max(0) + 15 * pixel
    size = ((high - low) / pixel).astype(int)
    image = np.full((*size[::-1], 3), BACKGROUND, np.uint8)
    order = points[:, 2].argsort()
    cells = np.floor((points[order, :2] - low) / pixel).astype(int)
    inside = ((cells > 0) & (cells < size)).all(1)
    (x, y), colors = cells[inside].T, colors[order[inside]]
    for left, down in (1, 1), (0, 1), (1, 0), (0, 0):  # the wider dots only fill gaps
        image[y - down, x - left] = colors
    axes.imshow(image, origin="lower", extent=(low[0], high[0], low[1], high[1]))
    axes.plot(*path[:, :2].T, color=PATH_COLOR, label="camera's path")
    axes.plot(*path[0, :2], "o", color=PATH_COLOR, label="start")
