"""Write settings.md from the settings models: `python docs/generate_settings.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from towerline.config import Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Written by docs/generate_settings.py from towerline/config/. Edit those, not this page. -->

Give settings in a JSON or YAML file with `--config FILE`, or one at a time with `--set key=value`,
which wins over the file. Values are read as YAML. An unknown key is refused, and the message names
the nearest known one.

```python
from towerline.config import Settings

settings = Settings.load(overrides=["seed=7", "evaluation.ks=[5, 20]"])
assert settings.evaluation.ks == (5, 20)
```
"""
_KINDS = {int: "integer", float: "number", str: "text", bool: "true or false", Path: "path"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def page() -> str:
    sections = [INTRODUCTION, "## General\n", _table(_rows(Settings.load(), "", nested=False))]
    for name, section in Settings.load():
        if isinstance(section, BaseModel):
            heading = f"## {name}\n\n{_one_line(type(section).__doc__)}".strip()
            sections += [f"{heading}\n", _table(_rows(section, f"{name}."))]
    return "\n".join(sections)


def _rows(defaults: BaseModel, prefix: str, nested: bool = True) -> Iterator[list[str]]:
    for name, field in type(defaults).model_fields.items():
        default = getattr(defaults, name)
        if isinstance(default, BaseModel):
            yield from _rows(default, f"{prefix}{name}.") if nested else ()
            continue
        bounds = [
            f"{sign} {getattr(limit, bound):,}"
            for limit in field.metadata
            for bound, sign in _BOUNDS.items()
            if getattr(limit, bound, None) is not None
        ]
        values = ", ".join([_kind(field.annotation), *bounds])
        shown = "unset" if default is None else f"`{json.dumps(to_jsonable_python(default))}`"
        yield [f"`{prefix}{name}`", values, shown, _one_line(field.description)]


def _kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0])
    if origin is Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_kind(argument) for argument in arguments if argument is not NoneType)
    if origin in (list, tuple):
        return f"list of {_kind(arguments[0])}"
    if origin is dict:
        return f"{_kind(arguments[0])} mapped to {_kind(arguments[1])}"
    if annotation in _KINDS:
        return _KINDS[annotation]
    fields = getattr(annotation, "model_fields", None)
    return f"{{{', '.join(f'`{name}`' for name in fields)}}}" if fields else annotation.__name__


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", r"\|")


def _table(rows: Iterator[list[str]]) -> str:
    lines = [["Setting", "Values", "Default", "Meaning"], ["---"] * 4, *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
