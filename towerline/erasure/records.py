"""Removing users from a run's record, and so from the report that is drawn from it.

A record shows a few users' histories and lists as examples, without their ids. Anywhere in it, an
element of a list is taken for one if it has a `history`, a `user` or a `user_id`, or is itself a
list of items.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from towerline.erasure.forgotten import ForgottenUsers
from towerline.registry import Registry
from towerline.runs.record import RunRecord
from towerline.runs.report.html import html_report
from towerline.runs.store import read_records

_ID_KEYS = ("user", "user_id")
_RUNS_IN_TREND = 60

Example = dict[str, Any] | list[dict[str, Any]]


def erased_record(
    content: bytes, forgotten: ForgottenUsers, may_be_theirs: Callable[[Example], bool]
) -> bytes | None:
    """The record without those examples, and with its messages redacted. None if unchanged."""

    def is_dropped(value: Any) -> bool:
        if not _is_example(value):
            return False
        users = [value[key] for key in _ID_KEYS if isinstance(value, dict) and value.get(key)]
        return any(user in forgotten for user in users) if users else may_be_theirs(value)

    def erased(value: Any) -> Any:
        match value:
            case dict():
                return {key: erased(each) for key, each in value.items()}
            case list():
                return [erased(each) for each in value if not is_dropped(each)]
            case str():
                return forgotten.redact(value)
        return value

    old = json.loads(content)
    return None if (new := erased(old)) == old else json.dumps(new, indent=2).encode()


def examples_in(value: Any) -> Iterator[Example]:
    if isinstance(value, list):
        yield from filter(_is_example, value)
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from examples_in(each)


def history_of(example: Example) -> set[str]:
    """Empty for a list alone, which may be any user's."""
    return {item["id"] for item in example["history"]} if isinstance(example, dict) else set()


def report_of(registry: Registry, content: bytes) -> bytes:
    record = RunRecord.from_json(content)
    return html_report(record, read_records(registry, _RUNS_IN_TREND, until=record.id)).encode()


def _is_example(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict) and "id" in item for item in value)
    return isinstance(value, dict) and (
        isinstance(value.get("history"), list)
        or any(isinstance(value.get(key), str) for key in _ID_KEYS)
    )
