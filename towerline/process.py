"""Settings for a process that is Towerline's own: a command or a step."""

import atexit
import gc


def reduce_garbage_collection() -> None:
    """Imports and graph tracing make a million lasting objects, which each collection scans."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
