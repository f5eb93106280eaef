"""`make lint` must refuse what the architecture rules out."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("file", "imported", "contract"),
    [
        ("model/training/loop.py", "towerline.model.recommender", "No import circle"),
        ("index/keys.py", "towerline.index.exact", "No import circle"),
        ("features/histories.py", "tensorflow", "Only training and export"),
        ("serving/live.py", "towerline.model", "Only training and export"),
    ],
)
def test_a_forbidden_import_breaks_its_contract(tmp_path, file, imported, contract):
    sources = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "towerline", tmp_path / "towerline", ignore=sources)
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    with (tmp_path / "towerline" / file).open("a") as source:
        source.write(f"\n\ndef later():\n    import {imported}\n")
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=tmp_path, capture_output=True, text=True)
    [verdict] = [line for line in done.stdout.splitlines() if line.startswith(contract)][:1]
    assert "BROKEN" in verdict
    assert done.returncode == 1
