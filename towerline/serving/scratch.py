"""Temporary folders that processes share, and that last while any of them needs them."""

import fcntl
import os
import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

_SERVERS = "towerline-serve-"
_OF_ANY_SERVER = _SERVERS + "[0-9a-f]" * 32


class Lease:
    """Keeps a folder until it is released or dropped. The last holder to leave removes the folder.

    It is a shared lock, so the system ends it when its process is killed. Such a folder goes when
    the next lease among its `siblings`, a glob, is released.
    """

    def __init__(self, folder: Path, siblings: str = "*") -> None:
        self.folder = folder
        while (descriptor := _hold(folder)) is None:
            pass
        self.release = weakref.finalize(self, _release, descriptor, folder.parent, siblings)


def server_folder(folder: Path | None = None) -> Lease:
    """A lease on the folder of a running server, or on a new one."""
    if folder is None:
        folder = Path(tempfile.gettempdir(), _SERVERS + uuid.uuid4().hex)
        _remove_unheld(folder.parent, _OF_ANY_SERVER)
    return Lease(folder, _OF_ANY_SERVER)


def _hold(folder: Path) -> int | None:
    """None if another process removed the folder before it could be locked."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if _is_at(descriptor, folder):
            return descriptor
        os.close(descriptor)
    return None


def _release(descriptor: int, parent: Path, siblings: str) -> None:
    os.close(descriptor)
    _remove_unheld(parent, siblings)


def _remove_unheld(parent: Path, pattern: str) -> None:
    for folder in parent.glob(pattern):
        with suppress(OSError):  # It is held, gone, or another user's.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_at(descriptor, folder):
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(descriptor)


def _is_at(descriptor: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    except FileNotFoundError:
        return False
