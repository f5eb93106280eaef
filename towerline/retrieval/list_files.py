"""Tables of lists as Parquet, JSON Lines or CSV files, a block at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from towerline.errors import TowerlineError

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

Write = Callable[[pa.Table], object]


def write_blocks(blocks: Iterable[pa.Table], output: Path) -> int:
    """The format follows the suffix. `output` appears, or is replaced, only once it is whole."""
    if output.suffix.lower() not in _WRITERS:
        raise TowerlineError(f"{output}: the name must end in one of {', '.join(_WRITERS)}")
    with replacing(output) as file:
        return stream(blocks, file, output.suffix.lower())


def stream(blocks: Iterable[pa.Table], file: BinaryIO, suffix: str) -> int:
    """There is at least one block, and all have the same columns."""
    rows, writing, blocks = 0, None, iter(blocks)
    first = next(blocks)
    # One block is written while the next is searched.
    with _WRITERS[suffix](file, first) as write, ThreadPoolExecutor(1) as writer:
        for block in chain([first], blocks):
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
def _parquet(file: BinaryIO, sample: pa.Table) -> Iterator[Write]:
    repeating = [name for name in sample.column_names if name != "score"]
    with pq.ParquetWriter(file, sample.schema, use_dictionary=repeating) as writer:
        yield writer.write_table


@contextmanager
def _csv(file: BinaryIO, sample: pa.Table) -> Iterator[Write]:
    def as_cells(block: pa.Table) -> pa.Table:
        names = _as_spreadsheet_text(pa.array(block.column_names)).to_pylist()
        return pa.table([_as_csv(column) for column in block.columns], names)

    with pyarrow.csv.CSVWriter(file, as_cells(sample[:0]).schema) as writer:
        yield lambda block: writer.write_table(as_cells(block))


@contextmanager
def _json_lines(file: BinaryIO, sample: pa.Table) -> Iterator[Write]:
    keys = [f"{',' if n else '{'}{json.dumps(name)}:" for n, name in enumerate(sample.column_names)]

    def write(block: pa.Table) -> None:
        parts = chain.from_iterable(zip(keys, map(_as_json_cells, block.columns), strict=True))
        file.write("".join(pc.binary_join_element_wise(*parts, "}\n", "").to_pylist()).encode())

    yield write


def _as_csv(cells: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if _is_number(cells):
        return cells
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
    return _per_distinct(cells.cast(pa.string()), _as_spreadsheet_text)


def _as_json_cells(cells: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if _is_number(cells):
        return pc.if_else(pc.is_finite(cells), cells.cast(pa.string()), None).fill_null("null")
    return _as_json(cells) if pa.types.is_nested(cells.type) else _per_distinct(cells, _as_json)


def _is_number(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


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
