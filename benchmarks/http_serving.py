"""`towerline serve` against a TFRS BruteForce SavedModel behind the same server.

    python -m benchmarks.http_serving [--items 100000] [--workers 1] [--output FILE]

Eight connections on loopback each ask for one user's best ten, again and again. The client shares
the machine with the server. Towerline is then put through ten promotions under the same load.
"""

import argparse
import http.client
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import index_model
from benchmarks.http_load import Tally, load
from towerline import Retriever
from towerline.registry import Lineage, Registry

PROMOTIONS = 10
MOST_SECONDS = 300
# Workers switch one by one, and until the last has, two versions answer in turn.
_ANSWERS_TO_SETTLE = 200


@contextmanager
def serving(*command: Any) -> Iterator[tuple[int, int]]:
    """Run a command whose last argument is to be its port. Gives that, and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in (*command, port)]
    with subprocess.Popen(words, cwd=Path(__file__).parents[1]) as server:
        try:
            deadline = time.monotonic() + MOST_SECONDS
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{' '.join(words)} did not become ready")
                time.sleep(0.02)
            yield port, server.pid
        finally:
            server.terminate()


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, 5)) as connection:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    return False


def steady(port: int, bodies: list[dict[str, Any]], seconds: float) -> dict[str, Any]:
    load(port, bodies, seconds / 10)
    return load(port, bodies, seconds).figures()


def across_promotions(
    port: int, bodies: list[dict[str, Any]], registry: Registry
) -> tuple[Tally, int]:
    """Each time that the live version alone answers, the other one is promoted. Counts those."""
    live, served = registry.live_id(), -1
    changes = answers_at_change = 0

    def done(tally: Tally) -> bool:
        nonlocal live, served, changes, answers_at_change
        if len(tally.versions) > changes:
            changes, answers_at_change = len(tally.versions), len(tally.latencies)
        is_settled = len(tally.latencies) - answers_at_change >= _ANSWERS_TO_SETTLE
        if is_settled and tally.versions[-1] == live and served < PROMOTIONS:
            served, live = served + 1, "ab"[live == "a"]
            if served < PROMOTIONS:
                pool.submit(registry.promote, live)
        return served == PROMOTIONS

    with ThreadPoolExecutor(1) as pool:
        return load(port, bodies, MOST_SECONDS, done), served


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    index_model.add_options(parser, items=100_000, events=1_000_000, seconds=30)
    parser.add_argument("--seconds", type=float, default=15, help="The length of each load.")
    parser.add_argument("--workers", type=int, default=1, help="Towerline's processes.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = index_model.trained_model(options, Path(scratch)).resolve()
        model, registry = Retriever.load(folder), Registry(root := Path(scratch, "root"))
        for version in "ab":
            now = datetime.now(UTC)
            lineage = Lineage(run=version, started=now, code_version="", data_fingerprint="")
            registry.publish(version, {"serving": folder}, lineage)
        rng = np.random.default_rng(0)
        bodies = [{"user": user} for user in rng.choice(model.user_ids, 5_000)]
        fresh = [
            body | {"history": rng.choice(model.item_ids, 3).tolist()} for body in bodies[:500]
        ]

        results = {}
        with serving(sys.executable, "-m", "benchmarks.http_tfrs", folder) as (port, _):
            results["TFRS BruteForce"] = steady(port, bodies, options.seconds)
        towerline = Path(sys.executable).with_name("towerline")
        flags = "--model", root, "--poll", 0.5, "--workers", options.workers
        with serving(towerline, "serve", *flags, "--port") as (port, _):
            results["Towerline"] = steady(port, bodies, options.seconds)
            results["Towerline, with fresh events"] = steady(port, fresh, options.seconds)
            promotions, served = across_promotions(port, bodies, registry)
            results["Towerline, across promotions"] = promotions.figures()
        speed = {name: figures["requests/s"] for name, figures in results.items()}
        facts = {
            "items": len(model.item_ids),
            "workers": options.workers,
            "index": model.index_report.structure,
            "index recall": model.index_report.recall,
            "promotions served": served,
            "Towerline / TFRS BruteForce": speed["Towerline"] / speed["TFRS BruteForce"],
        }
    rows = [{"system": name, **figures} for name, figures in results.items()]
    index_model.publish_figures(rows, facts, options.output)


if __name__ == "__main__":
    main()
