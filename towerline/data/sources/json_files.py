"""Reading records from JSON: concatenated objects, an array, or a list in a wrapper object."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from towerline.data.sources.files import open_text
from towerline.data.sources.header import HEAD_ROWS
from towerline.errors import TowerlineError
from towerline.names import spelling
from towerline.schema import FileLayout

Record = dict[str, Any]
Keys = tuple[str, ...]

_BLOCK = 1 << 20
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_USUAL_KEYS = ("data", "records", "results", "rows", "value")


def json_records(
    file: Path, layout: FileLayout, required: Collection[str], setting: str
) -> Iterator[Record]:
    """Each row, with nested objects as dotted keys and numbers kept as written.

    `setting` is how the user would state `layout.sheet`, which names a wrapper's list.
    """
    with open_text(file, layout.encoding) as text:
        values = _values(text)
        head = list(islice(values, 2))
        keys: Keys = ()
        if head and isinstance(head[0], dict):
            keys = _keys_of_rows(head[0], len(head) == 1, required, layout.sheet, setting)
        for value in chain(head, values):
            for key in keys:
                if not isinstance(value, dict) or key not in value:
                    raise TowerlineError(f"only some of its objects have rows under '{key}'")
                value = value[key]
            for record in value if isinstance(value, list) else [value]:
                if not isinstance(record, dict):
                    shown = json.dumps(record)[:60]
                    raise TowerlineError(f"expected a JSON object for each row, not {shown}")
                yield _flattened(record)


def _values(text: IO[str]) -> Iterator[Any]:
    """The top-level values, however they are spread over lines."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
    held, position, lines_before = "", 0, 0
    while True:
        position = _BETWEEN_VALUES.match(held, position).end()  # type: ignore[union-attr]
        try:
            value, position = decode(held, position)
        except json.JSONDecodeError as error:
            # Whole lines are read and no JSON string spans two, so more input can only fix an error
            # at the end of the buffer.
            unfinished = error.pos == len(held)
            wanted = max(_BLOCK, 3 * (len(held) - position))
            if unfinished and (more := "".join(text.readlines(wanted))):
                lines_before += held.count("\n", 0, position)
                held, position = held[position:] + more, 0
                continue
            if position == len(held):
                return
            lines = held[: error.pos + 1].rstrip().split("\n")
            raise TowerlineError(
                f"line {lines_before + len(lines)} is not one whole JSON object or part of one "
                f"({'the file ends too soon' if unfinished else error.msg}): {lines[-1][-80:]!r}"
            ) from None
        yield value


def _keys_of_rows(
    first: Record, alone: bool, required: Collection[str], stated: str | None, setting: str
) -> Keys:
    """The keys that lead from a wrapper to its rows, or none if `first` is itself a row."""
    lists = dict(_lists_of_objects(first))
    named = {".".join(keys): keys for keys in lists}
    if stated:
        if stated not in named:
            raise TowerlineError(f"no list of objects '{stated}' among {list(named)}")
        return named[stated]
    if _matches([first], required):
        return ()
    matches = {keys: _matches(rows, required) for keys, rows in lists.items()}
    if most := max(matches.values(), default=0):
        found = [keys for keys in lists if matches[keys] == most]
    else:
        usual = [keys for keys in lists if keys[-1] in _USUAL_KEYS and (alone or not required)]
        filled = [keys for keys in lists if lists[keys]]
        found = [keys for keys in usual if keys in filled] or (filled or usual if alone else [])
    if len(found) > 1:
        raise TowerlineError(
            f"its rows may be under any of {['.'.join(keys) for keys in found[:10]]}; "
            f"name one with {setting}"
        )
    if not found and alone and first and all(type(v) in (dict, list) for v in first.values()):
        raise TowerlineError(
            "it is one JSON object with no list of rows in it. Save an object for each row, as "
            "pandas does with to_json(orient='records')"
        )
    return found[0] if found else ()


def _lists_of_objects(record: Record, keys: Keys = ()) -> Iterator[tuple[Keys, list[Record]]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _lists_of_objects(value, (*keys, key))
        elif isinstance(value, list) and all(isinstance(row, dict) for row in value[:HEAD_ROWS]):
            yield (*keys, key), value[:HEAD_ROWS]


def _matches(records: list[Record], required: Collection[str]) -> int:
    names = {spelling(name) for record in records for name in _flattened(dict(record))}
    return len(names.intersection(map(spelling, required)))


def _flattened(record: Record) -> Record:
    for key in [key for key, value in record.items() if type(value) is dict]:
        record |= {f"{key}.{k}": v for k, v in _flattened(dict(record.pop(key))).items()}
    return record
