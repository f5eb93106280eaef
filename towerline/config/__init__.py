"""All settings, as one strict model with a section per stage."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from towerline.config.data import DataSettings, SplitSettings
from towerline.config.deploy import DeploySettings
from towerline.config.evaluation import EvaluationSettings, GateSettings
from towerline.config.inputs import InputSettings, relative_to
from towerline.config.lists import Lists, check_lists, rules_of, usable_type
from towerline.config.model import FeatureSettings, ModelSettings, TrainingSettings
from towerline.config.platform import PlatformSettings
from towerline.config.retention import RetentionSettings
from towerline.config.retraining import RetrainingSettings
from towerline.config.retrieval import BulkSettings, IndexSettings, RankingSettings
from towerline.errors import TowerlineError
from towerline.strict import StrictModel, read_document, read_yaml, without_passwords


class Settings(StrictModel):
    """Everything that can be set with `--config FILE` or `--set key=value`."""

    seed: int = Field(0, ge=0)
    """Seeds every random choice. On a CPU and without a time budget, it fixes the result."""
    seen: Literal["exclude", "allow"] | None = None
    """Whether lists may hold items that the user already had. By default, repeats decide."""
    # Never dumped: a run is known by its data's content, wherever that lies.
    inputs: InputSettings = Field(InputSettings(), exclude=True)
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    index: IndexSettings = IndexSettings()
    ranking: RankingSettings = RankingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    gate: GateSettings = GateSettings()
    retraining: RetrainingSettings = RetrainingSettings()
    retention: RetentionSettings = RetentionSettings()
    lists: Lists = Field(default_factory=dict)
    """The rules of each named list. Those of `default` hold for every list."""
    bulk: BulkSettings = BulkSettings()
    platform: PlatformSettings = PlatformSettings()
    # Never dumped: resizing an endpoint is no reason to train again.
    deploy: DeploySettings = Field(DeploySettings(), exclude=True)

    @model_validator(mode="after")
    def _bulk_list_exists(self) -> Self:
        try:
            rules_of(self.lists, self.bulk.list)
        except TowerlineError as error:
            raise ValueError(f"bulk.{error}") from None
        return self

    def check_columns(self, columns: Mapping[str, str]) -> None:
        """Refuse a list or a field that does not fit the schema's `rule_columns`."""
        check_lists(self.lists, columns)
        for name in self.bulk.fields:
            usable_type(name, columns, "bulk.fields")

    @classmethod
    def load(cls, file: Path | str | None = None, overrides: Iterable[str] = ()) -> Self:
        """Read a JSON or YAML file, then apply overrides written as `model.dropout=0.2`."""
        values = read_document(file) if file else {}
        if file and isinstance(inputs := values.get("inputs"), dict):
            values["inputs"] = relative_to(Path(file).parent, inputs)
        for override in overrides:
            _assign(values, override)
        return cls.checked(values, "settings")


def _assign(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise TowerlineError(f"settings: write '{without_passwords(override)}' as key=value")
    *sections, name = key.strip().split(".")
    for section in sections:
        if not isinstance(earlier := values.get(section), dict):
            # A warehouse's URI is short for {uri: ...}.
            values[section] = {"uri": earlier} if sections[0] == "inputs" and earlier else {}
        values = values[section]
    try:
        values[name] = read_yaml(text)
    except ValueError:
        shown = without_passwords(text)
        raise TowerlineError(f"settings: {key}: cannot read the value {shown!r}") from None
