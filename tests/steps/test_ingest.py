import itertools
import json
import shutil
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import towerline
from tests.steps.running import SCHEMA, last_record, run_ingest, run_step, shop_events
from towerline.config import Settings
from towerline.platforms.dag import RunRequest
from towerline.registry import Registry
from towerline.schema import Schema
from towerline.steps.plan import RunPlan, code_version


class Shop:
    """Daily runs of ingest alone. Publishing stores a run's lineage and record, and no model."""

    def __init__(self, folder):
        self.folder, self.root, self._runs = folder, folder / "root", itertools.count()
        self.registry = Registry(self.root)

    def ingest(self, events, **settings):
        run_id = f"run{next(self._runs)}"
        events.to_csv(self.folder / "events.csv", index=False)
        self.changed = run_ingest(
            self.folder / run_id, self.root, self.folder / "events.csv", run_id=run_id, **settings
        )
        return RunPlan.load(self.folder / run_id / "plan")

    def publish(self, plan):
        record = self.root / "runs" / plan.run_id / "record.json"
        self.registry.publish(plan.run_id, {"record.json": record}, plan.lineage)


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    first = shop.ingest(shop_events(30))
    assert shop.changed
    assert (first.live, first.comparable, first.lineage.warm_start_from) == (None, False, None)
    shop.publish(first)
    return shop


def test_a_new_day_starts_warm_and_reports_drift(shop):
    plan = shop.ingest(shop_events(31))
    assert shop.changed
    assert (plan.live, plan.comparable, plan.lineage.warm_start_from) == ("run0", True, "run0")
    drift = {change["name"]: change for change in last_record(shop.root).drift}
    assert (drift["events"]["before"], drift["events"]["now"]) == (6000, 6200)


def test_the_same_rows_in_another_order_are_skipped_unless_that_is_switched_off(shop):
    shop.ingest(shop_events(30)[::-1], platform={"gpus": 4})
    assert not shop.changed
    assert last_record(shop.root).outcome == "skipped"
    shop.ingest(shop_events(30), retraining={"skip_unchanged": False})
    assert shop.changed


def test_the_next_run_does_not_undo_a_rollback(shop):
    shop.publish(shop.ingest(shop_events(31)))
    shop.registry.rollback()
    shop.ingest(shop_events(31))
    assert not shop.changed
    assert shop.ingest(shop_events(32)).lineage.warm_start_from == "run0"
    assert shop.changed


@pytest.mark.parametrize(
    ("days", "changes", "comparable"),
    [
        (31, {"retraining": {"warm_start": False}}, True),
        (30, {"model": {"embedding_dim": 8}}, True),
        (30, {"split": {"method": "random"}}, False),
        (30, {"schema": {"user": SCHEMA["user"], "item": SCHEMA["item"], "order": "at"}}, False),
        # The live model trained on what are now test events.
        (25, {}, False),
    ],
)
def test_what_makes_a_run_start_cold(shop, days, changes, comparable):
    plan = shop.ingest(shop_events(days), **changes)
    assert shop.changed
    assert (plan.comparable, plan.lineage.warm_start_from) == (comparable, None)


def test_a_rolling_window_drops_old_days_and_still_starts_warm(tmp_path):
    shop, window = Shop(tmp_path), {"window_days": 20}
    shop.publish(shop.ingest(shop_events(30), data=window))
    assert shop.ingest(shop_events(35), data=window).lineage.warm_start_from == "run0"
    assert last_record(shop.root).profile["events"] == pytest.approx(4000, abs=3)


def test_a_new_description_or_file_layout_changes_nothing(shop):
    edited = SCHEMA | {"description": "Our shop.", "files": {"events": {"separator": ","}}}
    shop.ingest(shop_events(30), schema=edited)
    assert not shop.changed
    assert shop.ingest(shop_events(31), schema=edited).lineage.warm_start_from == "run0"


def test_changed_source_runs_again_under_the_same_version_number(shop, tmp_path, monkeypatch):
    package = shutil.copytree(Path(towerline.__file__).parent, tmp_path / "package")
    monkeypatch.setattr(towerline, "__file__", str(package / "__init__.py"))
    monkeypatch.setattr("towerline.steps.ingest.code_version", code_version.__wrapped__)
    shop.ingest(shop_events(30))
    assert not shop.changed
    (package / "metrics.py").write_text("# changed")
    shop.ingest(shop_events(30))
    assert shop.changed


def test_added_items_do_not_let_the_next_run_undo_a_rollback(shop, tmp_path):
    shop.publish(shop.ingest(shop_events(31)))
    shop.registry.rollback()
    shop.registry.derive("run0", tmp_path / "events.csv", "added 1 item")
    shop.ingest(shop_events(31))
    assert not shop.changed


@pytest.mark.parametrize("file", ["record.json", "manifest.json"])
def test_a_damaged_live_version_stops_the_run_until_a_rollback(shop, file):
    shop.publish(shop.ingest(shop_events(31)))
    shop.publish(shop.ingest(shop_events(32)))
    (shop.root / "versions/run2" / file).write_text("{")
    shutil.rmtree(shop.root / "versions/run1")
    with pytest.raises(SystemExit, match="1"):
        shop.ingest(shop_events(32))
    assert "the live version is damaged" in last_record(shop.root).reason

    assert shop.registry.rollback() == "run0"
    assert shop.ingest(shop_events(32)).live == "run0"
    assert shop.changed


@pytest.mark.parametrize(("days", "overdue"), [(4, False), (6, True)])
def test_a_schedule_fails_once_its_export_is_overdue(tmp_path, days, overdue):
    shop, now = Shop(tmp_path), datetime.now(UTC)
    for day in (30, 31):
        plan = shop.ingest(shop_events(day))
        started = now - timedelta(days=days + 31 - day)
        lineage = plan.lineage.model_copy(update={"started": started})
        shop.publish(plan.model_copy(update={"lineage": lineage}))
        shutil.rmtree(shop.root / "runs" / plan.run_id)
    for _ in range(2):  # One or two runs by hand are no schedule.
        shop.ingest(shop_events(31))
    with pytest.raises(SystemExit, match="1") if overdue else nullcontext():
        shop.ingest(shop_events(31))
    assert ("the export is overdue" in last_record(shop.root).reason) == overdue
    shop.ingest(shop_events(31), retraining={"overdue_days": 7})
    shop.ingest(shop_events(32))
    assert shop.changed


def test_the_example_never_replaces_a_real_model(shop):
    with pytest.raises(SystemExit, match="1"):
        run_step("ingest", shop.folder, root=str(shop.root))
    assert "another --root" in last_record(shop.root).reason


def test_the_examples_model_sets_no_bar_for_real_data(tmp_path):
    shop = Shop(tmp_path)
    run_step("ingest", tmp_path, root=str(shop.root), run_id="example")
    shop.publish(RunPlan.load(tmp_path / "plan"))
    assert shop.ingest(shop_events(3)).live is None


def test_settings_and_schema_survive_the_pipeline_parameters(tmp_path):
    overrides = ["seed=9007199254740993", "model.hidden_dims=[64,32]", "evaluation.ks=[3]"]
    settings, schema = Settings.load(None, overrides), Schema.model_validate(SCHEMA)
    shop_events().to_csv(tmp_path / "events.csv", index=False)
    request = RunRequest(schema, str(tmp_path / "events.csv"), "", "", str(tmp_path), settings)

    run_step("ingest", tmp_path, **request.parameters())

    plan = RunPlan.load(tmp_path / "plan")
    assert plan.settings == settings
    assert Schema.model_validate(plan.lineage.data_schema) == schema


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"events": "absent.csv"}, "absent.csv"),
        ({"events": "header.csv"}, "header.csv"),
        ({"schema": json.dumps(SCHEMA | {"timestamp": "when"})}, "'when'"),
        ({"schema": json.dumps(SCHEMA | {"item": {"item_id": "id", "at": "colour"}})}, "colour"),
        ({"schema": ""}, "'schema' and 'events' are both needed"),
        ({"settings": '{"model": {"droput": 0.1}}'}, "the nearest is 'dropout'"),
        ({"settings": "epochs: 3"}, "settings: the pipeline parameter is not JSON"),
        ({"settings": '{"model": {"use_ids": false}}'}, "would have no input"),
    ],
)
def test_bad_input_fails_in_one_line_and_is_recorded(tmp_path, monkeypatch, capsys, changes, cause):
    monkeypatch.chdir(tmp_path)
    shop_events(2).to_csv("events.csv", index=False)
    shop_events(0).to_csv("header.csv", index=False)
    parameters = {"root": "root", "events": "events.csv", "schema": json.dumps(SCHEMA)} | changes

    with pytest.raises(SystemExit, match="1"):
        run_step("ingest", tmp_path, **parameters)

    record = last_record("root")
    assert (record.outcome, record.step) == ("failed", "ingest")
    assert cause in record.reason
    assert capsys.readouterr().out == f"ingest started\ningest failed: {record.reason}\n"
