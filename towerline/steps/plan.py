"""The run plan: what ingest decides for later steps, and the live version to compare with."""

import hashlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel

import towerline
from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.registry import Lineage, Registry
from towerline.runs.record import RunRecord
from towerline.runs.report.formatting import flattened
from towerline.schema import Schema

if TYPE_CHECKING:
    from towerline.retrieval import Retriever

_IGNORED_SETTINGS = ("retraining.", "retention.", "gate.accept_changes_since")


class RunPlan(BaseModel):
    """Fixed at ingest, so a promotion during the run cannot change what later steps compare."""

    root: str
    settings: Settings
    lineage: Lineage
    live: str | None = None
    """The version that was live when the run started."""
    comparable: bool = False
    """Whether the live version can be scored on this run's holdout without leakage."""

    @classmethod
    def load(cls, file: Path) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError) as error:
            raise SystemExit(f"{file}: expected the plan that ingest writes") from error

    def save(self, file: Path) -> None:
        write_text(file, self.model_dump_json(indent=2))

    @property
    def run_id(self) -> str:
        return self.lineage.run

    @property
    def training_key(self) -> str:
        """Equal for two runs that would train the same model, so one may resume the other."""
        inputs = repr((inputs_of(self.lineage), self.lineage.warm_start_from))
        return hashlib.sha256(inputs.encode()).hexdigest()[:32]

    def live_model(self, registry: Registry) -> Retriever:
        """The live version's evaluated model. Its serving model has seen some test events."""
        from towerline.retrieval import Retriever

        if not (self.live and self.comparable):
            raise TowerlineError("the plan has no live version that is blind to the test events")
        return Retriever.load(registry.fetch(self.live, "evaluated"))


def inputs_of(lineage: Lineage) -> tuple:
    """Everything that determines a run's result: the data, schema, settings and code."""
    return lineage.data_fingerprint, *configuration_of(lineage)


def configuration_of(lineage: Lineage) -> tuple:
    """The schema, settings and code version."""
    settings = flattened(lineage.settings)
    settings = {
        key: value for key, value in settings.items() if not key.startswith(_IGNORED_SETTINGS)
    }
    return schema_of(lineage), settings, lineage.code_version


def schema_of(lineage: Lineage) -> Schema:
    return Schema.model_validate(lineage.data_schema).without_metadata()


@cache
def code_version() -> str:
    """The release, and a digest of its source, which can change under one number."""
    package, digest = Path(towerline.__file__).parent, hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        if "_dag" not in file.relative_to(package).parts:  # only a wheel has it here
            digest.update(file.read_bytes())
    return f"{towerline.__version__}+{digest.hexdigest()[:12]}"


def version_record(registry: Registry, version: str) -> RunRecord:
    """The record that was stored with a version."""
    return RunRecord.from_json(registry.fetch(version, "record.json").read_bytes())


def write_text(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
