"""This checkout beside an earlier revision, in turns: a whole run, the command line, the server.

    python -m benchmarks.revision 381576a

Each side runs the generated example, and serves its own run's model. Each also trains and serves a
model of 100,000 items. Times are medians. Needs git and Linux.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.http_load import load
from benchmarks.http_serving import serving
from towerline import Retriever
from towerline.registry import Registry

CHECKOUT = Path(__file__).parents[1]
PROMOTIONS, LOAD_SECONDS = 50, 5
TRAIN = """
import argparse, sys
from pathlib import Path
from benchmarks.index_model import trained_model
options = argparse.Namespace(model=Path(sys.argv[1]), items=100_000, events=10**6, train_seconds=20)
trained_model(options, Path())
"""
PUBLISH = """
import sys, tempfile
from datetime import UTC, datetime
from pathlib import Path
from towerline import Retriever
from towerline.registry import Lineage, Registry
with tempfile.TemporaryDirectory() as folder:
    Retriever.load(sys.argv[1]).save(folder)
    for version in "ab":
        now = datetime.now(UTC)
        lineage = Lineage(run=version, started=now, code_version="", data_fingerprint="")
        Registry(sys.argv[2]).publish(version, {"serving": Path(folder)}, lineage)
"""


@dataclass(frozen=True)
class Side:
    source: Path
    scratch: Path

    def command(self, *words: Any) -> list[str]:
        """In the side's own source, which its child processes then import too."""
        where = "env", "-C", self.source, f"PYTHONPATH={self.source}"
        return [str(word) for word in (*where, sys.executable, *words)]

    def seconds(self, *words: Any) -> float:
        started = time.perf_counter()
        subprocess.run(self.command(*words), check=True, capture_output=True)
        return time.perf_counter() - started

    def run_example(self) -> float:
        root = tempfile.mkdtemp(prefix="run-", dir=self.scratch)
        return self.seconds("-m", "towerline", "run", "--root", root)

    def server(self, model: str) -> Any:
        options = "--model", self.scratch / model, "--poll", 0.05, "--port"
        return serving(*self.command("-m", "towerline", "serve", *options))


def fresh_requests(model: Retriever) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    users = rng.choice(model.user_ids, 500)
    return [{"user": user, "history": rng.choice(model.item_ids, 3).tolist()} for user in users]


def megabytes(process: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


def serve(side: Side, model: str, bodies: list[dict[str, Any]]) -> dict[str, float]:
    request = "--user", bodies[0]["user"], "--history", ",".join(bodies[0]["history"])
    command = side.seconds(
        "-m", "towerline", "recommend", "--model", side.scratch / model, *request
    )
    started = time.perf_counter()
    with side.server(model) as (port, process):
        ready = time.perf_counter() - started
        load(port, bodies, 1)
        fresh = load(port, bodies, LOAD_SECONDS).figures()
        known = load(port, [{"user": body["user"]} for body in bodies], LOAD_SECONDS / 2).figures()
        assert not fresh["failed"] + known["failed"]
        return {
            "`recommend --history`, s": command,
            "`serve` until ready, s": ready,
            "Requests a second, fresh events": fresh["requests/s"],
            "Requests a second, known users": known["requests/s"],
            "The server's memory, MB": megabytes(process),
        }


def promote(side: Side, model: str, bodies: list[dict[str, Any]]) -> dict[str, float]:
    registry, memory = Registry(side.scratch / model), {}
    with side.server(model) as (port, process):
        for number in range(1, PROMOTIONS + 1):
            version = "ab"[registry.live_id() == "a"]
            registry.promote(version)
            while load(port, bodies, 0.1).versions[-1:] != [version]:
                continue
            memory[f"Memory after {number} promotions, MB"] = megabytes(process)
    return {name: memory[name] for name in np.array(list(memory))[[4, PROMOTIONS // 2 - 1, -1]]}


def compare(
    title: str, sides: list[Side], measure: Callable[[Side], dict[str, float]], rounds: int
) -> None:
    results = [[measure(side) for side in sides] for _ in range(rounds)]
    rows = []
    for name in results[0][0]:
        then, now = (statistics.median(each[n][name] for each in results) for n in (0, 1))
        rows.append([name, then, now, now / then])
    print(tabulate(rows, [title, "Then", "Now", "Ratio"], "github", floatfmt=",.2f"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sides = [Side(scratch / "source", scratch / "then"), Side(CHECKOUT, scratch / "now")]
        for folder in "source", "then", "now":
            (scratch / folder).mkdir()
        archive = subprocess.check_output(["git", "archive", options.revision], cwd=CHECKOUT)
        subprocess.run(["tar", "x"], input=archive, cwd=scratch / "source", check=True)
        for side in sides:
            side.seconds("-m", "compileall", "-q", side.source / "towerline")
        compare("The example", sides, lambda s: {"`run`, s": s.run_example()}, options.rounds)

        for side in sides:
            side.seconds("-c", TRAIN, side.scratch / "trained")
            side.seconds("-c", PUBLISH, next(side.scratch.glob("run-*")), side.scratch / "example")
            side.seconds("-c", PUBLISH, side.scratch / "trained", side.scratch / "large")
        for model, title in {"example": "The example", "large": "100,000 items"}.items():
            ours = Retriever.load(sides[1].scratch / model)
            print(f"{title} has trees for: {', '.join(ours.terms.trees) or 'nothing'}")
            bodies = fresh_requests(ours)
            compare(title, sides, partial(serve, model=model, bodies=bodies), options.rounds)
        for label, value in promote(sides[1], "large", bodies).items():
            print(f"Now, 100,000 items. {label}: {value:,.0f}")


if __name__ == "__main__":
    main()
