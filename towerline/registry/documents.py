"""The registry's JSON documents: each version's manifest, and the live pointer."""

import json
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from towerline.errors import TowerlineError

MANIFEST = "manifest.json"


class CorruptionError(TowerlineError):
    """A stored file is missing or corrupt."""


class Document(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = 1

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        try:
            values = json.loads(content)
            if values["format"] > (newest := cls.model_fields["format"].default):
                raise TowerlineError(
                    f"{source}: has format {values['format']}, and this Towerline reads up to "
                    f"{newest}; upgrade Towerline"
                )
            return cls.model_validate(values)
        except (ValueError, LookupError, TypeError) as error:
            raise CorruptionError(f"{source}: is damaged, or is not Towerline's") from error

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
    newest_event: int | None = None
    """An epoch second, where the events have timestamps."""
    data_schema: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    split: dict[str, Any] = {}
    figures: dict[str, float] = {}
    status: str = ""
    """The gate's verdict."""
    warm_start_from: str | None = None
    derived_from: str | None = None
    note: str = ""


class StoredFile(BaseModel):
    size: int
    sha256: str


class Version(Document):
    """A version's manifest. It is written last, so a version that has one is complete."""

    format: int = 3
    id: str
    created: datetime
    lineage: Lineage
    files: dict[str, StoredFile]
    revision: int = 0
    """How often the files were rewritten to erase users."""
    folder: str = ""
    """The subfolder that holds the files, once they were rewritten."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


class LivePointer(Document):
    format: int = 2
    version: str
    previous: list[str] = []
    """The versions that were live before, the latest last."""
    pruning: list[str] = []
    """The versions that are being deleted, and so may not go live."""
    serial: int = 0
    """Counts the changes. Tags follow content, so a change and its reversal would go unseen."""
