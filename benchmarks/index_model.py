"""A model trained on a generated shop of a given size, for the HTTP benchmarks."""

import argparse
import json
import os
import platform
import tempfile
from pathlib import Path
from typing import Any

from towerline import Retriever, Schema, Settings, ingest
from towerline.data.example import write_example


def add_options(parser: argparse.ArgumentParser, items: int, events: int, seconds: int) -> None:
    parser.add_argument("--items", type=int, default=items)
    parser.add_argument("--events", type=int, default=events)
    parser.add_argument("--train-seconds", type=float, default=seconds)
    parser.add_argument("--model", type=Path, help="Keep the model here, or reuse the one here.")
    parser.add_argument("--output", type=Path, help="Also write the figures to this JSON file.")


def trained_model(options: argparse.Namespace, scratch: Path, *overrides: str) -> Path:
    folder = options.model or scratch / "model"
    if folder.exists():
        return folder
    from towerline import FeatureExtractor, Recommender

    budget = f"training.time_budget={options.train_seconds}"
    settings = Settings.load(
        overrides=[budget, "model.embedding_dim=64", "seen=exclude", *overrides]
    )
    with tempfile.TemporaryDirectory() as files:
        users = max(options.events // 50, 100)
        shop = write_example(files, users=users, items=options.items, events=options.events)
        schema = Schema.load(shop.schema)
        log = ingest(schema, shop.events, shop.users, shop.items, settings=settings).before_test()
    recommender = Recommender(FeatureExtractor(schema, settings.features).fit(log), settings)
    Retriever.build(recommender.train(log), log, settings).save(folder)
    return folder


def publish_figures(rows: list[dict[str, Any]], facts: dict[str, Any], output: Path | None) -> None:
    """Print a Markdown table, and the facts that go with it."""
    facts = facts | {"cores": os.cpu_count(), "machine": platform.machine()}
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_shown(row.get(name, "")) for name in columns] for row in rows]
    for line in (columns, ["---"] * len(columns), *cells):
        print("|", " | ".join(line), "|")
    print("", *(f"{name}: {_shown(value)}" for name, value in facts.items()), sep="\n")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps({"rows": rows, **facts}, indent=2) + "\n")


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)
