"""The live pointer. Every change of it is a compare-and-swap."""

from collections.abc import Callable

from towerline.errors import TowerlineError
from towerline.registry.documents import LivePointer
from towerline.storage import Storage

_KEY = "live.json"
_ROLLBACK_DEPTH = 100


def read_pointer(storage: Storage) -> tuple[LivePointer | None, str | None]:
    """The pointer and its tag."""
    stored = storage.read(_KEY)
    if stored is None:
        return None, None
    return LivePointer.parse(stored.content, storage.uri(_KEY)), stored.tag


def update_pointer(
    storage: Storage, decide: Callable[[LivePointer | None], LivePointer | None]
) -> str | None:
    """Store what `decide` returns, calling it again after each conflict. Gives the live id."""
    moved = None
    while True:
        pointer, tag = read_pointer(storage)
        # If a write's response is lost, the client's retry looks like a conflict.
        if moved and pointer == moved:
            return moved.version
        try:
            decided = decide(pointer)
        except TowerlineError:
            # What an outdated pointer names may have been pruned since.
            if read_pointer(storage)[1] == tag:
                raise
            continue
        if decided is None or decided == pointer:
            return decided.version if decided else None
        moved = decided.model_copy(update={"serial": decided.serial + 1})
        if storage.compare_and_swap(_KEY, moved.encode(), tag):
            return moved.version


def pointing_to(pointer: LivePointer | None, version_id: str) -> LivePointer:
    if pointer is None:
        return LivePointer(version=version_id)
    if pointer.version == version_id:
        return pointer
    previous = [*pointer.previous, pointer.version][-_ROLLBACK_DEPTH:]
    return pointer.model_copy(update={"version": version_id, "previous": previous})
