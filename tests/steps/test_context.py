import logging
import os
import signal

import pytest

from tests.steps.running import last_record
from towerline.steps.context import refuse, step
from towerline.steps.events import EVENTS_VARIABLE, StepEvent


def test_an_unexpected_error_is_logged_whole_and_recorded_in_one_line(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"), step("train", str(tmp_path), "run"):
        raise ValueError("two\nlines")

    assert "Traceback" in capsys.readouterr().out
    assert last_record(tmp_path).reason == "ValueError: two lines"
    assert "failed" in (tmp_path / "runs/index.html").read_text().lower()


def test_a_pre_empted_step_is_recorded_and_its_retry_clears_that(tmp_path):
    with pytest.raises(SystemExit), step("train", str(tmp_path), "run"):
        os.kill(os.getpid(), signal.SIGTERM)
    assert "pre-empted" in last_record(tmp_path).reason

    with step("train", str(tmp_path), "run"):
        pass
    record = last_record(tmp_path)
    assert (record.outcome, record.reason, record.finished) == ("running", "", None)
    assert record.seconds["train"] > 0
    assert record.peak_memory_mb["train"] > 10


def test_a_worker_that_is_not_the_chief_writes_nothing(tmp_path, capsys):
    with step("train", str(tmp_path), "run", writes=False):
        logging.getLogger("towerline.model").warning("careful")
    assert "\nwarning: careful\n" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


def test_events_go_to_the_file_that_is_asked_for_and_the_log_stays_plain(
    tmp_path, monkeypatch, capsys
):
    file, logger = tmp_path / "events.jsonl", logging.getLogger("towerline.model")
    monkeypatch.setenv(EVENTS_VARIABLE, str(file))
    with step("train", str(tmp_path), "run") as run:
        logger.info("any words", extra={"event": {"kind": "progress", "done": 1, "total": 2}})
        logger.info("train failed: only words")
        logger.warning("%d rows", 3)
        run.summary = "2 epochs"
    with pytest.raises(SystemExit, match="3"), step("gate", str(tmp_path), "run"):
        refuse("gate", "worse")
    with pytest.raises(SystemExit, match="1"), step("publish", str(tmp_path), "run"):
        raise OSError("full")

    events = [StepEvent.model_validate_json(line) for line in file.read_text().splitlines()]
    assert [(event.step, event.kind, event.text) for event in events] == [
        ("train", "progress", ""),
        ("train", "warning", "3 rows"),
        ("train", "finished", "2 epochs"),
        ("gate", "refused", "worse"),
        ("publish", "failed", "full"),
    ]
    assert (events[0].done, events[0].total) == (1, 2)
    assert "{" not in capsys.readouterr().out
