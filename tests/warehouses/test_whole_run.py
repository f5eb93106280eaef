"""`init` and `run` from a settings file alone, on PostgreSQL, beside the same rows in files."""

import json
import subprocess
import sys

import pandas as pd

from tests.steps.running import last_record, run_step, shop_events
from tests.warehouses.logs import arrow
from towerline import Retriever

SETTINGS = {
    "model": {"embedding_dim": 8, "history_length": 4},
    "training": {"epochs": 2, "batch_size": 512},
    "data": {"window_days": 20},
}
STEPS = ("fit_features", "train", "build_index", "evaluate", "gate", "refresh", "publish")


def test_the_lists_are_those_of_csv_files_and_the_password_is_nowhere(server, tmp_path):
    events = shop_events()
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(200)], "shelf": "a"})
    items["shelf"] += (items.index // 25).astype(str)
    server.load("events", arrow(events.sample(frac=1, random_state=0)))
    server.load("items", arrow(items))
    inputs = {
        "schema": "schema.json",
        "events": f"{server.uri}?table=events&password_env=PGPASSWORD",
        "items": {"uri": server.uri, "query": "SELECT * FROM items WHERE shelf LIKE 'a%'"},
    }
    (tmp_path / "run.json").write_text(json.dumps(SETTINGS | {"inputs": inputs}))
    root, files = tmp_path / "towerline-runs", tmp_path / "files"

    for command in ("init", "run"):
        with (tmp_path / f"{command}.log").open("w") as log:
            words = [sys.executable, "-m", "towerline", command, "--config=run.json"]
            subprocess.run(words, cwd=tmp_path, stdout=log, stderr=log, check=True)

    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert server.password.encode() not in file.read_bytes(), file
    assert last_record(root).source == f"{server.uri} (table events)"

    files.mkdir()
    events.to_csv(files / "events.csv", index=False)
    items.to_csv(files / "items.csv", index=False)
    given = {name: str(files / f"{name}.csv") for name in ("events", "items")}
    schema = (tmp_path / "schema.json").read_text()
    run_step(
        "ingest",
        files,
        root=str(files / "root"),
        schema=schema,
        settings=json.dumps(SETTINGS),
        **given,
    )
    for name in STEPS:
        run_step(name, files)
    assert last_record(files / "root").profile == last_record(root).profile
    users = sorted(set(events.user_id))
    assert Retriever.load(root).recommend(users) == Retriever.load(files / "root").recommend(users)
