"""What every serving process does as it starts and ends."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_TO_FINISH_REQUESTS = 20


def log_to_stderr(prefix: str = "") -> None:
    logging.basicConfig(format=f"%(asctime)s {prefix}%(message)s")
    logging.getLogger("towerline.serving").setLevel(logging.INFO)


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """SIGTERM and SIGINT call `stop`, and have their usual effect once the block has cleaned up."""
    caught: list[int] = []

    def handle(number: int, _: object) -> None:
        caught.append(number)
        stop()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
