"""Listing a path's data files, detecting their format, and decompressing them."""

import glob
import io
import lzma
import os
import zipfile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from towerline.errors import TowerlineError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_CODECS, ".xz", ".zip")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"), "delimited"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "workbook"),
}


def list_files(source: Path | str) -> list[Path]:
    """The data files of a file path, a folder or a glob."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files: set[Path] = set()
    for match in matches:
        if match.is_dir():
            files.update(_data_files(match))
        elif not _is_auxiliary(match.name):
            files.add(match)
    if not files:
        fault = "the folder holds no data files" if path.is_dir() else "no such file or folder"
        raise TowerlineError(f"{source}: {fault}")
    return sorted(files)


def _data_files(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if "=" in name or not _is_auxiliary(name)]
        files += [Path(parent, name) for name in names if not _is_auxiliary(name)]
    # Warehouses export parts without a suffix.
    return [file for file in files if _suffix(file) in ("", *_FORMATS)]


def _is_auxiliary(name: str) -> bool:
    """Markers such as _SUCCESS, hidden files, Excel's lock files, and notes kept beside data."""
    notes = ("readme", "license", "schema.json")
    return name.startswith((".", "_", "~$")) or name.lower().startswith(notes)


def _suffix(file: Path) -> str:
    return (Path(file.stem) if file.suffix.lower() in _COMPRESSED else file).suffix.lower()


def format_of(file: Path) -> str:
    if known := _FORMATS.get(_suffix(file)):
        return known
    with open_bytes(file) as stream:
        start = stream.read(4)
    return "parquet" if start == b"PAR1" else "json" if start[:1] == b"{" else "delimited"


def partition_values(file: Path) -> dict[str, str | None]:
    """The Hive partition columns of a file, from folders such as `day=2024-03-14`."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def open_bytes(file: Path) -> Any:
    suffix = file.suffix.lower()
    if suffix == ".xz":
        return lzma.open(file)
    if suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            names = [name for name in names if not _is_auxiliary(Path(name).name)]
            if len(names) != 1:
                raise TowerlineError(f"the archive holds {len(names)} files; unpack it first")
            return archive.open(names[0])
    return pa.input_stream(pa.OSFile(os.fsencode(file)), compression=_CODECS.get(suffix))


def open_text(file: Path, encoding: str) -> IO[str]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(file), encoding=codec, newline="")
