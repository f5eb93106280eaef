"""Files under a local folder or a bucket prefix, behind one interface."""

import hashlib
import mimetypes
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from towerline.errors import TowerlineError


class AccessError(TowerlineError):
    """A bucket cannot be used from here. Other credentials or routes may reach it."""


class StoredObject(NamedTuple):
    content: bytes
    tag: str
    """An ETag or generation, for `Storage.compare_and_swap`."""


def content_type(key: str) -> str:
    """The MIME type to upload with, so that a browser shows a report as a page."""
    return mimetypes.guess_type(key)[0] or "application/octet-stream"


class Storage(ABC):
    """Keys are relative and use `/`. Writes are atomic."""

    @abstractmethod
    def uri(self, key: str = "") -> str:
        """The path or URI of `key`."""

    @abstractmethod
    def keys(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        """Every key that starts with `prefix`. A bucket is asked for `page_size` at a time."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """The sorted names of the folders directly inside `folder`."""

    @abstractmethod
    def read(self, key: str) -> StoredObject | None:
        """A small file, or None if there is none."""

    @abstractmethod
    def write(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def compare_and_swap(self, key: str, content: bytes, tag: str | None) -> bool:
        """Write only if `key` still has `tag` (None: is absent), and say whether it had."""

    @abstractmethod
    def upload(self, file: Path, key: str) -> None: ...

    @abstractmethod
    def download(self, key: str, file: Path) -> bool:
        """Copy `key` to `file`, whose folder exists, and say whether there was such a key."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove `key` if it is there."""

    def delete_folder(self, folder: str) -> None:
        for key in list(self.keys(f"{folder}/")):
            self.delete(key)


class LocalStorage(Storage):
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser().absolute()

    def uri(self, key: str = "") -> str:
        return str(self.folder / key)

    def keys(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        for file in sorted((self.folder / prefix.rpartition("/")[0]).rglob("*")):
            key = file.relative_to(self.folder).as_posix()
            if key.startswith(prefix) and file.is_file():
                yield key

    def folders(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self.folder / folder).glob("*/"))

    def read(self, key: str) -> StoredObject | None:
        try:
            content = (self.folder / key).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None
        return StoredObject(content, hashlib.sha256(content).hexdigest())

    def write(self, key: str, content: bytes) -> None:
        self._write_atomically(key, lambda temporary: temporary.write_bytes(content))

    def compare_and_swap(self, key: str, content: bytes, tag: str | None) -> bool:
        # The system releases this lock when its holder dies, so a kill leaves none behind.
        with FileLock(self.folder / ".lock"):
            stored = self.read(key)
            if (stored.tag if stored else None) != tag:
                return False
            self.write(key, content)
        return True

    def upload(self, file: Path, key: str) -> None:
        self._write_atomically(key, lambda temporary: shutil.copyfile(file, temporary))

    def download(self, key: str, file: Path) -> bool:
        found = (self.folder / key).is_file()
        if found:
            shutil.copyfile(self.folder / key, file)
        return found

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.folder / folder, ignore_errors=True)

    def _write_atomically(self, key: str, fill: Callable[[Path], object]) -> None:
        target = self.folder / key
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            fill(temporary)
            # Without this, a power cut could leave the pointer naming files that are empty.
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
