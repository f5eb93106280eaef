"""Removing users' rows from the files of a model folder, of any format, without TensorFlow.

Later users' codes move up. No other number changes, so their lists stay the same.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from towerline import ragged
from towerline.erasure.forgotten import ForgottenUsers
from towerline.features import Histories
from towerline.retrieval.catalogue import read_table
from towerline.schema import ITEM, USER

USER_IDS = "users/ids.parquet"
# Every array in these folders follows the users' codes.
_BY_USER = ("users", "histories", "own_items", "dislikes")
_FEATURES = "recommender/features"


def erase_from_model(source: Path, target: Path, forgotten: ForgottenUsers) -> None:
    """Write the files that change to `target`."""
    gone = _drop_ids(source, target, USER_IDS, USER, forgotten)
    if not gone.any():
        return
    _drop_ids(source, target, "users/added.parquet", USER, forgotten)
    for folder in _BY_USER:
        _drop_rows(source / folder, target / folder, gone)
    if (source / "heads").is_dir():
        _drop_heads(source / "heads", target / "heads", gone)
    trained = _drop_ids(source, target, f"{_FEATURES}/user/ids.parquet", "id", forgotten)
    if trained.any():
        _drop_rows(source / _FEATURES / "user", target / _FEATURES / "user", trained)
        _drop_own_tokens(source / _FEATURES, target / _FEATURES)
        _drop_embeddings(source / "recommender", target / "recommender", trained)


def items_of_forgotten(model: Path, forgotten: ForgottenUsers) -> Iterator[set[str]]:
    """For each forgotten user whom the model knows, the ids of the items in their history."""
    users = read_table(model / USER_IDS)[USER]
    items = read_table(model / "items/columns.parquet")[ITEM]
    histories = Histories.load(model / "histories")
    for code in np.flatnonzero(forgotten.among(users)):
        yield set(items.take(histories.take([code]).items).to_pylist())


def _drop_ids(
    source: Path, target: Path, name: str, column: str, forgotten: ForgottenUsers
) -> np.ndarray:
    """Returns which rows are dropped."""
    table = read_table(source / name)
    gone = forgotten.among(table[column])
    if gone.any():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.filter(~gone), target / name)
    return gone


def _drop_rows(source: Path, target: Path, gone: np.ndarray) -> None:
    """Beside `offsets`, a flat array is ragged. Any other has a row for each user."""
    names = [file.stem for file in source.glob("*.npy")]
    arrays = dict(zip(names, ragged.map_arrays(source, names), strict=True))
    entries = None
    if (offsets := arrays.pop("offsets", None)) is not None:
        lengths = np.diff(offsets)
        entries = np.repeat(~gone, lengths)
        ragged.save_arrays(target, {"offsets": ragged.offsets_of(lengths[~gone])})
    for name, array in arrays.items():
        kept = entries if entries is not None and array.ndim == 1 else ~gone
        ragged.save_arrays(target, {name: array[kept]})


def _drop_heads(source: Path, target: Path, gone: np.ndarray) -> None:
    rows, keys = ragged.map_arrays(source, ["rows", "keys"])
    rows, keys = _without_users(rows, keys, np.append(gone, False), no_row=-1)
    ragged.save_arrays(target, {"rows": rows, "keys": keys})


def _drop_embeddings(source: Path, target: Path, gone: np.ndarray) -> None:
    """In both copies of the id embeddings, the first code and the first row stand for no user."""
    codes = np.append(False, gone)
    with np.load(source / "weights.npz") as stored:
        weights = dict(stored)
    weights["users_with_ids"] = weights["users_with_ids"][~gone]
    if "query.ids.rows" in weights:
        weights["query.id_rows"], weights["query.ids.rows"] = _without_users(
            weights["query.id_rows"], weights["query.ids.rows"], codes, no_row=0
        )
    np.savez(target / "weights.npz", allow_pickle=False, **weights)
    if (source / "towers/user_id.npy").is_file():
        rows, table = ragged.map_arrays(source / "towers", ["user_id_rows", "user_id"])
        rows, table = _without_users(rows, table, codes, no_row=0)
        ragged.save_arrays(target / "towers", {"user_id_rows": rows, "user_id": table})


def _without_users(
    rows: np.ndarray, table: np.ndarray, gone: np.ndarray, no_row: int
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` has each user's row of `table`, or `no_row`."""
    dropped = np.sort(rows[gone & (rows != no_row)])
    kept = rows[~gone]
    return kept - np.searchsorted(dropped, kept).astype(kept.dtype), np.delete(table, dropped, 0)


def _drop_own_tokens(source: Path, target: Path) -> None:
    """A category or word that no remaining user has, such as a name, leaves the vocabulary.

    Its place is kept, as the codes of the others depend on it.
    """
    record = json.loads((source / "features.json").read_bytes())
    unused = set(np.setdiff1d(*(np.load(f / "user/tokens.npy") for f in (source, target))).tolist())
    first = 0
    for state in record["encoders"]["user"].values():
        tokens = state if isinstance(state, list) else []
        for place, token in enumerate(tokens):
            if first + place in unused and isinstance(token, str):
                tokens[place] = f" erased {place}"  # No token starts with a space.
        first += len(tokens)
    (target / "features.json").write_text(json.dumps(record, indent=2))
