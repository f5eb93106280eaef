"""Keeps native libraries' banners off the terminal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The descriptor is the whole process's, so two threads would restore each other's.
_LOCK = threading.RLock()


@contextmanager
def quiet_stderr() -> Iterator[None]:
    """For C++ code that writes to stderr whatever the log level is."""
    with _LOCK, Path(os.devnull).open("wb") as nowhere:
        sys.stderr.flush()
        stderr = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
