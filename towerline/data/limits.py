"""The sizes that ingest accepts. docs/your-data.md states the same figures."""

from towerline.errors import TowerlineError

ROWS = 500_000_000
IDS = 20_000_000
ID_BYTES = 1_000
ROW_BYTES = 16 << 20
VECTOR_LENGTH = 4_096

# Longer values are truncated, not rejected: their beginning describes an item well enough.
TEXT_CHARACTERS = 2_000
LIST_ENTRIES = 256


def check(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise TowerlineError(f"{what}: {size:,} is past the limit of {limit:,}")
