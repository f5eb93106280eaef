"""A root that a release wrote must open whole, give the same lists, and go on retraining."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from tests.released.make_root import answers
from towerline import Retriever
from towerline.registry import Registry

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def stored(request, tmp_path, monkeypatch):
    """The stored requests and answers, with the archive unpacked in the working folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("lists.json").read_text())


def towerline(command):
    arguments = [sys.executable, "-m", "towerline", *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_gives_the_lists_of(location, stored, version):
    model, count = Retriever.load(location), len(stored["requests"])
    found, given = answers(model, stored["requests"]), stored["answers"][version]
    # `similar` gave cosines then, and the changelog says where those are now.
    vectors = model.item_vectors[:, :-1]
    for code, (now, then) in enumerate(zip(found[count:], given[count:], strict=True)):
        cosines = vectors[model.item_codes(then["items"])] @ vectors[code]
        assert cosines == pytest.approx(then["scores"], abs=1e-3)
        assert set(now["items"]) & set(then["items"])
    for now, then in zip(found[:count], given[:count], strict=True):
        assert now["items"] == then["items"]
        assert now["scores"] == pytest.approx(then["scores"], abs=1e-3)


def test_each_version_gives_the_lists_that_it_gave(stored):
    for version in stored["answers"]:
        assert_gives_the_lists_of(f"root/versions/{version}", stored, version)


def test_its_runs_are_listed_and_drawn(stored):
    first, second = stored["answers"]
    listed = towerline("runs list --root root --json")
    assert first in listed
    assert second in listed
    shown = json.loads(towerline("runs show live --root root --json"))
    record = json.loads(Path(f"root/runs/{second}/record.json").read_text())
    assert shown["evaluation"]["metrics"] == record["evaluation"]["metrics"]
    assert f"{shown['evaluation']['metrics']['ndcg@10']:.4f}" in towerline(
        f"runs compare {first} {second} --root root"
    )
    towerline("runs index --root root")
    assert second in Path("root/runs/index.html").read_text()


def test_it_rolls_back_and_retrains_warm(stored):
    first, _ = stored["answers"]
    towerline("models rollback --root root")
    assert_gives_the_lists_of("root", stored, first)

    pd.read_csv("shop/events.csv").to_csv("export.csv", index=False)
    data = "--schema shop/schema.json --events export.csv --users shop/users.csv"
    rest = "--items shop/items.parquet --config shop/settings.json --root root --json"
    result = json.loads(towerline(f"run {data} {rest}"))

    assert result["outcome"] == "promoted"
    assert Registry("root").live().lineage.warm_start_from == first
    assert "the live model" in result["reason"]
