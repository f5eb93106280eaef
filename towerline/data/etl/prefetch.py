"""Overlapping two stages of a stream. Arrow and DuckDB release the GIL while they work."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")


def prefetched(parts: Iterator[Part]) -> Iterator[Part]:
    """The same parts, none of which may be None, each made while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part
