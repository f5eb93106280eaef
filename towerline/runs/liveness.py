"""Whether a run is still alive, by file lock or heartbeat. A killed run cannot record its end."""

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
# On a platform, a step may wait this long to be scheduled, with no heartbeat meanwhile.
HEARTBEAT_TIMEOUT = timedelta(days=1)
_LOCK_VARIABLE = "TOWERLINE_RUN_LOCK"
_HEARTBEAT_SECONDS, _WATCHDOG_SECONDS = 600, 0.2


@contextmanager
def hold_run_lock(folder: Path) -> Iterator[threading.Event]:
    """Hold the lock that a local run's steps watch. Only `towerline run` takes it.

    The OS releases the lock if the process is killed. SIGTERM releases it too, and sets the event.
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
def monitor_step(storage: Storage, run_id: str, *, heartbeat: bool) -> Iterator[None]:
    """Send a step's heartbeats, and terminate the step if `towerline run` releases its lock."""
    lock, done = os.environ.get(_LOCK_VARIABLE), threading.Event()

    def send_heartbeats() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with suppress(TowerlineError, OSError):
                write_heartbeat(storage, run_id)

    def watchdog(file: Path) -> None:
        while _is_held(file):
            if done.wait(_WATCHDOG_SECONDS):
                return
        os.kill(os.getpid(), signal.SIGTERM)

    if heartbeat and not (lock and isinstance(storage, LocalStorage)):
        write_heartbeat(storage, run_id)
        threading.Thread(target=send_heartbeats, daemon=True).start()
    if lock:
        threading.Thread(target=watchdog, args=[Path(lock)], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def write_heartbeat(storage: Storage, run_id: str) -> None:
    storage.write(f"runs/{run_id}/{HEARTBEAT}", datetime.now(UTC).isoformat().encode())


def last_heartbeat(storage: Storage, run_id: str) -> datetime | None:
    beat = storage.read(f"runs/{run_id}/{HEARTBEAT}")
    return datetime.fromisoformat(beat.content.decode()) if beat else None


def is_alive(storage: Storage, run_id: str, started: datetime) -> bool:
    """Whether a run whose record says `running` holds its lock or has a recent heartbeat."""
    if isinstance(storage, LocalStorage):
        lock = storage.folder / "runs" / run_id / LOCK
        if lock.exists():
            return _is_held(lock)
    return datetime.now(UTC) - (last_heartbeat(storage, run_id) or started) < HEARTBEAT_TIMEOUT


def _is_held(file: Path) -> bool:
    if not file.exists():
        return False
    try:
        with FileLock(file, timeout=0):
            return False
    except Timeout, PermissionError:  # Without write permission, assume that it is held.
        return True
