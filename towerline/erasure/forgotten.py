"""The users whom a root has forgotten, as salted hashes of their ids."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.columns.scalars import read_id
from towerline.erasure.messages import redacted
from towerline.erasure.stored_list import ForgottenList, read_list, update_list
from towerline.storage import Storage


class ForgottenUsers:
    """Tests ids as they are read from files: `7`, `7.0` and ` 7` are one user."""

    def __init__(self, stored: ForgottenList) -> None:
        self.erased, self.edition = stored.erased, stored.edition
        self.found: set[str] = set()
        """The forgotten ids that `among` has met."""
        self._salt, self._hashes = stored.salt, frozenset(stored.hashes)
        self._last = pa.array([], pa.large_string()), np.zeros(0, bool)

    @classmethod
    def load(cls, storage: Storage) -> Self:
        return cls(read_list(storage)[0])

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def __contains__(self, user: object) -> bool:
        return isinstance(user, str) and _hash(self._salt, user) in self._hashes

    def among(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """bool[ids]: whether each is forgotten."""
        ids = ids.cast(pa.large_string())
        distinct = pc.unique(ids)
        # Successive versions hold mostly the same users, and hashing is the slow part.
        known, verdicts = self._last
        places = pc.index_in(distinct, known).fill_null(-1).to_numpy()
        verdicts = np.append(verdicts, False)[places]
        verdicts[places < 0] = [user in self for user in distinct.filter(places < 0).to_pylist()]
        self._last = distinct, verdicts
        self.found.update(map(read_id, (hits := distinct.filter(verdicts)).to_pylist()))
        return pc.is_in(ids, hits).to_numpy(zero_copy_only=False)

    def redact(self, message: str) -> str:
        """`message`, less the ids and rows of these users that it quotes."""
        return redacted(message, self) if self else message


def add_users(storage: Storage, users: Iterable[str]) -> None:
    """From now on, runs drop these users' rows."""
    users = list(users)

    def added(stored: ForgottenList) -> ForgottenList:
        salt = stored.salt or secrets.token_hex(16)
        hashes = {*stored.hashes, *(_hash(salt, user) for user in users)}
        return ForgottenList(salt=salt, hashes=tuple(sorted(hashes)), erased=False)

    update_list(storage, added)


def mark_erased(storage: Storage, edition: str) -> None:
    """Unless users were added since `edition`."""

    def marked(stored: ForgottenList) -> ForgottenList:
        return stored.model_copy(update={"erased": True}) if stored.edition == edition else stored

    update_list(storage, marked)


def _hash(salt: str, user: str) -> str:
    text = read_id(user).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16, key=salt.encode()).hexdigest()
