"""Whether a store keeps the two promises that Towerline relies on. Some S3 servers do not."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from towerline.errors import TowerlineError
from towerline.storage.base import LocalStorage, Storage

_RACERS = 4
_REMEDY = "Use a store that does, such as Amazon S3, Google Cloud Storage or SeaweedFS from 4.18"


def check_root(storage: Storage) -> None:
    """Refuse a bucket in which runs could lose an update of the live pointer, or miss files."""
    if isinstance(storage, LocalStorage):
        return
    folder = f".probe-{secrets.token_hex(4)}"
    keys = [f"{folder}/{name}" for name in "ab"]
    storage.write(keys[0], b"")  # Without access, this fails once and leaves nothing to delete.
    try:
        for _ in ("create", "replace"):
            _check_one_writer_wins(storage, keys[1])
        check_listing(storage, f"{folder}/", keys)
    finally:
        for key in keys:
            storage.delete(key)


def check_listing(storage: Storage, prefix: str, keys: list[str]) -> None:
    """Refuse a store whose listings stop after one page. `keys` are known to start the listing."""
    if list(islice(storage.keys(prefix, page_size=1), 2)) != keys[:2]:
        raise TowerlineError(
            f"{storage.uri()}: this store does not list files past the first page, so some would "
            f"be missed. {_REMEDY}"
        )


def _check_one_writer_wins(storage: Storage, key: str) -> None:
    before = storage.read(key)
    tag = before.tag if before else None
    contents = [secrets.token_bytes(8) for _ in range(_RACERS)]
    with ThreadPoolExecutor(_RACERS) as pool:
        winners = sum(pool.map(lambda each: storage.compare_and_swap(key, each, tag), contents))
    # A winner whose answer was lost believes that it lost, so the content decides too.
    after = storage.read(key)
    if winners > 1 or not (after and after.content in contents):
        raise TowerlineError(
            f"{storage.uri()}: this store does not honour conditional writes ({winners} of "
            f"{_RACERS} rival writes won), so a change of the live model could be lost. {_REMEDY}"
        )
