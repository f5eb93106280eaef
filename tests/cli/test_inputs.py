"""`inputs` in a settings file, which stand in for the data flags."""

import json
import shlex
from pathlib import Path

import pytest

from tests.platforms.commands import towerline
from tests.steps.running import SCHEMA, shop_events
from towerline import Settings, TowerlineError
from towerline.cli.options import load_request
from towerline.config.inputs import Table, parse_input
from towerline.data.sources.files import list_files


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project's folder, with a name that is no literal glob, seen from another folder."""
    folder = tmp_path / "shop [old]"
    (folder / "exports").mkdir(parents=True)
    shop_events(3).to_csv(folder / "exports/events.csv", index=False)
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    monkeypatch.chdir(tmp_path)
    return folder.relative_to(tmp_path)


def request(folder, text, *overrides, schema=None, events=None):
    (folder / "run.yaml").write_text(text)
    settings = Settings.load(folder / "run.yaml", overrides)
    return load_request(schema, events, None, None, "root", settings)


@pytest.mark.parametrize("events", ["exports", "./exports/events.csv", "exports/*.csv"])
def test_relative_paths_start_at_the_files_folder(events, project):
    asked = request(project, f"inputs:\n  schema: schema.json\n  events: {events}")
    assert list_files(asked.events) == [project / "exports/events.csv"]
    assert asked.schema.timestamp == "at"


def test_flags_and_overrides_win_and_start_at_the_current_folder(project):
    text = "inputs: {schema: absent.json, events: a.csv, users: gs://b/u.csv, items: c.csv}"
    schema = project / "schema.json"
    asked = request(project, text, "inputs.items=d.csv", schema=schema, events="e.csv")
    assert (asked.events, asked.users, asked.items) == ("e.csv", "gs://b/u.csv", "d.csv")


def test_an_override_adds_to_a_warehouses_uri(project):
    text = "inputs: {schema: schema.json, events: bq://shop.web.events}"
    events = parse_input(request(project, text, "inputs.events.project=payer").events, "events")
    assert events == Table(uri="bq://shop.web.events", project="payer")


def test_where_the_data_lies_is_no_setting_of_the_model(project):
    asked = request(project, "seed: 1\ninputs: {schema: schema.json, events: exports}")
    assert json.loads(asked.parameters()["settings"]) == {"seed": 1}


def test_init_writes_the_schema_that_the_file_names(project):
    (project / "run.yaml").write_text("inputs: {schema: new.yaml, events: exports}")
    said = towerline("init", "--config", project / "run.yaml").output
    assert shlex.split(said.splitlines()[-1])[1:] == ["run", "--config", f"{project}/run.yaml"]
    assert request(project, (project / "run.yaml").read_text()).schema.user_id == "user_id"
    assert not Path("schema.json").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("inputs: {}", "--events is missing"),
        ("inputs: {schema: schema.json, events: }", "--events is missing"),
        ("inputs: {events: exports}", "--schema is missing"),
        ("inputs: {event: exports}", "the nearest is 'events'"),
        ("inputs: {events: [a.csv, b.csv]}", "give one path"),
        ("inputs: {events: a.csv}\ninputs: {users: b.csv}", "'inputs' is given twice"),
        ("inputs: {events: 'bq://shop.events'}", "bq://PROJECT.DATASET.TABLE"),
        ("inputs: {events: 'postgresql://db/shop'}", "names no table"),
        ("inputs: {events: {uri: 'postgresql://db/shop', table: a, query: b}}", "not both"),
        ("data: {window_days: yes}", "window_days"),
        ("data: {window_days: true}", "expected a number"),
        ("data: {window_days: 1:30}", "window_days"),
    ],
)
def test_a_mistake_is_named(text, cause, project):
    with pytest.raises(TowerlineError, match=cause):
        request(project, text)


def test_a_leading_zero_makes_no_octal_number(project):
    assert request(project, "data: {window_days: 030}").settings.data.window_days == 30
