"""Opening a path or bucket URI as storage, and downloading inputs."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from towerline.errors import TowerlineError
from towerline.storage.base import AccessError, LocalStorage, Storage
from towerline.storage.probe import check_listing

_MAX_THREADS = 8
_SMALLEST_FULL_PAGE = 100


def is_remote(location: str | Path) -> bool:
    return "://" in str(location)


def open_storage(location: str | Path, s3_endpoint: str | None = None) -> Storage:
    """The storage at a local folder, or at a gs://, s3:// or minio:// prefix."""
    if not is_remote(location):
        return LocalStorage(location)
    scheme, bucket, path = _split_uri(str(location))
    prefix = f"{path}/" if path else ""
    if scheme == "gs":
        from towerline.storage.gcs import GoogleStorage

        return GoogleStorage(bucket, prefix)
    try:
        from towerline.storage.s3 import S3Storage
    except ModuleNotFoundError:
        raise AccessError(f"{location}: needs boto3; install towerline[s3]") from None
    return S3Storage(scheme, bucket, prefix, s3_endpoint)


def list_input(location: str, s3_endpoint: str | None = None) -> tuple[Storage, list[str]]:
    """The bucket of a file, folder or glob, and the keys that it selects: at least one."""
    scheme, bucket, pattern = _split_uri(location)
    storage = open_storage(f"{scheme}://{bucket}", s3_endpoint)
    fixed_start = re.split(r"[*?\[]", pattern)[0]
    listed = list(storage.keys(fixed_start))
    if len(listed) >= _SMALLEST_FULL_PAGE:
        check_listing(storage, fixed_start, listed)
    if not (keys := [key for key in listed if _is_selected(key, pattern)]):
        raise TowerlineError(f"{location}: no such file, folder or matching files")
    return storage, keys


def fetch_input(location: str, into: Path) -> str:
    """A local file, folder or glob that holds the same files as `location`."""
    if not is_remote(location):
        return location
    storage, keys = list_input(location)
    # Paths are kept, because partitioned Parquet holds columns in its folders' names.
    parallel_map(lambda key: storage.download(key, local_file(into, key)), keys)
    return str(into / _split_uri(location)[2])


def local_file(folder: Path, key: str) -> Path:
    """Where `key` goes inside `folder`, with its parents made."""
    if key.startswith("/") or ".." in PurePosixPath(key).parts:
        raise TowerlineError(f"{key}: a stored file's name must not lead out of its folder")
    file = folder / key
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over a thread pool: a bucket's latency, not its bandwidth, is the usual limit."""
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        return list(pool.map(function, items))


def _split_uri(uri: str) -> tuple[str, str, str]:
    scheme, _, rest = uri.partition("://")
    bucket, _, path = rest.partition("/")
    if scheme not in ("gs", "s3", "minio") or not bucket:
        raise TowerlineError(f"{uri}: expected a local path, gs://BUCKET/PATH or s3://BUCKET/PATH")
    return scheme, bucket, path.strip("/")


def _is_selected(key: str, pattern: str) -> bool:
    """Whether `pattern` names the key or a folder above it. Only `**` spans folders."""
    if key.endswith("/"):  # consoles make such empty objects to stand for folders
        return False
    if not pattern or key == pattern or key.startswith(f"{pattern}/"):
        return True
    return _matches(key.split("/"), pattern.split("/"))


def _matches(names: list[str], patterns: list[str]) -> bool:
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
