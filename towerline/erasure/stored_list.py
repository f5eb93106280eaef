"""ROOT/forgotten.json. Every step reads it, so this imports nothing slow."""

from collections.abc import Callable

from towerline.registry.documents import Document
from towerline.storage import Storage

_KEY = "forgotten.json"


class ForgottenList(Document):
    salt: str = ""
    hashes: tuple[str, ...] = ()
    """Only ever added to."""
    erased: bool = True
    """False until nothing of these users is left under the root."""

    @property
    def edition(self) -> str:
        """Changes when a user is added. Empty while there is none."""
        return f"{self.salt[:8]}-{len(self.hashes)}" if self.hashes else ""


def read_list(storage: Storage) -> tuple[ForgottenList, str | None]:
    """The list and its tag."""
    if (stored := storage.read(_KEY)) is None:
        return ForgottenList(), None
    return ForgottenList.parse(stored.content, storage.uri(_KEY)), stored.tag


def update_list(storage: Storage, change: Callable[[ForgottenList], ForgottenList]) -> None:
    while True:
        old, tag = read_list(storage)
        if (new := change(old)) == old or storage.compare_and_swap(_KEY, new.encode(), tag):
            return
