"""The JSON files that make a folder a registry: each version's manifest, and the live pointer."""

import json
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from towerline.errors import TowerlineError

FORMAT = 1
MANIFEST = "manifest.json"


class Document(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        try:
            values = json.loads(content)
            if values["format"] > FORMAT:
                raise TowerlineError(
                    f"{source}: has format {values['format']}, and this Towerline reads up to "
                    f"{FORMAT}; upgrade Towerline"
                )
            return cls.model_validate(values)
        except (ValueError, LookupError, TypeError) as error:
            raise TowerlineError(f"{source}: is damaged, or is not Towerline's") from error

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2).encode()


class Lineage(BaseModel):
    """What a version was made from."""

    model_config = ConfigDict(frozen=True)

    run: str
    started: datetime
    """When that run read its data. Of two versions, the one that started later is the fresher."""
    code_version: str
    data_fingerprint: str
    data_schema: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    split: dict[str, Any] = {}
    figures: dict[str, float] = {}
    status: str = ""
    """What the gate said."""
    warm_start_from: str | None = None
    derived_from: str | None = None
    note: str = ""


class StoredFile(BaseModel):
    size: int
    sha256: str


class Version(Document):
    """A version's manifest. It is written last, so a version that has one is whole."""

    id: str
    created: datetime
    lineage: Lineage
    files: dict[str, StoredFile]


class Pointer(Document):
    version: str
    previous: list[str] = []
    """The versions that were live before, the latest last."""
