"""JSON records that say which version of a stored format their folder follows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from towerline.errors import TowerlineError


def write_record(file: Path, version: int, record: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"format": version, **record}, indent=2))


def read_record(file: Path, newest: int) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise TowerlineError(f"{file} cannot be read: {error}") from None
    if record["format"] > newest:
        raise TowerlineError(
            f"{file} has format {record['format']}, and this Towerline reads up to {newest}: "
            "upgrade Towerline"
        )
    return record


@contextmanager
def reporting_damage(folder: Path) -> Iterator[None]:
    """Around the reading of a model's files, whose libraries each raise errors of their own."""
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, RuntimeError) as error:
        raise TowerlineError(f"{folder}: the model is damaged or was moved: {error}") from error
