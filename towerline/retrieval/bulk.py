"""Lists as files, streamed a block of users at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from towerline.errors import TowerlineError
from towerline.retrieval.queries import Recommendations
from towerline.retrieval.retriever import Retriever
from towerline.retrieval.rules import Filter
from towerline.retrieval.user_state import checked_values

COLUMNS = pa.schema(
    {"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int32(), "score": pa.float32()}
)
_ROWS_PER_BLOCK = 500_000
_USERS_PER_BLOCK = 8_192
_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

Write = Callable[[pa.Table], object]


def write_lists(
    retriever: Retriever,
    output: Path | str,
    k: int,
    *,
    only: Filter = Filter(),  # noqa: B008  (immutable)
    shard: int = 0,
    shards: int = 1,
) -> int:
    """Write a list for each user in one of `shards` equal parts, and return the number of rows."""
    return write_blocks(all_lists(retriever, k, only, shard, shards), Path(output))


def all_lists(
    retriever: Retriever,
    k: int,
    only: Filter,
    shard: int = 0,
    shards: int = 1,
    context: Mapping[str, Any] | None = None,
) -> Iterator[pa.Table]:
    """Blocks of rows. `context`, if given, is every user's."""
    shared = checked_values(context or {}, retriever.schema.context, "context")
    if not 0 <= shard < shards:
        raise TowerlineError(f"shard: must be from 0 to {shards - 1}, not {shard}")
    count, k = len(retriever.user_ids), min(k, len(retriever.item_ids))
    users = retriever.user_ids[count * shard // shards : count * (shard + 1) // shards]
    item_ids = pa.array(retriever.item_ids, pa.string())
    step = min(_USERS_PER_BLOCK, _ROWS_PER_BLOCK // max(k, 1) + 1)
    for start in range(0, len(users), step):
        block = users[start : start + step]
        contexts = pd.DataFrame([shared] * len(block)) if shared else None
        ranking = retriever.rank(block, k, only=only, context=contexts)
        filled = ranking.items >= 0
        rows, places = np.nonzero(filled)
        columns = [
            pa.array(block, pa.string()).take(rows),
            item_ids.take(ranking.items[filled]),
            places + 1,
            ranking.scores[filled],
        ]
        yield pa.table(columns, schema=COLUMNS)


def as_rows(users: Sequence[str | None], lists: Sequence[Recommendations]) -> pa.Table:
    """Lists in the layout of the files."""
    rows = [
        {"user_id": user, "item_id": item, "rank": rank, "score": score}
        for user, one in zip(users, lists, strict=True)
        for rank, (item, score) in enumerate(zip(one.items, one.scores, strict=True), start=1)
    ]
    return pa.Table.from_pylist(rows, COLUMNS)


def write_blocks(blocks: Iterable[pa.Table], output: Path) -> int:
    """The format follows the suffix. `output` appears, or is replaced, only once it is whole."""
    if output.suffix.lower() not in _WRITERS:
        raise TowerlineError(f"{output}: the name must end in one of {', '.join(_WRITERS)}")
    with replacing(output) as file:
        return stream(blocks, file, output.suffix.lower())


def stream(blocks: Iterable[pa.Table], file: BinaryIO, suffix: str) -> int:
    rows, writing = 0, None
    # One block is written while the next is searched.
    with _WRITERS[suffix](file) as write, ThreadPoolExecutor(1) as writer:
        for block in blocks:
            if writing:
                writing.result()
            writing = writer.submit(write, block)
            rows += len(block)
        if writing:
            writing.result()
    return rows


@contextmanager
def replacing(output: Path) -> Iterator[BinaryIO]:
    partial = output.with_name(f".{output.name}.partial")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TowerlineError(f"{output}: {error.strerror or error}") from None


@contextmanager
def _parquet(file: BinaryIO) -> Iterator[Write]:
    with pq.ParquetWriter(file, COLUMNS, use_dictionary=COLUMNS.names[:3]) as writer:
        yield writer.write_table


@contextmanager
def _csv(file: BinaryIO) -> Iterator[Write]:
    def write(block: pa.Table) -> None:
        ids = [_per_distinct(block[name], _as_spreadsheet_text) for name in COLUMNS.names[:2]]
        writer.write_table(pa.table([*ids, *block.columns[2:]], schema=COLUMNS))

    with pyarrow.csv.CSVWriter(file, COLUMNS) as writer:
        yield write


@contextmanager
def _json_lines(file: BinaryIO) -> Iterator[Write]:
    def write(block: pa.Table) -> None:
        user, item = (_per_distinct(block[name], _as_json) for name in COLUMNS.names[:2])
        rank, score = (column.cast(pa.string()) for column in block.columns[2:])
        lines = pc.binary_join_element_wise(
            *('{"user_id":', user, ',"item_id":', item, ',"rank":', rank, ',"score":', score),
            *("}\n", ""),
        )
        file.write("".join(lines.to_pylist()).encode())

    yield write


def _per_distinct(ids: pa.ChunkedArray, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    encoded = ids.combine_chunks().dictionary_encode(null_encoding="encode")
    return convert(encoded.dictionary).take(encoded.indices)


def _as_json(ids: pa.Array) -> pa.Array:
    return pa.array([json.dumps(one) for one in ids.to_pylist()], pa.string())


def _as_spreadsheet_text(ids: pa.Array) -> pa.Array:
    """An apostrophe goes before what a spreadsheet would run as a formula."""
    runs = pc.and_not(
        pc.match_substring_regex(ids, _FORMULA), pc.match_substring_regex(ids, _PLAIN_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", ids, ""), ids)


_WRITERS = {".parquet": _parquet, ".jsonl": _json_lines, ".csv": _csv}
