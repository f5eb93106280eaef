"""The manual's examples work: Python runs, commands parse, and schemas and settings load."""

import re
import runpy
import shlex
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
import typer
import yaml

from towerline.cli import app
from towerline.config import Settings
from towerline.schema import Schema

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
    sections = {name: value for name, value in Settings() if hasattr(type(value), "model_fields")}
    named = re.findall(
        rf"`({'|'.join(sections)})\.(?!json|npz|py|faiss)(\w+)[`=]", page.read_text()
    )
    assert [
        (section, name) for section, name in named if not hasattr(sections[section], name)
    ] == []


def test_the_settings_page_is_current_and_explains_every_setting():
    page = runpy.run_path(str(CHECKOUT / "docs/generate_settings.py"))["page"]()
    stored = (CHECKOUT / "docs/settings.md").read_text(encoding="utf-8")
    assert page == stored, "run python docs/generate_settings.py"
    assert "|  |\n" not in page
