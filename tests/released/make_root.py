"""Makes an archive for test_released_root.py. Run it with the release that it is to stand for.

python tests/released/make_root.py tests/released/COMMIT.tar.gz
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from towerline import Retriever
from towerline.data.example import write_example
from towerline.retrieval import Query

SETTINGS = {"model": {"embedding_dim": 8, "hidden_dims": [8]}, "training": {"epochs": 6}}
DAYS = ["2024-05-10", "2024-05-14"]


def requests(model):
    """One request of each kind, as the keywords of `recommend`."""
    users, items = model.user_ids[:12].tolist(), model.item_ids[:3].tolist()
    queries = [{"user": user} for user in users] + [
        {"user": "nobody"},
        {"history": items},
        {"user": users[0], "history": [{"item": items[1], "type": "purchase"}]},
        {"features": {"age": 30, "country": "DE"}},
        {"user": users[1], "context": {"device": "phone"}},
    ]
    filtered = {"query": {"user": users[2]}, "where": ["price<=30"], "seen": "exclude"}
    return [*({"query": query} for query in queries), filtered]


def answers(model, asked):
    lists = [model.recommend(**one | {"query": Query(**one["query"])}) for one in asked]
    lists += model.similar(model.item_ids[:3])
    return [{"items": listed.items, "scores": listed.scores} for listed in lists]


def main(archive):
    os.chdir(tempfile.mkdtemp())
    write_example("shop", users=80, items=60, events=2_400)
    Path("shop/settings.json").write_text(json.dumps(SETTINGS))
    events = pd.read_csv("shop/events.csv")
    for day in DAYS:
        events[events.timestamp < day].to_csv("export.csv", index=False)
        flags = "--schema shop/schema.json --events export.csv --users shop/users.csv "
        flags += "--items shop/items.parquet --config shop/settings.json --root root"
        subprocess.run([sys.executable, "-m", "towerline", "run", *flags.split()], check=True)
    asked = requests(Retriever.load("root"))
    versions = sorted(Path("root/versions").iterdir())
    lists = {version.name: answers(Retriever.load(version), asked) for version in versions}
    Path("lists.json").write_text(json.dumps({"requests": asked, "answers": lists}))
    for logs in Path("root/runs").glob("*/logs"):  # they name this machine's folders
        shutil.rmtree(logs)
    with tarfile.open(archive, "w:gz") as packed:
        for name in ("root", "shop", "export.csv", "lists.json"):
            packed.add(name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
