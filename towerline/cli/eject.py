"""`towerline eject`."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

import towerline
from towerline.cli.options import err
from towerline.errors import TowerlineError
from towerline.platforms.dag import bundled_folder

FOLDERS = ("components", "schemas")
FILES = (
    "pipeline.py",
    "Dockerfile",
    ".dockerignore",
    "requirements.txt",
    "pyproject.toml",
    "README.md",
)


def eject(folder: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write your own copy of the pipeline, in a folder that builds the image."""
    if folder.exists() and any(folder.iterdir()):
        raise TowerlineError(f"{folder}: not empty; eject overwrites nothing, so name a new folder")
    bundled = bundled_folder()
    # The library goes along, so that the image runs this very version and needs no index for it.
    sources = {"towerline": Path(towerline.__file__).parent} | {n: bundled / n for n in FOLDERS}
    leave_out = shutil.ignore_patterns("__pycache__", "_dag")
    for name, source in sources.items():
        shutil.copytree(source, folder / name, ignore=leave_out)
    for name in FILES:
        shutil.copyfile(bundled / name, folder / name)
    err.print(
        f"Wrote {folder}.\n"
        f"  Build the image:       docker build --platform linux/amd64 -t IMAGE {folder}\n"
        f"  Use the pipeline copy: --pipeline {folder / 'pipeline.py'}",
        soft_wrap=True,
    )
