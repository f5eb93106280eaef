"""Quality against wall time: Towerline and its peers, in turn, on one split with one scorer.

    python -m benchmarks.quality DATA --tasks beauty ml-1m retail/repeat

DATA holds a folder per data set (see task.py). Results are added to those already in --output,
so a peer's curve can be kept while Towerline's is measured again. A peer's clock covers its
training alone. Towerline's covers the whole command.
"""

import argparse
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.peers import others, own, summary
from benchmarks.peers.curves import Curve
from benchmarks.task import Task

PEERS = {
    "rectools": others.rectools,
    "two-stage": others.rectools_two_stage,
    "als": others.als,
    "tfrs": others.tfrs,
    "rexify": others.rexify,
}
STORED = TypeAdapter(summary.Results)


def measure(system: str, task: Task, options: argparse.Namespace) -> Curve:
    if system == "plain":
        return own.whole_run(task, own.PLAIN_FORM)
    if system == "run":
        return own.whole_run(task)
    return PEERS[system](task, options.cap)


def write(results: summary.Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "quality.json").write_bytes(STORED.dump_json(results, indent=1))
    (folder / "quality.md").write_text(summary.markdown(results))
    summary.plot(results, folder / "quality.png")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--tasks", nargs="+", default=["beauty", "ml-1m"], metavar="FOLDER[/TASK]")
    add("--systems", nargs="*", choices=summary.TITLES, default=list(summary.TITLES))
    add("--cap", type=float, default=900, help="seconds of training for each peer")
    add("--output", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args(arguments)

    stored = options.output / "quality.json"
    results = STORED.validate_json(stored.read_bytes()) if stored.exists() else {}
    for name in options.tasks:
        folder, _, task_name = name.partition("/")
        task = Task.load(options.data / folder, task_name)
        for system in options.systems:
            if system == "plain" and not task.schema.user_features:
                continue  # its query tower would have no input
            print(f"{task.name}: {summary.TITLES[system]}", flush=True)
            results.setdefault(task.name, {})[system] = measure(system, task, options)
            write(results, options.output)
    if results:
        write(results, options.output)
        print(summary.markdown(results))


if __name__ == "__main__":
    main()
