"""The base of every model that users write by hand: schemas and settings."""

import difflib
import json
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from towerline.errors import TowerlineError


class StrictModel(BaseModel):
    """Immutable, and refuses unknown keys by naming the nearest known one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown key '{key}'; the nearest is '{nearest[0]}'")
        return values

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """Validate `values`, or raise one message that names `source` and each wrong key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(_describe(fault) for fault in error.errors())
            raise TowerlineError(f"{source}: {faults}") from None


def _describe(fault: Any) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] not in ("value_error", "missing"):
        message += f", not {fault['input']!r}"
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {message}" if key else message


def read_document(file: Path | str) -> dict[str, Any]:
    """The mapping in a JSON or YAML file."""
    path = Path(file)
    try:
        content = path.read_bytes()
        # JSON may be indented with tabs, which YAML forbids.
        values = json.loads(content) if path.suffix.lower() == ".json" else yaml.safe_load(content)
    except OSError as error:
        raise TowerlineError(f"{file}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise TowerlineError(f"{file}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise TowerlineError(f"{file}: expected keys with values, found {type(values).__name__}")
    return values or {}
