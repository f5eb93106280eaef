import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.peers.curves import Curve, Point
from benchmarks.peers.job import Job
from benchmarks.peers.others import write_job
from benchmarks.peers.summary import ratios
from benchmarks.task import Task

DAY = 86_400
EVENTS = [("ann", "a", 0), ("ann", "b", 1), ("ann", "c", 9), ("bob", "c", 2), ("bob", "a", 3)]
LATE = [("bob", "c", 8), ("bob", "new", 10), ("stranger", "a", 10)]


def task_of(folder, **rule):
    events = pd.DataFrame(EVENTS + LATE, columns=["who", "what", "when"])
    events.assign(when=events["when"] * DAY).to_csv(folder / "events.csv.gz", index=False)
    schema = {"user": {"who": "id"}, "item": {"what": "id"}, "timestamp": "when"}
    (folder / "schema.json").write_text(json.dumps(schema))
    (folder / "tasks.json").write_text(json.dumps({"only": rule}))
    return Task.load(folder)


@pytest.mark.parametrize(
    ("rule", "trained_on", "recall", "ndcg"),
    [
        # Ann wants c, listed second. Bob wants "new", which nobody can list, and maybe c again.
        ({"split": "last", "seen": "exclude"}, 5, 0.5, 0.6309 / 2),
        ({"split": "time", "days": 2, "seen": "exclude"}, 4, 0.5, 0.6309 / 2),
        ({"split": "time", "days": 2, "seen": "allow"}, 4, 0.75, (0.6309 + 1 / 1.6309) / 2),
    ],
)
def test_split_and_score_worked_by_hand(tmp_path, rule, trained_on, recall, ndcg):
    task = task_of(tmp_path, **rule)
    lists = {"user_id": ["ann", "ann", "bob"], "item_id": ["a", "c", "c"], "rank": [1, 2, 1]}
    figures = task.score_table(pd.DataFrame(lists))
    assert len(task.train) == trained_on
    assert (figures["recall@10"], figures["ndcg@10"]) == pytest.approx((recall, ndcg), abs=1e-4)


def test_a_peer_knows_no_held_out_item_and_lists_unseen_ones_first(tmp_path):
    task = task_of(tmp_path, split="last", seen="exclude")
    write_job(tmp_path, task, {}, cap=1)
    job = Job(tmp_path)
    job.list_length = 1
    assert job.n_items == len(job.features("items")[0]) == 3
    lists = job.best_items(np.ones((2, 1)), np.array([[3.0], [2.0], [1.0]]))
    assert list(task.item_ids[lists[:, 0]]) == ["c", "b"]


def curve(*points, **rest):
    return Curve(points=[Point(seconds=s, figures={"ndcg@10": n}) for s, n in points], **rest)


def test_a_curve_that_still_rises_has_not_levelled_off():
    level = [(10, 0.5), (14, 0.49), (18, 0.502)]
    assert not curve(*level).has_levelled_off()
    assert curve(*level, (22, 0.5)).has_levelled_off()
    assert not curve(*level, (22, 0.51)).has_levelled_off()


def test_a_ratio_takes_the_peers_best_point():
    ours, theirs = curve((80, 0.12)), curve((100, 0.1), (900, 0.09))
    [ratio] = ratios({"run": ours, "rectools": theirs})
    assert ratio.endswith("1.20x.")
