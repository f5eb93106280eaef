"""Running a peer in its own environment, and scoring the lists that it reports."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import environments
from benchmarks.peers.curves import Curve, Point
from benchmarks.peers.job import REPORT
from benchmarks.task import LIST_LENGTH, Task

CHECKOUT = Path(__file__).parents[2]
ALS_CHOICES = {"alpha": (10, 1, 40), "regularization": (30, 3, 150), "factors": (64, 32, 192)}


def rectools(task: Task, cap: float) -> Curve:
    """The strongest peer sets the mark to pass, so it gets all of its time."""
    settings = rectools_settings(task)
    return run_peer(environments.RECTOOLS, "rectools_sasrec", task, settings, cap, to_cap=True)


def rectools_two_stage(task: Task, cap: float) -> Curve:
    """Its reranker is trained on a last slice that is cut as the task's own."""
    settings = {"sasrec": rectools_settings(task), "days": task.rule.get("days")}
    return run_peer(environments.RECTOOLS, "rectools_two_stage", task, settings, cap)


def rectools_settings(task: Task) -> dict[str, Any]:
    """Chosen by short probes on validation events, for short histories and for long ones.

    On a CPU, a few sampled negatives learn far faster than the full softmax.
    """
    short = len(task.events) < 30 * len(task.user_ids)
    return {
        "n_factors": 64,
        "n_heads": 1,
        "n_blocks": 1,
        "transformer_layers_kwargs": {"ff_factors_multiplier": 2},
        "loss": "sampled_softmax",
        "n_negatives": 64 if short else 32,
        "session_max_len": 10 if short else 100,
        "batch_size": 256 if short else 64,
        "dropout_rate": 0.2 if short else 0.1,
        "lr": 0.005 if short else 0.01,
    }


def als(task: Task, cap: float) -> Curve:
    """ALS, after choosing one setting at a time on validation events, off the clock."""

    def run(task: Task, settings: dict[str, int]) -> Curve:
        print(f"  {'validation' if task is validation else 'test'}: {settings}")
        return run_peer(environments.IMPLICIT, "implicit_als", task, settings, cap)

    validation = task.validation()
    best = run(validation, chosen := {name: values[0] for name, values in ALS_CHOICES.items()})
    for name, values in ALS_CHOICES.items():
        for value in values[1:]:
            trial = run(validation, chosen | {name: value})
            if trial.best.ndcg > best.best.ndcg:
                best, chosen = trial, chosen | {name: value}
    return run(task, chosen)


def tfrs(task: Task, cap: float) -> Curve:
    settings = {"dimensions": 64, "batch_size": 1024, "learning_rate": 0.1}
    return run_peer(environments.TFRS, "tfrs_ids", task, settings, cap)


def rexify(task: Task, cap: float) -> Curve:
    return run_peer(environments.REXIFY, "rexify_recommender", task, {"batch_size": 512}, cap)


def run_peer(
    environment: environments.Environment,
    script: str,
    task: Task,
    settings: dict[str, Any],
    cap: float,
    to_cap: bool = False,
) -> Curve:
    """Follow a peer until it ends, reaches `cap` seconds of training or has levelled off."""
    curve = Curve(settings=settings)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
        folder = Path(scratch)
        write_job(folder, task, settings, cap)
        command = [str(environment.python()), "-m", f"benchmarks.peers.{script}", scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=CHECKOUT, stdin=pipe, stdout=pipe, stderr=errors, text=True
        ) as peer:
            for line in peer.stdout or ():
                if line.startswith(REPORT):
                    figures = task.score(np.load(folder / "lists.npy"))
                    _extend(curve, json.loads(line.removeprefix(REPORT)), figures, to_cap)
                    print(json.dumps(curve.ending == "finished"), file=peer.stdin, flush=True)
        if peer.returncode:
            errors.seek(0)
            raise RuntimeError(f"{script} failed on {task.name}:\n{errors.read()[-3000:]}")
    return curve


def write_job(folder: Path, task: Task, settings: dict[str, Any], cap: float) -> None:
    """The files that `Job` reads. No held-out item is among them."""
    job = {
        "settings": settings,
        "cap": cap,
        "seen": task.seen,
        "list_length": LIST_LENGTH,
        "users": task.schema.user_features,
        "items": task.schema.item_features,
    }
    (folder / "job.json").write_text(json.dumps(job))
    columns = {name: column.to_numpy() for name, column in task.events.items()}
    np.savez(folder / "events.npz", tested_users=task.tested_users, **columns)
    for name in ("users", "items"):
        task.features(name).to_csv(folder / f"{name}.csv", index_label="code")


def _extend(curve: Curve, report: dict[str, Any], figures: dict[str, float], to_cap: bool) -> None:
    curve.add(Point(seconds=report["seconds"], figures=figures))
    if report["feature_seconds"]:
        curve.step_seconds["features"] = report["feature_seconds"]
    if curve.has_levelled_off() and not to_cap:
        curve.ending = "levelled off"
    elif report["capped"]:
        curve.ending = "capped"
