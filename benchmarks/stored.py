"""What the benchmarks share: stored network outputs, thinned recordings, and table rows."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np

from analog_depth_ros.engines.engine import Engine, Prediction
from analog_depth_ros.frames import stamp_text
from analog_depth_ros.loading.choose import open_engine
from analog_depth_ros.recordings.tum import read_listing
from analog_depth_ros.settings import Config


class StoredRuntime:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self.name, self._engine, self._folder = engine.runtime.name, engine, folder
        folder.mkdir(parents=True, exist_ok=True)

    def upload(self, image: np.ndarray) -> None:
        key = hashlib.sha256(str(self._engine).encode() + image.tobytes()).hexdigest()
        self._file = self._folder / f"{key}.npy"
        if not self._file.exists():
            np.save(self._folder / "partial.npy", self._engine.infer(image))
            (self._folder / "partial.npy").replace(self._file)

    def run(self, stage: str) -> None:
        """`upload` has done the work."""

    def download(self) -> Prediction:
        return Prediction(*np.load(self._file))


@cache
def stored_engine(model: str, folder: Path, adapter: str = "", size: str = "") -> Engine:
    engine = open_engine(Config(model=model, adapter=adapter, size=size))
    return Engine(engine.spec, StoredRuntime(engine, folder)) if engine.spec.views == 1 else engine


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def thinned(folder: Path, every: int, out: Path) -> Path:
    """A TUM folder that lists every nth frame of another."""
    (copy := out / f"{folder.name}-{every}").mkdir(exist_ok=True)
    (copy / "camera_info.yaml").write_bytes((folder / "camera_info.yaml").read_bytes())
    for name in ("rgb.txt", "depth.txt"):
        lines = (
            f"{stamp_text(stamp)} {file.resolve()}\n"
            for stamp, file in read_listing(folder / name)[::every]
        )
        (copy / name).write_text("".join(lines))
    return copy
