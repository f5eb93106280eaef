"""The schema: which columns are the user, the item and the event, and what type each has."""

import codecs
import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, field_validator, model_validator

from towerline.conditions import Condition
from towerline.errors import TowerlineError
from towerline.strict import StrictModel, Strings, read_document

AttributeType = Literal["category", "categories", "number", "text"]
FeatureType = Literal[AttributeType, "vector"]
ColumnType = Literal["id", FeatureType]
Clock = Literal["time", "order", "none"]

# The reserved column names of an `EventLog`.
USER, ITEM, TIME, WEIGHT, SLICE = "_user", "_item", "_time", "_weight", "_slice"
NEW = "new"


class FileLayout(StrictModel):
    """How one input was saved. State only what Towerline asks for."""

    encoding: str = "utf-8"
    """The text encoding, such as `cp1252`, `latin-1` or `utf-16`."""
    separator: str | None = Field(None, min_length=1)
    """What stands between cells, such as `;` or `::`. By default it is detected."""
    columns: list[str] | None = Field(None, min_length=1)
    """The column names of a file that has no header row."""
    date_format: str | None = None
    """A strptime pattern for the timestamp, such as `%d/%m/%Y %H:%M`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers. By default each column's values decide."""
    id_column: str | None = None
    """What a user or item table calls its id, where the events call it something else."""
    sheet: str | None = None
    """Which sheet of a workbook to read. By default, the one that has the needed columns."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'") from None
        return codecs.lookup(name).name


class Files(StrictModel):
    """The layout of each input."""

    events: FileLayout = FileLayout()
    users: FileLayout = FileLayout()
    items: FileLayout = FileLayout()


class Schema(StrictModel):
    """The columns that Towerline reads. Only the two `id` columns are required."""

    description: str | None = None
    """A note for readers, such as where the data comes from."""
    user: dict[str, ColumnType]
    """One `id` column, and columns that describe the user."""
    item: dict[str, ColumnType]
    """One `id` column, and columns that describe the item."""
    attributes: dict[str, AttributeType] = Field(default_factory=dict)
    """Item columns for rules and responses, such as stock or a link. No model reads them."""
    context: dict[str, FeatureType] = Field(default_factory=dict)
    """Columns of the event that are also known when a list is asked for, such as the device."""
    timestamp: str | None = None
    """The column that says when an event happened."""
    order: str | None = None
    """A column that orders each user's events. Beside a `timestamp`, it breaks ties in time."""
    event_type: str | None = None
    """The column that says what kind of event a row is."""
    event_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(default_factory=dict)
    """The weight of each event type; 0 means "not a sign of interest". By default all weigh 1."""
    ignore: Strings = ()
    """Rows that say nothing, such as `click=0`. A row that meets any condition is dropped."""
    dislike: Strings = ()
    """Rows that speak against the item, such as `rating<=2` or `Quantity<0`. They are never
    targets, and keep the item out of that user's lists until the user takes it again."""
    files: Files = Files()
    """How the inputs were saved, where that cannot be told from the files."""

    @classmethod
    def load(cls, file: Path | str) -> Self:
        """Read a JSON or YAML schema file."""
        values = read_document(file)
        values.pop("$schema", None)  # Points an editor at the JSON Schema.
        return cls.checked(values, str(file))

    def save(self, file: Path | str) -> None:
        """Write what differs from the defaults, as JSON or, by the file's suffix, YAML."""
        path, values = Path(file), self.model_dump(mode="json", exclude_defaults=True)
        if path.suffix.lower() in (".yaml", ".yml"):
            text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
        else:
            text = json.dumps(values, indent=2, ensure_ascii=False) + "\n"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """The JSON Schema of a schema file, for editors."""
        described = cls.model_json_schema()
        described["properties"]["$schema"] = {"type": "string"}
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **described}

    @field_validator("event_weights", mode="before")
    @classmethod
    def _types_are_text(cls, weights: object) -> object:
        # YAML reads the keys of `{1: 0.5, 5: 2}` as numbers.
        if isinstance(weights, dict):
            return {str(kind): weight for kind, weight in weights.items()}
        return weights

    @field_validator("ignore", "dislike")
    @classmethod
    def _well_formed(cls, conditions: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(str(Condition.parse(text)) for text in conditions))
        except TowerlineError as error:
            raise ValueError(str(error)) from None

    @field_validator("user", "item")
    @classmethod
    def _one_id(cls, section: dict[str, ColumnType]) -> dict[str, ColumnType]:
        ids = [name for name, kind in section.items() if kind == "id"]
        if len(ids) != 1:
            raise ValueError(f"exactly one column must have the type 'id', found {ids or 'none'}")
        return section

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.event_weights and not self.event_type:
            raise ValueError("'event_weights' needs 'event_type', the column that holds the types")
        if self.event_weights and not any(self.event_weights.values()):
            raise ValueError("event_weights: at least one weight must be above 0")
        roles = [self.user_id, self.item_id, self.timestamp, self.order, self.event_type]
        for name in filter(None, roles):
            if roles.count(name) > 1:
                raise ValueError(f"column '{name}' is given two roles")
        for name in (*self.user_features, *self.item_columns, *self.context):
            if name in (USER, ITEM, TIME, WEIGHT, SLICE):
                raise ValueError(f"the column name '{name}' is reserved")
        for name in self.attributes.keys() & self.item.keys():
            raise ValueError(
                f"attributes: '{name}' is in 'item' too, where rules can already use it"
            )
        if self.item_id in (*self.user_features, *self.context):
            raise ValueError(f"'{self.item_id}' is what the model predicts, so it is no input")
        return self

    def without_metadata(self) -> Self:
        """The schema without `description`, `files` and `attributes`, which no model reads."""
        return self.model_copy(update={"description": None, "files": Files(), "attributes": {}})

    @property
    def user_id(self) -> str:
        return _id_of(self.user)

    @property
    def item_id(self) -> str:
        return _id_of(self.item)

    @property
    def user_features(self) -> dict[str, FeatureType]:
        return _features_of(self.user)

    @property
    def item_features(self) -> dict[str, FeatureType]:
        return _features_of(self.item)

    @property
    def item_columns(self) -> dict[str, FeatureType]:
        """The items' features and attributes."""
        return {**self.item_features, **self.attributes}

    @property
    def rule_columns(self) -> dict[str, ColumnType]:
        """What the rules of a list may name. Unless the items have their own, `new` is built in."""
        return {NEW: "number", **self.item, **self.attributes}

    @property
    def condition_columns(self) -> list[str]:
        """The columns of the events that `ignore` and `dislike` test."""
        return list(dict.fromkeys(Condition.parse(c).column for c in self.ignore + self.dislike))

    @property
    def clock(self) -> Clock:
        """Which kind of column orders a user's events."""
        return "time" if self.timestamp else "order" if self.order else "none"


def _id_of(section: dict[str, ColumnType]) -> str:
    return next(name for name, kind in section.items() if kind == "id")


def _features_of(section: dict[str, ColumnType]) -> dict[str, FeatureType]:
    return {name: kind for name, kind in section.items() if kind != "id"}


if __name__ == "__main__":
    print(json.dumps(Schema.json_schema(), indent=2))
