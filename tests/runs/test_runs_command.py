import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.buckets import moto_bucket
from tests.evaluation.made_up import evaluation_of, hits, record_of
from towerline.cli import app
from towerline.errors import TowerlineError
from towerline.registry import Registry

FIRST = evaluation_of(hits(0.3), popular=hits(0.1))
WORSE = evaluation_of(hits(0.2), live=hits(0.3), popular=hits(0.1))
RUNS = [
    record_of(0, FIRST, settings={"seed": 0, "model": {"dropout": 0.1}}, seconds={"train": 10}),
    record_of(1, outcome="skipped", reason="Nothing changed."),
    record_of(2, outcome="failed", step="ingest", reason="no column [bold]user[/bold]"),
    record_of(3, WORSE, FIRST, settings={"seed": 0, "model": {"dropout": 0.9}}),
]


@pytest.fixture
def root(tmp_path):
    for run in RUNS:
        Registry(tmp_path).write_run(run.id, "record.json", run.model_dump_json().encode())
    return tmp_path


def runs(root, *arguments):
    command = ["runs", *arguments, "--root", str(root)]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_list_has_every_outcome_in_order(root):
    rows = [line for line in runs(root, "list").splitlines() if "2025" in line]
    labels = ["promoted", "skipped", "failed in ingest", "refused"]
    assert all(label in row for label, row in zip(labels, rows, strict=True))
    listed = json.loads(runs(root, "list", "--json", "--limit", "2"))["runs"]
    assert [run["outcome"] for run in listed] == ["failed", "refused"]


def test_show_gives_the_reason_and_the_figures_of_the_latest_run(root):
    shown = runs(root, "show")
    assert "clearly worse than the live model" in shown
    assert f"{WORSE.metrics['ndcg@10']:.4f}" in shown


def test_show_takes_part_of_an_id_and_prints_users_text_as_it_is(root):
    assert "no column [bold]user[/bold]" in runs(root, "show", "ab02")


@pytest.mark.parametrize(
    ("name", "message"), [("2025", "4 runs match"), ("../x", "no run"), ("live", "no run")]
)
def test_an_id_must_match_one_run(root, name, message):
    with pytest.raises(TowerlineError, match=message):
        runs(root, "show", name)


def test_compare_gives_the_change_and_only_the_settings_that_differ(root):
    found = json.loads(runs(root, "compare", "ab00", "--json"))
    assert found["settings"] == {"model.dropout": [0.1, 0.9]}
    assert found["figures"]["ndcg@10"] == [FIRST.metrics["ndcg@10"], WORSE.metrics["ndcg@10"]]
    change = WORSE.metrics["ndcg@10"] / FIRST.metrics["ndcg@10"] - 1
    assert f"{change:+.1%}" in runs(root, "compare", "ab00")
    assert "failed in ingest" in runs(root, "compare", "ab00", "ab02")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"id": "x', "damaged"), (b"[]", "damaged"), (b'{"format": 99}', "upgrade")],
)
def test_an_unreadable_record_is_named_and_hides_no_other(root, content, message, caplog):
    Registry(root).write_run(RUNS[-1].id, "record.json", content)
    assert len(json.loads(runs(root, "list", "--json"))["runs"]) == 3
    assert RUNS[-1].id in caplog.text
    with pytest.raises(TowerlineError, match=message):
        runs(root, "show")


def test_the_index_links_the_runs_that_have_reports(root):
    assert runs(root, "index").strip() == str(root / "runs/index.html")
    page = (root / "runs/index.html").read_text()
    assert [f"{run.id}/report.html" in page for run in RUNS] == [True, False, False, True]


def test_a_root_in_a_bucket_gives_the_same_answers(root):
    with moto_bucket() as bucket:
        for run in RUNS:
            Registry(bucket).write_run(run.id, "record.json", run.model_dump_json().encode())
        for command in (["list"], ["show", "--json"], ["compare", "ab00"]):
            assert runs(bucket, *command) == runs(root, *command)
        assert runs(bucket, "index").strip() == f"{bucket}/runs/index.html"


def test_a_root_without_runs_is_left_as_it_was(tmp_path):
    assert "No runs" in runs(tmp_path / "typo", "list")
    with pytest.raises(TowerlineError, match="no runs"):
        runs(tmp_path / "typo", "index")
    assert not list(tmp_path.iterdir())


def test_it_imports_nothing_heavy(root):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "towerline",
        "runs",
        "show",
        "--root",
        root,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"tensorflow", "kfp", "faiss", "pandas", "scipy"}
