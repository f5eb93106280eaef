"""The manual's examples work: Python and dry runs run, other commands parse, files load."""

import json
import re
import runpy
import shlex
import socket
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

from towerline.cli import app
from towerline.config import Settings
from towerline.data.example import SCHEMA
from towerline.schema import Schema
from towerline.strict import StrictModel

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for language, code in fenced if language in languages]


def commands(page):
    """The arguments of each `towerline` command, up to any pipe or redirection."""
    script = "\n".join(blocks(page, "sh", "bash", "shell", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )*(?:\S+/)?towerline (.*)", script, re.MULTILINE):
        words = shlex.split(line, comments=True)
        yield list(takewhile(lambda word: word not in ("|", ">", "&", "&&"), words))


def documents(page):
    return [yaml.safe_load(code) for code in blocks(page, "json", "yaml")]


def each(find, keep=bool):
    found = [(page, value) for page in PAGES for value in find(page) if keep(value)]
    return [pytest.param(value, id=page.name) for page, value in found]


def is_schema(document):
    return isinstance(document, dict) and all(
        isinstance(document.get(section), dict) for section in ("user", "item")
    )


def is_settings(document):
    return isinstance(document, dict) and next(iter(document), None) in Settings.model_fields


@pytest.mark.parametrize("code", each(lambda page: ["\n".join(blocks(page, "python"))]))
def test_a_pages_python_runs_from_top_to_bottom_in_an_empty_folder(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("arguments", each(commands, lambda words: "--help" not in words))
def test_commands_use_real_options_and_settings(arguments):
    command, rest = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    command.make_context("towerline", rest)
    Settings.load(overrides=[value for flag, value in pairwise(arguments) if flag == "--set"])


def rehearsals(page):
    """The page's commands for a platform, in the form that contacts nothing, and its settings."""
    config = next((each for each in filter(is_settings, documents(page)) if "platform" in each), {})
    for arguments in commands(page):
        if arguments[0] == "compile":
            yield arguments, config
        elif arguments[0] == "submit" or arguments[:2] == ["schedule", "create"]:
            yield [*arguments, "--dry-run"], config


@pytest.mark.parametrize("rehearsal", each(rehearsals))
def test_platform_commands_give_a_pipeline(rehearsal, tmp_path, monkeypatch):
    arguments, config = rehearsal
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it went online"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    for flag, file in pairwise(arguments):
        if flag in ("--schema", "--config"):
            Path(file).write_text(json.dumps(SCHEMA if flag == "--schema" else config))
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "deploymentSpec" in printed + "".join(map(Path.read_text, tmp_path.iterdir()))


@pytest.mark.parametrize("document", each(documents, is_schema))
def test_schemas_load(document):
    Schema.checked(document, "the example")


@pytest.mark.parametrize("document", each(documents, is_settings))
def test_settings_load(document):
    Settings.checked(document, "the example")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_named_in_the_text_exist(page):
    variables = re.findall(r"(\w+) = ", "".join(blocks(page, "python")))
    sections = {
        name: section
        for name, section in Settings()
        if isinstance(section, StrictModel) and name not in variables
    }
    named = re.findall(r"`(\w+)\.(?!json|npz|py|faiss)(\w+)[`=]", page.read_text())
    unknown = [(s, key) for s, key in named if s in sections and not hasattr(sections[s], key)]
    assert unknown == []


def test_the_settings_page_is_current_and_explains_every_setting():
    page = runpy.run_path(str(CHECKOUT / "docs/generate_settings.py"))["page"]()
    stored = (CHECKOUT / "docs/settings.md").read_text(encoding="utf-8")
    assert page == stored, "run python docs/generate_settings.py"
    assert "|  |\n" not in page
