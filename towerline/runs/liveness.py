"""Whether a run is still going. One that was killed outright cannot say that it has ended."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from towerline.errors import TowerlineError
from towerline.storage.base import LocalStorage, Storage

LOCK, HEARTBEAT = ".running", ".heartbeat"
# On a platform, a step may wait this long for a node, with nothing running meanwhile.
LONGEST_SILENCE = timedelta(days=1)
_LOCK_VARIABLE = "TOWERLINE_RUN_LOCK"
_BEAT_SECONDS, _WATCH_SECONDS = 600, 0.2


@contextmanager
def leading(folder: Path) -> Iterator[threading.Event]:
    """For the process that leads a local run: hold a lock, which the steps watch.

    The system frees the lock if the process is killed. SIGTERM frees it too, and sets the event.
    """
    lock, stopped = FileLock(folder / LOCK), threading.Event()

    def stop(*_: object) -> None:
        stopped.set()
        lock.release()

    lock.acquire()
    os.environ[_LOCK_VARIABLE] = lock.lock_file
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield stopped
    finally:
        signal.signal(signal.SIGTERM, earlier)
        del os.environ[_LOCK_VARIABLE]
        lock.release()
        (folder / LOCK).unlink(missing_ok=True)


@contextmanager
def watched(storage: Storage, run_id: str, *, beats: bool) -> Iterator[None]:
    """For a step: show that the run is alive, and stop once the process that leads it is gone."""
    lock, done = os.environ.get(_LOCK_VARIABLE), threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(TowerlineError, OSError):
                mark_alive(storage, run_id)

    def watch(file: Path) -> None:
        while _is_held(file):
            if done.wait(_WATCH_SECONDS):
                return
        os.kill(os.getpid(), signal.SIGTERM)

    if beats and not (lock and isinstance(storage, LocalStorage)):
        mark_alive(storage, run_id)
        threading.Thread(target=beat, daemon=True).start()
    if lock:
        threading.Thread(target=watch, args=[Path(lock)], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def mark_alive(storage: Storage, run_id: str) -> None:
    storage.write(f"runs/{run_id}/{HEARTBEAT}", datetime.now(UTC).isoformat().encode())


def is_alive(storage: Storage, run_id: str, started: datetime) -> bool:
    """Of a run whose record says that it is running."""
    if isinstance(storage, LocalStorage):
        lock = storage.folder / "runs" / run_id / LOCK
        if lock.exists():
            return _is_held(lock)
    beat = storage.read(f"runs/{run_id}/{HEARTBEAT}")
    latest = datetime.fromisoformat(beat.content.decode()) if beat else started
    return datetime.now(UTC) - latest < LONGEST_SILENCE


def _is_held(file: Path) -> bool:
    if not file.exists():
        return False
    try:
        with FileLock(file, timeout=0):
            return False
    except (Timeout, PermissionError):  # A reader without the right to write cannot tell.
        return True
