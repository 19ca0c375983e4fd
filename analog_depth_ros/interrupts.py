"""Ctrl-C and SIGTERM between two records, never inside one."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds these signals back until the block ends. For the main thread only."""
    held: list[int] = []
    before = [signal.signal(kind, lambda number, _: held.append(number)) for kind in STOP_SIGNALS]
    try:
        yield
    finally:
        for kind, handler in zip(STOP_SIGNALS, before, strict=True):
            signal.signal(kind, handler)
    if held:
        signal.raise_signal(held[0])
