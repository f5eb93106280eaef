"""A saved Recommender, opened without TensorFlow."""

import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.features.stored import StoredFeatures
from towerline.formats import read_record, reporting_damage
from towerline.runtime.towers import Towers

FORMAT = 3
MANIFEST, FEATURES, TOWERS = "model.json", "features", "towers"


class RuntimeModel:
    """Parts are read on first use: lists for known users need none of them."""

    def __init__(self, folder: Path, temporary: TemporaryDirectory | None = None) -> None:
        """`temporary` holds `folder`, and is removed with this object."""
        self._folder, self._temporary = folder, temporary
        with reporting_damage(folder):
            self._saved_at = _saved_at(folder)
            self._record = read_record(folder / MANIFEST, FORMAT)

    def to_runtime(self) -> Self:
        return self

    @property
    def folder(self) -> Path:
        self.require_unchanged()
        return self._folder

    def require_unchanged(self) -> None:
        """So that parts of two models are never mixed."""
        with reporting_damage(self._folder):
            if _saved_at(self._folder) != self._saved_at:
                raise TowerlineError(
                    f"{self._folder.parent}: another model was saved there; load it again"
                )

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self._record["settings"])

    @cached_property
    def features(self) -> StoredFeatures:
        with reporting_damage(self._folder):
            return StoredFeatures(self.folder / FEATURES)

    @cached_property
    def towers(self) -> Towers:
        with reporting_damage(self._folder):
            return Towers.load(self._upgraded.folder / TOWERS, self.features.items)

    def save(self, folder: Path) -> None:
        shutil.copytree(self._upgraded.folder, folder)

    @property
    def _upgraded(self) -> RuntimeModel:
        return self if self._record["format"] > 1 else self._converted

    @cached_property
    def _converted(self) -> RuntimeModel:
        """Format 1 has no converted towers. TensorFlow makes them in a process of its own."""
        temporary = TemporaryDirectory(prefix="towerline-")
        command = [sys.executable, "-m", "towerline.model.upgrade", self.folder, temporary.name]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise TowerlineError(f"{self._folder}: could not be converted from format 1: {cause}")
        return RuntimeModel(Path(temporary.name), temporary)


def _saved_at(folder: Path) -> int:
    return (folder / MANIFEST).stat().st_mtime_ns
