"""`together` against plain co-occurrence, on the baskets of a log's last days.

    python -m benchmarks.together FOLDER [--days 14] [--given 3]

FOLDER holds schema.json, events.csv.gz and any users.csv.gz and items.csv.gz. A default run learns
from the earlier events. A basket is one user's events at one time.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.index_model import publish_figures
from towerline import Retriever, Schema

K, DRAWS = 10, 3


def trained(folder: Path, events: pd.DataFrame, scratch: Path) -> Retriever:
    events.to_csv(scratch / "events.csv", index=False)
    flags = {"schema": folder / "schema.json", "events": scratch / "events.csv", "root": scratch}
    flags |= {name: file for name in ("users", "items") for file in folder.glob(f"{name}.csv*")}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    subprocess.run(
        [sys.executable, "-m", "towerline", "run", *words], check=True, stdout=sys.stderr
    )
    return Retriever.load(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=float, default=14)
    parser.add_argument("--given", type=int, default=3)
    options = parser.parse_args()
    schema = Schema.load(options.folder / "schema.json")
    events = pd.read_csv(options.folder / "events.csv.gz", dtype=str)
    times = pd.to_datetime(events[schema.timestamp])
    is_test = times > times.max() - pd.Timedelta(days=options.days)
    taken = (
        events[schema.event_type].map(schema.event_weights) > 0 if schema.event_weights else True
    )
    past, test = (
        events[part & taken].groupby([schema.user_id, schema.timestamp])[schema.item_id].unique()
        for part in (~is_test, is_test)
    )
    ids = pd.Index(events[schema.item_id].unique())
    entries = np.arange(len(past)).repeat(past.map(len)), ids.get_indexer(past.explode())
    baskets = csr_array((np.ones(len(entries[0])), entries), (len(past), len(ids)))
    counts = baskets.T @ baskets

    def by_cooccurrence(given: np.ndarray) -> list[str]:
        scores = counts[codes := ids.get_indexer(given)].sum(axis=0)
        scores[codes] = -1
        return ids[np.argsort(-scores, kind="stable")[:K]].tolist()

    rng, large = np.random.default_rng(0), test[test.map(len) > options.given].tolist()
    drawn = [rng.permutation(np.asarray(basket)) for basket in large * DRAWS]
    asked = [basket[: options.given] for basket in drawn]
    with tempfile.TemporaryDirectory() as scratch:
        ours = trained(options.folder, events[~is_test], Path(scratch)).together(asked, K)
    lists = {"together": [one.items for one in ours], "co-occurrence": map(by_cooccurrence, asked)}
    precision = {
        name: np.mean(
            [np.isin(one, basket).sum() / K for one, basket in zip(found, drawn, strict=True)]
        )
        for name, found in lists.items()
    }
    rows = [{"system": name, "precision@10": value} for name, value in precision.items()]
    ratio = precision["together"] / precision["co-occurrence"]
    publish_figures(rows, {"baskets": len(large), "ratio": ratio}, None)


if __name__ == "__main__":
    main()
