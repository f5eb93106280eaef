import itertools
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.registry.publishing import move, publish, served
from tests.registry.test_revisions import once_before
from tests.steps.running import shop_events
from tests.steps.test_ingest import Shop
from towerline.cli import app
from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.registry.retention import history
from towerline.runs.pruning import prune
from towerline.runs.record import RunRecord
from towerline.steps.claims import claim_live_version
from towerline.steps.context import StepContext

BULK = {"bulk": {"enabled": True, "shards": 2}}


def with_versions(root, names="abcd"):
    registry = Registry(root)
    for day, name in enumerate(names):
        publish(registry, name, day)
        registry.storage.write(f"lists/{name}/part-0.csv", b"")
    return registry


def kept(registry):
    return "".join(sorted({key.split("/")[1] for key in registry.storage.keys("versions/")}))


def add_run(registry, name, outcome="running", hours_ago=0, **fields):
    """A platform's run, with its last heartbeat `hours_ago`. Returns its artifacts' folder."""
    last = datetime.now(UTC) - timedelta(hours=hours_ago)
    finished = None if outcome == "running" else last
    record = RunRecord(id=name, started=last, finished=finished, outcome=outcome, **fields)
    registry.write_run(name, "record.json", record.model_dump_json().encode())
    registry.write_run(name, ".heartbeat", last.isoformat().encode())
    folder, plan = f"artifacts/123/job-{name}", json.dumps({"lineage": {"run": name}}).encode()
    registry.storage.write(f"{folder}/ingest_-45/plan", plan)
    registry.storage.write(f"{folder}/train_67/model/weights.npz", b"")
    return folder


def test_the_command_deletes_only_what_a_dry_run_names(root):
    registry = with_versions(root)
    add_run(registry, "a", "promoted", hours_ago=1)
    spared = [
        "artifacts/notes.txt",
        "events/1.csv",
        "items/stock.parquet",
        "lists/campaign/may.csv",
    ]
    for key in [*spared, "checkpoints/key-train.npz", "runs/a/artifacts-x/data/events.parquet"]:
        registry.storage.write(key, b"")
    command, before = (
        ["models", "prune", "--root", root, "--keep", "2"],
        [*registry.storage.keys("")],
    )

    planned = CliRunner().invoke(app, [*command, "--dry-run"], catch_exceptions=False).stdout
    assert [*registry.storage.keys("")] == before
    done = CliRunner().invoke(app, command, catch_exceptions=False).stdout

    assert done == planned.replace("Would delete", "Deleted")
    named = [line.split()[1] for line in done.splitlines()]
    assert named == [
        *("versions/a", "versions/b", "lists/a", "lists/b", "checkpoints/key-train.npz"),
        *("runs/a/artifacts-x", "artifacts/123/job-a"),
    ]
    gone = {*before} - {*registry.storage.keys("")}
    assert gone == {key for key in before if key.startswith(tuple(named))}
    assert "Nothing to delete" in CliRunner().invoke(app, command).stdout
    assert registry.rollback() == served(registry) == "c"
    with pytest.raises(TowerlineError, match="has been live that has not been pruned"):
        registry.rollback()


@given(st.lists(st.sampled_from([*"abcde", "back"]), max_size=6), st.integers(1, 4))
def test_the_newest_stay_and_so_do_the_next_rollbacks(tmp_path_factory, moves, keep):
    registry, trail = with_versions(tmp_path_factory.mktemp("root"), "abcde"), list("abcde")
    for to in moves:
        move(registry, trail, to)

    prune(registry, keep)

    last_live = list(dict.fromkeys(reversed(trail)))[:keep]
    assert set(kept(registry)) == {*"abcde"[-keep:], *last_live}
    visited = [served(registry)]
    with suppress(TowerlineError):
        while True:
            visited.append(registry.rollback())
    assert visited == [name for name in reversed(trail) if name in kept(registry)]


@pytest.mark.parametrize(
    ("outcome", "hours_ago", "fields", "versions", "has_checkpoint", "has_artifacts"),
    [
        ("running", 0, {}, "ad", True, True),
        ("running", 25, {}, "d", False, False),  # killed
        ("failed", 2, {}, "ad", True, True),  # The platform may retry it.
        ("failed", 25, {}, "d", False, False),
        ("refused", 0, {}, "d", False, True),  # The gate has yet to read the verdict.
        ("skipped", 1, {}, "d", False, False),
        ("promoted", 1, {"settings": BULK}, "d", False, True),  # Its shards are still scored.
    ],
)
def test_a_run_keeps_what_it_may_still_use(
    tmp_path, outcome, hours_ago, fields, versions, has_checkpoint, has_artifacts
):
    registry = with_versions(tmp_path)
    artifacts = add_run(registry, "run", outcome, hours_ago, live_version="a", **fields)
    registry.storage.write("checkpoints/key-train.npz", b"")
    prune(registry, 1)
    assert kept(registry) == versions
    assert (tmp_path / "checkpoints/key-train.npz").exists() == has_checkpoint
    assert (tmp_path / artifacts).exists() == has_artifacts


def test_a_local_run_keeps_its_artifacts_for_as_long_as_it_holds_its_lock(tmp_path):
    registry = with_versions(tmp_path)
    add_run(registry, "d", "promoted", hours_ago=30)
    registry.write_run("d", "artifacts-x/serving/ids.parquet", b"")
    with FileLock(tmp_path / "runs/d/.running"):
        assert prune(registry, 4).others == []
    assert "runs/d/artifacts-x" in prune(registry, 4).others


def test_artifacts_without_a_plan_wait_for_ingest_and_another_roots_stay(tmp_path):
    registry = with_versions(tmp_path, "a")
    registry.storage.write("artifacts/towerline/uuid/ingest/salt/data/events.parquet", b"")
    add_run(registry, "foreign", "promoted", hours_ago=30)
    registry.storage.delete_folder("runs/foreign")
    add_run(registry, "run", step="ingest")
    assert prune(registry, 1).others == []
    add_run(registry, "run", step="train")
    assert prune(registry, 1).others == ["artifacts/towerline/uuid"]


def test_a_run_that_shows_life_and_cannot_be_read_stops_the_prune(tmp_path):
    add_run(registry := with_versions(tmp_path), "run")
    registry.write_run("run", "record.json", b'{"format": 99}')
    with pytest.raises(TowerlineError, match="run run may be under way"):
        prune(registry, 1)
    assert kept(registry) == "abcd"


def test_a_version_with_added_items_keeps_its_parents_lists(tmp_path):
    registry = with_versions(tmp_path, "ab")
    registry.derive("b", registry.fetch("b", "serving"), "added items")
    assert [version.id for version in prune(registry, 1).versions] == ["a", "b"]
    assert registry.storage.folders("lists") == ["b"]


@pytest.mark.parametrize(("move", "live"), [("promote", "a"), ("rollback", "c")])
def test_a_version_that_goes_live_just_before_it_is_marked_stays(root, move, live):
    registry, other = with_versions(root), Registry(root)
    action = other.rollback if move == "rollback" else lambda: other.promote(live)
    once_before(registry.storage, "compare_and_swap", action)
    prune(registry, 1)
    assert (served(registry), kept(registry)) == (live, f"{live}d")


@pytest.mark.parametrize("move", ["promote", "rollback"])
def test_a_version_that_is_pruned_just_before_the_pointer_moves_does_not_go_live(root, move):
    registry = with_versions(root, "ab")
    if move == "promote":  # Pruning a version that is no rollback's target leaves the same list.
        publish(registry, "stale", day=-1)
        publish(registry, "c", day=3)
    once_before(registry.storage, "compare_and_swap", lambda: prune(Registry(root), 1))
    live = registry.live_id()
    with pytest.raises(TowerlineError, match=r"has no version|no earlier version"):
        registry.promote("stale") if move == "promote" else registry.rollback()
    assert served(registry) == live


def test_a_marked_version_cannot_be_promoted(tmp_path):
    registry = with_versions(tmp_path)

    def promote():
        with pytest.raises(TowerlineError, match="is being pruned"):
            Registry(tmp_path).promote("a")

    once_before(registry.storage, "delete", promote)
    prune(registry, 3)
    assert (served(registry), kept(registry)) == ("d", "bcd")


def test_a_run_that_claims_a_version_during_a_short_rollback_keeps_it(tmp_path):
    registry = with_versions(tmp_path, "ab")

    def start_a_run():
        Registry(tmp_path).rollback()
        assert claim_live_version(StepContext(str(tmp_path), "run")).id == "a"
        Registry(tmp_path).promote("b")

    once_before(registry.storage, "compare_and_swap", start_a_run)
    prune(registry, 1)
    assert kept(registry) == "ab"


def test_a_run_whose_live_version_goes_before_it_is_claimed_takes_the_next(tmp_path):
    with_versions(tmp_path, "a")
    run = StepContext(str(tmp_path), "run")

    def overtake():
        publish(Registry(tmp_path), "b", day=1)
        prune(Registry(tmp_path), 1)

    once_before(run.registry.storage, "write", overtake)
    assert claim_live_version(run).id == run.record.live_version == kept(run.registry) == "b"


def test_an_interruption_at_any_write_harms_nothing_and_a_repeat_finishes(tmp_path):
    class Interrupted(BaseException):
        pass

    def failing(change, calls, stage):
        def counted(*arguments):
            if next(calls) >= stage:
                raise Interrupted
            return change(*arguments)

        return counted

    outcomes = set()
    for stage in itertools.count():
        registry, calls = with_versions(root := tmp_path / str(stage)), itertools.count()
        add_run(registry, "a", "promoted", hours_ago=1)
        for name in ("write", "delete", "delete_folder"):
            setattr(registry.storage, name, failing(getattr(registry.storage, name), calls, stage))
        with suppress(Interrupted):
            prune(registry, 2)
            break
        registry = Registry(root)
        assert all(registry.fetch(version.id) for version in registry.versions())
        assert [version.id for version in history(registry)] == list("abcd")
        assert registry.rollback() == "c"
        registry.promote("d")
        prune(registry, 2)
        outcomes.add(frozenset(registry.storage.keys("")))
    assert stage > 10
    assert outcomes == {frozenset(Registry(root).storage.keys(""))}


def ended(shop, plan):
    shop.publish(plan)
    StepContext(str(shop.root), plan.run_id).end("promoted")
    (shop.root / "runs" / plan.run_id / ".heartbeat").unlink()


def test_runs_prune_only_when_asked_and_asking_trains_nothing(tmp_path):
    shop = Shop(tmp_path)
    for days in (10, 11, 12):
        ended(shop, shop.ingest(shop_events(days)))
    assert len(shop.registry.versions()) == 3
    shop.ingest(shop_events(12), retention={"keep_versions": 2})
    assert not shop.changed
    assert [version.id for version in shop.registry.versions()] == ["run1", "run2"]


def test_pruning_a_version_that_was_rolled_back_does_not_let_a_run_make_it_again(tmp_path):
    shop = Shop(tmp_path)
    for days in (10, 11, 12):
        ended(shop, shop.ingest(shop_events(days)))
    shop.registry.promote("run0")
    assert [version.id for version in prune(shop.registry, 1).versions] == ["run1"]
    shop.ingest(shop_events(11))
    assert not shop.changed
    assert shop.registry.live_id() == "run0"
