"""Writing without harm to what is already there."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from analog_depth_ros.errors import UserError


def claim(path: Path, overwrite: bool, sources: Sequence[Path] = ()) -> None:
    """Refuse an output that would replace something, unless asked to. An input is never replaced."""
    if any(path.resolve() == source.resolve() for source in sources):
        raise UserError(f"{path} is an input. Choose another output.")
    if not overwrite and (any(path.iterdir()) if path.is_dir() else path.exists()):
        raise UserError(f"{path} already exists. Choose another output, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def atomic(file: Path) -> Iterator[Path]:
    """Gives a path to write to, which becomes `file` only if the block ends well."""
    partial = file.with_name(f".partial-{file.name}")
    try:
        yield partial
        os.replace(partial, file)
    finally:
        partial.unlink(missing_ok=True)


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
