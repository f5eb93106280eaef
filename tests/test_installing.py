"""The wheel, built from the source distribution and used far from the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python3.11")
    (sdist,) = SdistBuilder(str(CHECKOUT)).build(directory=str(folder))
    with tarfile.open(sdist) as archive:
        archive.extractall(folder / "source")
    (source,) = (folder / "source").iterdir()
    (wheel,) = WheelBuilder(str(source)).build(directory=str(folder), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(folder / "site-packages")
    shutil.rmtree(source)
    return folder / "site-packages"


def test_towerline_is_the_only_top_level_name(site):
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["towerline"]
    assert list(site.rglob("*.pyc")) == []


def test_the_bundled_pipeline_runs_beside_a_users_own_modules(site, tmp_path):
    for name in ("pipeline", "components"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not Towerline\\'s')")
    script = "import towerline.cli as cli; print(cli.__file__); cli.main()"
    # The example has no 400 days, so ingest gets as far as the split and ends the run there.
    command = [sys.executable, "-c", script, "run", "--set", "split.days=400"]

    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.stdout.startswith(str(site))
    assert "Error: split.days=400 leaves nothing to train on" in done.stderr
