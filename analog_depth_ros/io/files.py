"""Writing without harm to what is already there."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from analog_depth_ros.errors import UserError


def claim(path: Path, overwrite: bool, sources: Sequence[Path] = ()) -> None:
    """Refuse an output that would replace something unasked, or an input at all."""
    target, inputs = path.resolve(), [source.resolve() for source in sources]
    if target in inputs or (
        path.is_file() and path.suffix.lower() in (".mcap", ".mp4") and target.parent in inputs
    ):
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


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """`atomic` for files that a library writes: they move into `folder` at the end.

    They get a new file's usual permissions, since safetensors lets only the owner read.
    """
    mask = os.umask(0o077)
    os.umask(mask)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            file.chmod(0o666 & ~mask)
            os.replace(file, folder / file.name)


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def read_versioned(file: Path, version: int) -> dict[str, Any]:
    content = dict(json.loads(file.read_bytes()))
    if (found := content.pop("format")) != version:
        raise UserError(
            f"{file} has format {found}, and this release reads format {version}. "
            "Upgrade analog_depth_ros."
        )
    return content


def write_versioned(file: Path, version: int, content: dict[str, Any]) -> None:
    with atomic(file) as partial:
        partial.write_text(json.dumps({"format": version} | content, indent=2) + "\n")
