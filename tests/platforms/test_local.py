"""The local runner, on pipelines of one or two small components."""

import shlex
import sys

import pytest
from kfp import dsl

from towerline.errors import TowerlineError
from towerline.platforms.local import execute

component = dsl.component(base_image="python", install_kfp_package=False)


@component
def write_python3(text: str, note: dsl.Output[dsl.Artifact]) -> str:
    from pathlib import Path

    Path(note.path).write_text(text)
    return text + " python3"


@component
def show(text: str, note: dsl.Input[dsl.Artifact]):
    import os
    from pathlib import Path

    print("text:", text, "| note:", Path(note.path).read_text(), "|", os.environ["LAUNCHER"])


@component
def fail():
    raise SystemExit("no luck")


@dsl.container_component
def in_a_container():
    return dsl.ContainerSpec(image="python", command=["true"])


def test_paths_and_text_may_hold_python3_and_the_interpreter_path_spaces(tmp_path, monkeypatch):
    folder = tmp_path / "python3.11 it's mine"
    folder.mkdir()
    interpreter = folder / "python3"
    interpreter.write_text(f'#!/bin/sh\nLAUNCHER=mine exec {shlex.quote(sys.executable)} "$@"\n')
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))

    @dsl.pipeline
    def two_steps(text: str):
        written = write_python3(text=text)
        show(text=written.outputs["Output"], note=written.outputs["note"])

    events, text = [], '/python3/"$0" é'
    assert execute(two_steps, {"text": text}, folder / "artifacts", folder / "logs", events.append)

    assert f"text: {text} python3 | note: {text} | mine\n" in (folder / "logs/show.log").read_text()
    assert [file.read_text() for file in folder.glob("artifacts/**/note")] == [text]
    assert [(event.step, event.kind) for event in events] == [
        (step, kind) for step in ("write_python3", "show") for kind in ("launched", "exited")
    ]


def test_a_failed_step_is_a_result_and_not_an_error(tmp_path, capsys):
    @dsl.pipeline
    def failing():
        fail()

    assert not execute(failing, {}, tmp_path / "artifacts", tmp_path / "logs")
    assert (tmp_path / "logs/fail.log").read_text().endswith("no luck\n")
    assert capsys.readouterr().out == ""


def test_a_pipeline_that_kfp_cannot_run_is_an_error(tmp_path):
    @dsl.pipeline
    def unsupported():
        in_a_container()

    with pytest.raises(TowerlineError, match=r"kfp\.local: .*Container Component"):
        execute(unsupported, {}, tmp_path / "artifacts", tmp_path / "logs")
