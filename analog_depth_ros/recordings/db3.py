"""sqlite3 bags as a power cut leaves them."""

import os
import shutil
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

MAGIC = b"SQLite format 3\0"


def _pages(file: Path) -> tuple[int, int]:
    """The bytes in a page, and how many pages the header counts. Zeros if there is no header."""
    with file.open("rb") as stream:
        header = stream.read(32)
    if len(header) < 32 or not header.startswith(MAGIC):
        return 0, 0
    size, count = struct.unpack(">16xH10xI", header)
    return 65536 if size == 1 else size, count


def _log_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-wal")


def is_cut_off(file: Path) -> bool:
    """A recorder that ended well has merged its log, and has counted its pages."""
    size, count = _pages(file)
    unmerged = _log_of(file).is_file() and _log_of(file).stat().st_size > 0
    return size > 0 and (unmerged or size * count != file.stat().st_size)


def salvage(file: Path, copy: Path) -> None:
    """Copy every row up to the first missing page. The user's files stay as they are."""
    work = Path(shutil.copyfile(file, copy.with_name("cut.db3")))
    if _log_of(file).is_file():
        shutil.copyfile(_log_of(file), _log_of(work))
    page, _ = _pages(work)
    os.truncate(work, work.stat().st_size // page * page)  # SQLite would pad half a page with zeros
    with work.open("r+b") as stream:
        stream.seek(28)
        stream.write(bytes(4))  # without a count of pages, SQLite goes by the file's length
    with closing(sqlite3.connect(work)) as source, closing(sqlite3.connect(copy)) as target, target:
        source.execute("PRAGMA writable_schema = ON")  # or one table past the cut hides them all
        for name, definition in source.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name IN "
            "('schema', 'metadata', 'topics', 'message_definitions', 'messages')"
        ).fetchall():
            target.execute(definition)
            with suppress(sqlite3.DatabaseError):  # the cut
                for row in source.execute(f"SELECT * FROM {name}"):
                    target.execute(f"INSERT INTO {name} VALUES ({','.join('?' * len(row))})", row)
        target.execute("CREATE INDEX timestamp_idx ON messages (timestamp)")
    work.unlink()
