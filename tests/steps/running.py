"""Small data, and the steps called in this process on one folder of artifacts."""

import inspect
import json
from importlib import import_module

import numpy as np
import pandas as pd

from towerline.registry import Registry
from towerline.runs.store import read_records

SCHEMA = {"user": {"user_id": "id"}, "item": {"item_id": "id"}, "timestamp": "at"}


def shop_events(days=30):
    """Eight taste groups, each with its own 25 items. More days only add rows."""
    rng, size = np.random.default_rng(0), 200 * 40
    users = rng.integers(160, size=size)
    items = users % 8 * 25 + rng.integers(25, size=size)
    events = pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in users],
            "item_id": [f"i{item}" for item in items],
            "at": 1_700_000_000 + np.arange(size) * 432,
        }
    )
    return events[: 200 * days]


def run_step(name, folder, **given):
    """Call a step. Each artifact that is not given lies in `folder`, under its own name."""
    function = getattr(import_module(f"towerline.steps.{name}"), name)
    parameters = inspect.signature(function).parameters.values()
    artifacts = {p.name: folder / p.name for p in parameters if p.default is p.empty}
    return function(**artifacts | given)


def run_ingest(folder, root, events, schema=SCHEMA, run_id="", **settings):
    return run_step(
        "ingest",
        folder,
        root=str(root),
        events=str(events),
        schema=json.dumps(schema),
        settings=json.dumps(settings),
        run_id=run_id,
    )


def last_record(root):
    return max(read_records(Registry(root), 100), key=lambda record: record.started)
