"""From the paths that a user names to clips."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from analog_depth_ros.arrays import Size
from analog_depth_ros.errors import UserError
from offline.datasets import midair, rendered, tartanair
from offline.datasets.clip import Clip
from offline.datasets.footage import open_footage


def open_clips(
    names: Sequence[str], size: Size, with_depth: bool = False, with_poses: bool = False
) -> list[Clip]:
    clips: list[Clip] = []
    for name in dict.fromkeys(names):
        if name.startswith(rendered.PREFIX):
            clips += rendered.open_rendered(name, size)
            continue
        path = Path(name).expanduser()
        clips += [clip for clip in _data_sets(path, size) if len(clip)] or [
            open_footage(path, size, with_depth, with_poses)
        ]
    for clip in clips:
        if with_depth and not clip.has_depth:
            raise UserError(f"{clip.name} has no true depth, which this command needs.")
        if with_poses and clip.poses is None:
            raise UserError(f"{clip.name} has no poses, which this recipe feeds to the network.")
    return clips


def _data_sets(root: Path, size: Size) -> Iterator[Clip]:
    for name, children, files in os.walk(root, followlinks=True):
        children.sort()
        if tartanair.camera_name(Path(name)):
            children.clear()
            yield tartanair.open_trajectory(Path(name), size)
        elif midair.RECORDS in files:
            children.clear()
            yield from midair.open_climate(Path(name), size)
