"""Checksums of a version's files, and their verification."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from towerline.registry.documents import CorruptionError, StoredFile, Version
from towerline.storage.locations import parallel_map


def files_under(parts: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    """Each file of the given files and folders, with its name inside a version."""
    for part, path in parts.items():
        if path.is_file():
            yield part, path
        else:
            for file in sorted(filter(Path.is_file, path.rglob("*"))):
                yield f"{part}/{file.relative_to(path).as_posix()}", file


def files_of_part(version: Version, part: str) -> dict[str, StoredFile]:
    """The files at or under `part`; all of them if it is empty."""
    prefix = f"{part}/".lstrip("/")
    return {name: file for name, file in version.files.items() if f"{name}/".startswith(prefix)}


def checksum(file: Path) -> StoredFile:
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    return StoredFile(size=file.stat().st_size, sha256=digest.hexdigest())


def verify(folder: Path, files: Mapping[str, StoredFile], source: str) -> None:
    def check(name: str) -> None:
        if not (folder / name).is_file():
            raise CorruptionError(f"{source}/{name}: is missing; the version is damaged")
        if checksum(folder / name) != files[name]:
            raise CorruptionError(f"{source}/{name}: wrong checksum; the version is damaged")

    parallel_map(check, files)
