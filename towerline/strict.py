"""The base of every model that users write by hand: schemas and settings."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic._internal._model_construction import ModelMetaclass

from towerline.errors import TowerlineError, hint

_LONGEST_QUOTE = 200
_PLAIN = re.compile(r"true|false|[-+]?(0|[1-9]\d*|\d*\.\d*(e[-+]\d+)?)", re.IGNORECASE)
_PASSWORD = re.compile(
    r"""(://[^:/?\s]*:).*(?=@)
    | ((?:password|passwd|pwd|passcode|secret|token|private_?key)['"]?\s*[=:]\s*)[^&\n]+""",
    re.IGNORECASE | re.VERBOSE,
)


def without_passwords(text: str) -> str:
    """`text`, with stars for any password in a URI or after a key such as `password=`."""
    return _PASSWORD.sub(r"\1\2***", text)


def one_or_several(values: Any) -> Any:
    return [values] if isinstance(values, str | int | dict | BaseModel) else values


# The type of a model's field that takes one string or a list of them.
Strings = Annotated[
    tuple[str, ...],
    Field(fail_fast=True),
    BeforeValidator(one_or_several, json_schema_input_type=list[str] | str),
]


class InvalidError(TowerlineError, ValueError):
    """A model was given wrong values."""


class _ReadableErrors(ModelMetaclass):
    """Makes `Model(...)` raise the same errors as `Model.checked`.

    A metaclass, because pydantic would also call a custom `__init__` during validation.
    """

    def __call__(cls, *arguments: Any, **values: Any) -> Any:
        try:
            return super().__call__(*arguments, **values)
        except ValidationError as error:
            raise _invalid(error, cls.__name__) from None


class StrictModel(BaseModel, metaclass=_ReadableErrors):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,  # It may hold a password.
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                shown = without_passwords(str(key))
                raise ValueError(f"unknown key '{shown}'; {hint(str(key), cls.model_fields)}")
        return values

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_bool_as_number(cls, value: Any, validate: Any) -> Any:
        validated = validate(value)
        if isinstance(value, bool) and type(validated) in (int, float):
            raise ValueError(f"expected a number, not {str(value).lower()}")
        return validated

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """Validate `values`, or raise one message that names `source` and each wrong key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _invalid(error, source) from None


def _invalid(error: ValidationError, source: str) -> InvalidError:
    return InvalidError(f"{source}: {'; '.join(_describe(fault) for fault in error.errors())}")


def _describe(fault: Any) -> str:
    message = str(fault["ctx"]["error"]) if fault["type"] == "value_error" else fault["msg"]
    if fault["type"] not in ("value_error", "missing", "too_long"):
        message += f", not {without_passwords(repr(fault['input']))[:_LONGEST_QUOTE]}"
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {message}" if key else message


def read_document(file: Path | str) -> dict[str, Any]:
    """The mapping in a JSON or YAML file."""
    path = Path(file).expanduser()
    try:
        content = path.read_bytes()
        if not content.strip():
            raise ValueError("the file is empty")
        # JSON may be indented with tabs, which YAML forbids.
        is_json = path.suffix.lower() == ".json"
        values = (
            json.loads(content, object_pairs_hook=_reject_duplicate_keys)
            if is_json
            else read_yaml(content)
        )
    except OSError as error:
        raise TowerlineError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise TowerlineError(f"{file}: {error}") from None
    if not isinstance(values, dict | None):
        raise TowerlineError(f"{file}: expected keys with values, found {type(values).__name__}")
    return values or {}


def read_yaml(text: str | bytes) -> Any:
    """Parse YAML. Errors are ValueErrors that quote no line, as it may hold a password."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ValueError(f"{place}not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key '{key}' is given twice")
    return dict(pairs)


class _Loader(yaml.SafeLoader):
    """Disables YAML 1.1's implicit typing, by which 010 is 8, 1:30 is 90 and NO is false.

    Such values stay strings, which numeric and boolean fields then convert.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        guessed = tag.endswith((":bool", ":int", ":float", ":timestamp", ":value"))
        return self.DEFAULT_SCALAR_TAG if guessed and not _PLAIN.fullmatch(value) else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [
            key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"
        ]
        _reject_duplicate_keys([(key.value, None) for key in keys])
        for key in keys:
            key.tag = self.DEFAULT_SCALAR_TAG  # Keys are names, so 1.10 stays as it was written.
        return node
