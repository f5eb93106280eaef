"""Publishing small stand-ins for models. As a script, a publisher that can be killed mid-way."""

import os
import signal
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.registry import Lineage, Registry


def publish(registry, name, day=0):
    """A version whose files all hold its name, from a run that started on `day`."""
    lineage = Lineage(
        run=name,
        started=datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=day),
        code_version="1",
        data_fingerprint=name,
        figures={"ndcg@10": 0.25},
        status="passed",
    )
    with TemporaryDirectory() as scratch:
        parts = {part: Path(scratch, part) for part in ("evaluated", "serving")}
        for folder in parts.values():
            folder.mkdir()
            (folder / "weights").write_text(name)
        return registry.publish(name, parts, lineage)


def served(registry):
    return (registry.fetch(registry.live_id(), "serving") / "weights").read_text()


def _die_at(storage, stage):
    """Kill this process at the `stage`th moment before or after something becomes visible."""
    lock, stages = threading.Lock(), iter(range(1000))

    def moment():
        with lock:
            if next(stages) == stage:
                os.kill(os.getpid(), signal.SIGKILL)

    def watched(change):
        def run(*arguments):
            moment()
            result = change(*arguments)
            moment()
            return result

        return run

    if "://" in storage.uri():
        for name in ("upload", "write", "compare_and_swap"):
            setattr(storage, name, watched(getattr(storage, name)))
    else:
        Path.replace = watched(Path.replace)


if __name__ == "__main__":
    # A fork for each line of input, because a new interpreter for each would be slow.
    Registry(sys.argv[1])
    for line in sys.stdin:
        name, day, stage = line.split()
        if (child := os.fork()) == 0:
            registry = Registry(sys.argv[1])
            _die_at(registry.storage, int(stage))
            publish(registry, name, int(day))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def move(registry, trail, to):
    """Promote a version, or go "back" if possible. `trail` follows what rollbacks would retrace."""
    if to != "back":
        trail += [to] * (trail[-1] != to)
        registry.promote(to)
    elif len(trail) > 1:
        trail.pop()
        registry.rollback()
