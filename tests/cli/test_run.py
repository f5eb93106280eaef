import json
import sys

import pytest

from tests.steps.running import SCHEMA, last_record
from towerline.cli import main

OWN_PIPELINE = """
from kfp import dsl

from components.own import own


def build_pipeline(platform):
    @dsl.pipeline
    def mine(
        root: str, schema: str, events: str, users: str, items: str, settings: str, run_id: str
    ):
        own()

    return mine
"""
OWN_COMPONENT = """
from kfp import dsl


@dsl.component(base_image="mine", install_kfp_package=False)
def own():
    import os

    print("allocating [bold]a lot", flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def error_of(tmp_path, monkeypatch, capsys):
    """What `towerline run` says when it exits with status 1, run in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["towerline", "run", *arguments])
        with pytest.raises(SystemExit, match="1"):
            main()
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--events", "events.csv"], "--schema is missing"),
        (["--schema", "schema.json"], "--events is missing"),
        (["--events", ""], "--events is empty"),
        (["--schema", "absent.json", "--events", "events.csv"], "absent.json: No such file"),
        (["--config", "absent.yaml"], "absent.yaml: No such file"),
        (["--set", "model.droput=0.1"], "the nearest is 'dropout'"),
        (["--pipeline", "absent.py"], "absent.py: no such pipeline file"),
        (["--root", "schema.json"], "schema.json"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_no_run(error_of, tmp_path, arguments, cause):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (message,) = error_of(*arguments).splitlines()
    assert message.startswith("Error: ")
    assert cause in message
    assert [path.name for path in tmp_path.iterdir()] == ["schema.json"]


def test_a_killed_step_of_an_own_pipeline_is_named_and_recorded(error_of, tmp_path):
    (tmp_path / "components").mkdir()
    (tmp_path / "components/__init__.py").touch()
    (tmp_path / "components/own.py").write_text(OWN_COMPONENT)
    (tmp_path / "pipeline.py").write_text(OWN_PIPELINE)

    message = error_of("--pipeline", "pipeline.py", "--root", "root")

    record = last_record("root")
    assert (record.outcome, record.step) == ("failed", "own")
    assert "the step own ended without a message" in record.reason
    assert record.reason in message
    assert (
        "allocating [bold]a lot" in (tmp_path / f"root/runs/{record.id}/logs/own.log").read_text()
    )
    assert "components.own" not in sys.modules
