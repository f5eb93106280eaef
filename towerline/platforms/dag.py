"""Finding and loading pipeline.py, and the parameters that a run of it takes."""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from towerline.config import Settings
from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from kfp.dsl.base_component import BaseComponent

    from towerline.schema import Schema


@dataclass(frozen=True)
class RunRequest:
    """The inputs of one run. With no events, it uses the generated example shop.

    Each table is a path, or a warehouse's table as `input_parameter` writes it.
    """

    schema: Schema | None
    events: str
    users: str
    items: str
    root: str
    settings: Settings
    run_id: str = ""

    def parameters(self) -> dict[str, str]:
        """Text only: kfp turns nested integers into floats, and cannot pass None."""
        return {
            "root": self.root,
            "schema": self.schema.model_dump_json(exclude_defaults=True) if self.schema else "",
            "events": self.events,
            "users": self.users,
            "items": self.items,
            "settings": self.settings.model_dump_json(exclude_unset=True, exclude={"platform"}),
            "run_id": self.run_id,
        }


def bundled_folder() -> Path:
    """The folder with pipeline.py and components/: inside an installed wheel, or the checkout."""
    package = Path(__file__).parent.parent
    return package / "_dag" if (package / "_dag").is_dir() else package.parent


def load_pipeline(
    platform: PlatformSettings | None = None, file: Path | None = None
) -> BaseComponent:
    """Build the bundled pipeline, or a user's copy of it, for a platform."""
    file = (file or bundled_folder() / "pipeline.py").absolute()
    if not file.is_file():
        raise TowerlineError(f"{file}: no such pipeline file")
    # `components` must be the one beside this file, and must not outlive the load.
    hidden = _unload_components()
    sys.path.insert(0, str(file.parent))
    try:
        build = runpy.run_path(str(file)).get("build_pipeline")
        if build is None:
            raise TowerlineError(f"{file}: defines no function build_pipeline(platform)")
        return build(platform or PlatformSettings())
    finally:
        sys.path.remove(str(file.parent))
        _unload_components()
        sys.modules.update(hidden)


def _unload_components() -> dict:
    names = [name for name in sys.modules if name.split(".")[0] == "components"]
    return {name: sys.modules.pop(name) for name in names}
