"""Prefetching in a background thread. Arrow and DuckDB release the GIL while they work."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetched[Part](parts: Iterator[Part]) -> Iterator[Part]:
    """Yield `parts`, producing each while the previous one is consumed. No part may be None."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part
