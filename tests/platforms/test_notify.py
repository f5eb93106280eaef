"""The notice about a run that went wrong, and the limits that a step applies to itself."""

import json
import tempfile
import time
from contextlib import closing

import pytest

from tests.platforms.servers import Platform
from tests.steps.running import SCHEMA, last_record, run_step, shop_events
from towerline.config.platform import PlatformSettings
from towerline.platforms.dag import bundled_folder, load_pipeline
from towerline.platforms.local import execute
from towerline.registry import Registry
from towerline.steps.context import StepContext, step
from towerline.steps.notify import notify

NO_RETRY = {"retries": 0}
KILLED = """
from components import step

@step
def fit_features(plan: dsl.Input[dsl.Artifact], data: dsl.Input[dsl.Dataset],
                 features: dsl.Output[dsl.Artifact]) -> None:
    import os
    from pathlib import Path
    from towerline.steps import context, plan as plans
    planned = plans.RunPlan.load(Path(plan.path))
    with context.step("fit_features", planned.root, planned.run_id):
        os.kill(os.getpid(), 9)
"""
BULK = {"settings": {"bulk": {"enabled": True, "shards": 2}}}


class Chat(Platform):
    def post(self, body, query):
        """POST /hooks/made-up"""
        assert list(body) == ["text"]
        self.runs.append(body["text"])
        return {}


@pytest.fixture
def chat(monkeypatch):
    with closing(Chat()) as server:
        monkeypatch.setenv("TOWERLINE_WEBHOOK", f"{server.url}/hooks/made-up\n")
        yield server


def test_a_step_that_is_killed_outright_is_recorded_and_reported(chat, tmp_path):
    file = tmp_path / "pipeline.py"
    (tmp_path / "components").symlink_to(bundled_folder() / "components")
    source = (bundled_folder() / "pipeline.py").read_text()
    file.write_text(source.replace("from components.fit_features import fit_features\n", KILLED))
    platform = PlatformSettings(target="kfp", notify="chat/url", steps={"fit_features": NO_RETRY})
    shop_events().to_csv(tmp_path / "events.csv", index=False)
    root = str(tmp_path / "root")
    given = {"root": root, "schema": json.dumps(SCHEMA), "events": str(tmp_path / "events.csv")}

    assert not execute(load_pipeline(platform, file), given, tmp_path / "work", tmp_path / "logs")

    record = last_record(root)
    assert (record.label, bool(record.finished)) == ("failed in fit_features", True)
    (notice,) = chat.runs
    assert f"Run {record.id} failed in fit_features: the step was killed" in notice


@pytest.mark.parametrize(
    ("record", "notice"),
    [
        ({"outcome": "promoted"}, None),
        ({"outcome": "skipped"}, None),
        ({"outcome": "refused", "reason": "Recall fell."}, "was refused. Recall fell."),
        ({"outcome": "failed", "reason": "no id '<!channel>'"}, "no id '&lt;!channel&gt;'"),
        ({"step": "train", "seconds": {"train": 5}}, "the next step could not start"),
        ({"outcome": "promoted", **BULK}, "wrote 1 of 2 files"),
    ],
)
def test_only_trouble_is_posted(chat, tmp_path, record, notice):
    run = StepContext(str(tmp_path), "night")
    run.update(**record)
    run.registry.storage.write("lists/night/part-00000-of-00002.parquet", b"")
    notify(root=str(tmp_path), run_id="night")
    assert [notice in text for text in chat.runs] == ([True] if notice else [])


def test_a_run_without_a_record_or_a_readable_root_is_posted_too(chat, tmp_path):
    notify(root=str(tmp_path), platform_run="abc-123")
    notify(root="https://shop/recs", platform_run="abc-123")
    assert "abc-123 failed before ingest" in chat.runs[0]
    assert "its record cannot be read" in chat.runs[1]


@pytest.mark.parametrize("url", ["{}/hooks/made-up-too", "http://127.0.0.1:1/hooks/made-up"])
def test_a_post_that_fails_fails_the_step_and_hides_the_url(chat, tmp_path, monkeypatch, url):
    monkeypatch.setenv("TOWERLINE_WEBHOOK", url.format(chat.url))
    with pytest.raises(SystemExit, match=r"platform\.notify") as failure:
        notify(root=str(tmp_path), platform_run="abc-123")
    assert "made-up" not in str(failure.value)


def test_attempts_at_ingest_share_the_id_of_their_platforms_run(tmp_path):
    root, events = tmp_path / "root", tmp_path / "events.csv"
    given = {"root": str(root), "schema": json.dumps(SCHEMA), "events": str(events)}
    with pytest.raises(SystemExit):
        run_step("ingest", tmp_path, **given, platform_run="monday")
    first = last_record(root)
    shop_events().to_csv(events, index=False)
    run_step("ingest", tmp_path, **given, platform_run="monday")
    assert (Registry(root).run_ids(), last_record(root).outcome) == ([first.id], "running")
    run_step("ingest", tmp_path, **given, platform_run="tuesday")
    assert len(Registry(root).run_ids()) == 2


def test_a_step_that_overruns_stops_and_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("TOWERLINE_TIMEOUT_SECONDS", "0.2")
    with pytest.raises(SystemExit), step("train", str(tmp_path), "night"):
        time.sleep(60)
    assert "platform.steps.train.timeout_hours" in last_record(tmp_path).reason


def test_temporary_files_go_to_the_scratch_disk_or_the_step_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.gettempdir())
    monkeypatch.setenv("TOWERLINE_SCRATCH", str(tmp_path / "disk"))
    with pytest.raises(SystemExit), step("ingest", str(tmp_path), "night"):
        pass
    assert "fsGroup" in last_record(tmp_path).reason
    (tmp_path / "disk").mkdir()
    with step("ingest", str(tmp_path), "night"), tempfile.TemporaryDirectory() as scratch:
        assert scratch.startswith(str(tmp_path / "disk"))
