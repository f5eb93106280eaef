"""Forgetting a user of a root that the real DAG made."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.erasure.traces import contents, copy_root, traces
from tests.retrieval.test_second_stage import built, event_table
from tests.steps.running import last_record, run_step, shop_events
from towerline.cli import app
from towerline.erasure.forgotten import ForgottenUsers
from towerline.errors import TowerlineError
from towerline.registry import Lineage, Registry, new_id
from towerline.retrieval import Query, Retriever
from towerline.steps.context import step
from towerline.steps.plan import RunPlan, version_record

ANN, NICKNAME = "u30-ann-4417", "annie-the-great"
OTHERS = ["nobody", *(f"u{number}" for number in range(160) if number not in (30, 38))]
SCHEMA = {
    "user": {"user_id": "id", "nickname": "category", "age": "number"},
    "item": {"item_id": "id"},
    "timestamp": "at",
    "dislike": ["rating<2"],
}
SETTINGS = {
    "seen": "allow",
    "features": {"min_count": 1},
    "model": {"embedding_dim": 8, "hidden_dims": [8], "history_length": 8, "use_user_ids": True},
    "training": {"epochs": 3, "batch_size": 512},
    "evaluation": {"examples": 50},
    "lists": {"home": {"seen": "exclude"}},
    "bulk": {"enabled": True, "k": 5},
}


def write_inputs(folder, days):
    events = shop_events(days).assign(rating=5)
    events.loc[::41, "rating"] = 1
    events = events.replace({"user_id": {"u30": ANN, "u38": ANN}})  # Enough for an id embedding.
    events.loc[len(events)] = ANN, None, events["at"].iloc[-1], 5
    users = pd.DataFrame({"user_id": sorted(set(events.user_id)), "nickname": "none"})
    users.loc[users.user_id == ANN, "nickname"] = NICKNAME
    users.assign(age=20 + users.index % 9).to_csv(folder / "users.csv", index=False)
    text = events.to_csv(index=False) + f"{ANN},i3,1700000000,5,one cell too many\n"
    (folder / "events.csv").write_text(text)
    return {name: str(folder / f"{name}.csv") for name in ("events", "users")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_inputs(folder, 30)
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "settings.json").write_text(json.dumps(SETTINGS))
    flags = "--schema schema.json --events events.csv --users users.csv --config settings.json"
    command = [sys.executable, "-m", "towerline", "run", *flags.split(), "--root", "root"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    registry = Registry(folder / "root")
    return SimpleNamespace(root=folder / "root", registry=registry, id=registry.live_id())


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made.root, tmp_path / "copy")


def forget(root, *users):
    flags = [word for user in users or [ANN] for word in ("--user", user)]
    return CliRunner().invoke(app, ["forget", "--root", str(root), *flags], catch_exceptions=False)


def models(root):
    registry = Registry(root)
    return [Retriever.load(registry.fetch(registry.live_id(), p)) for p in ("evaluated", "serving")]


def lists_of(model, users=OTHERS):
    fresh = [Query(user=user, history=model.item_ids[:2].tolist()) for user in users]
    return model.recommend([*users, *fresh], 20)


def ingest(folder, root, days, run_id, **settings):
    folder.mkdir(exist_ok=True)
    texts = {"schema": json.dumps(SCHEMA), "settings": json.dumps(SETTINGS | settings)}
    inputs = write_inputs(folder, days)
    return run_step("ingest", folder, root=str(root), run_id=run_id, **texts, **inputs)


def publish_first_runs_models(made, folder):
    """End the run that was ingested in `folder`. The first run's results stand in for its own."""
    plan, first = RunPlan.load(folder / "plan"), made.registry.fetch(made.id)
    record = json.loads((first / "record.json").read_text())
    running = {"id": plan.run_id, "outcome": "running", "live_version": plan.live}
    Registry(plan.root).write_run(plan.run_id, "record.json", json.dumps(record | running).encode())
    run_step("publish", folder, evaluated=first / "evaluated", serving=first / "serving")
    run_step("score_in_bulk", folder, serving=first / "serving", shard=0)


@pytest.mark.parametrize("root", ["local", "gcs", "seaweedfs"], indirect=True)
def test_no_file_under_the_root_has_a_trace_of_the_user(made, root):
    copy_root(made.root, root)
    before = {key.replace(made.id, "ID") for key in traces(root, ANN, NICKNAME)}
    assert before >= {
        "lists/ID/part-00000-of-00001.parquet",
        "runs/ID/logs/ingest.log",
        "runs/ID/record.json",
        "runs/ID/report.html",
        "versions/ID/evaluated/users/ids.parquet",
        "versions/ID/serving/recommender/features/features.json",
        "versions/ID/report.html",
    }

    assert "Versions rewritten: 1" in forget(root).stdout

    assert traces(root, ANN, NICKNAME) == set()
    for old, new in zip(models(made.root), models(root), strict=True):
        assert lists_of(new) == lists_of(old)
        assert lists_of(new, [ANN]) == lists_of(old, ["nobody"]) != lists_of(old, [ANN])
    key = f"lists/{made.id}/part-00000-of-00001.parquet"
    old, new = (pd.read_parquet(io.BytesIO(contents(each)[key])) for each in (made.root, root))
    pd.testing.assert_frame_equal(new, old[old.user_id != ANN].reset_index(drop=True))
    assert ForgottenUsers.load(Registry(root).storage).erased


def test_every_array_with_a_row_for_each_user_loses_theirs(made, copy):
    """This also fails if a model folder gains such an array, until erasure knows of it."""

    def arrays(root):
        folder, found = Registry(root).fetch(made.id), {}
        for file in folder.rglob("*.np[yz]"):
            stored = np.load(file)
            for name, array in (stored if file.suffix == ".npz" else {"": stored}).items():
                found[f"{file.relative_to(folder)}:{name}"] = array
        return found

    forget(copy)
    old, new, (_, serving) = arrays(made.root), arrays(copy), models(made.root)
    count, code = len(serving.user_ids), serving.user_ids.get_loc(ANN)
    by_user = [name for name, array in old.items() if array.shape[:1] in [(count,), (count + 1,)]]
    id_rows = "serving/recommender/towers/user_id_rows.npy:"
    assert {id_rows, "serving/dislikes/offsets.npy:"} < {*by_user}
    id_row = old[id_rows][code + 1]
    assert 0 < id_row < old[id_rows].max()
    assert [name for name in by_user if len(new[name]) != len(old[name]) - 1] == []
    events = "serving/histories/times.npy:"
    assert len(old[events]) - len(new[events]) == serving.histories.lengths[code] > 0
    for name, row in [
        ("serving/users/vectors.npy:", code),
        ("serving/recommender/towers/user_id.npy:", id_row),
        ("serving/recommender/weights.npz:query.ids.rows", id_row),
    ]:
        np.testing.assert_array_equal(new[name], np.delete(old[name], row, axis=0))


def test_an_example_goes_only_if_it_may_be_theirs(made, copy):
    examples = version_record(made.registry, made.id).evaluation.user_examples
    evaluated = models(made.root)[0]
    shown = {item.id for item in examples[0].history}
    (user,) = (
        user
        for code, user in enumerate(evaluated.user_ids)
        if shown <= set(evaluated.item_ids[(own := evaluated.histories.take([code]).items)])
        and len(own) == examples[0].events
        and evaluated.item_ids[own[-1]] == examples[0].history[0].id
    )
    refused = shutil.copytree(copy / "runs" / made.id, copy / "runs/refused")
    record = json.loads((refused / "record.json").read_text())
    (refused / "record.json").write_text(json.dumps(record | {"id": "refused"}))

    forget(copy, user)

    registry = Registry(copy)
    kept = version_record(registry, made.id).evaluation.user_examples
    assert examples[0] not in kept
    assert len(kept) > len(examples) - 10
    for page in (registry.fetch(made.id, "report.html"), copy / f"runs/{made.id}/report.html"):
        assert page.read_text().count("A user with") == len(kept)
        assert "The list “home” for" not in page.read_text()
    assert "The list “home” for" in made.registry.fetch(made.id, "report.html").read_text()
    # Without a version, nothing shows whose the examples are.
    assert "A user with" not in (refused / "report.html").read_text()


def test_an_interruption_at_any_write_leaves_a_whole_version_and_a_repeat_finishes(
    made, tmp_path, monkeypatch
):
    class Interrupted(BaseException):
        pass

    def failing(change):
        def counted(*arguments, **options):
            nonlocal left
            if str(arguments[0]).startswith(str(tmp_path)) and (left := left - 1) < 0:
                raise Interrupted
            return change(*arguments, **options)

        return counted

    expected, states = lists_of(models(made.root)[1], OTHERS[::20]), set()
    files = len(made.registry.live().files)
    # The version's files are copied one like the next, so most of those are passed over.
    for stage in [0, 1, files // 2, *range(files + 1, files + 100)]:
        root, left = shutil.copytree(made.root, tmp_path / str(stage)), stage
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing(Path.replace))
            patch.setattr(shutil, "rmtree", failing(shutil.rmtree))
            try:
                forget(root)
                break
            except Interrupted:
                pass
        Registry(root).promote(made.id)
        model = Retriever.load(root)
        assert lists_of(model, OTHERS[::20]) == expected
        states.add(ANN in model.user_ids)
        forget(root)
        assert traces(root, ANN) == set()
        assert len(list((root / "versions" / made.id).iterdir())) == 2
    assert states == {True, False}
    assert left >= 0


def test_a_repeat_changes_nothing_and_a_second_user_goes_too(copy):
    forget(copy)
    once = contents(copy)
    assert "No version held 1 of the ids" in forget(copy).stderr
    assert contents(copy) == once
    forget(copy, " u159 ")
    assert traces(copy, ANN, "u159") == set()


def test_a_version_whose_every_user_is_forgotten_still_answers(copy):
    assert forget(copy, *Retriever.load(copy).user_ids).exit_code == 0
    for model in models(copy):
        model.warm_up()
        assert model.user_ids.empty and model.to_frame().empty
        item = model.item_ids[0]
        known, visitor = model.recommend(["u1", Query(history=[item])], 5)
        assert (known.personal, visitor.personal) == (False, True)
        lists = known, visitor, model.similar(item, 5), model.together([item], 5)
        assert [len(each.items) for each in lists] == [5] * 4


def test_the_next_run_drops_their_rows_starts_warm_and_passes_the_gate(made, copy, tmp_path):
    crowd = [ANN, *(f"u{number}" for number in range(100, 160))]
    forget(copy, *crowd)
    ingest(folder := tmp_path / "next", copy, 32, "next")
    for name in ("fit_features", "train", "build_index", "evaluate", "gate"):
        run_step(name, folder)

    record = last_record(copy)
    assert record.verdict.promote
    assert "earlier events kept" in [check.name for check in record.verdict.checks]
    assert record.training["warm_start"]
    assert record.profile["users"] == 159 - len(crowd)
    assert record.profile["dropped"]["forgotten user"] > 0
    assert traces(copy, ANN, NICKNAME) == set()
    assert traces(folder, ANN, NICKNAME) == {"events.csv", "users.csv"}


def test_a_run_under_way_does_not_bring_them_back(made, copy, tmp_path):
    ingest(folder := tmp_path / "slow", copy, 31, "slow")
    registry = Registry(copy)
    opened = RunPlan.load(folder / "plan").live_model(registry)

    assert "Run slow may be under way" in forget(copy).stderr
    assert ANN not in Retriever.load(copy).user_ids
    assert lists_of(opened) == lists_of(models(made.root)[0])  # Its towers are read only now.

    publish_first_runs_models(made, folder)

    assert registry.live_id() == "slow"
    assert list(registry.storage.keys("lists/slow/"))
    assert traces(copy, ANN, NICKNAME) == set()
    assert registry.rollback() == made.id


def test_a_run_that_is_refused_after_forget_leaves_no_trace(made, copy, tmp_path):
    ingest(tmp_path / "slow", copy, 31, "slow")
    with step("evaluate", str(copy), "slow") as run:
        forget(copy)
        run.update(evaluation=version_record(made.registry, made.id).evaluation)
        run.end("refused")
        run.write_report()
    assert traces(copy, ANN) == set()
    assert "A user with" not in (copy / "runs/slow/report.html").read_text()


def test_with_one_version_to_keep_a_run_replaces_the_version_and_its_lists(made, copy, tmp_path):
    ingest(folder := tmp_path / "next", copy, 31, "next", retention={"keep_versions": 1})
    storage = Registry(copy).storage
    assert storage.folders("versions") == storage.folders("lists") == [made.id]
    publish_first_runs_models(made, folder)
    assert storage.folders("versions") == storage.folders("lists") == ["next"]


def test_the_next_run_finishes_what_forget_had_to_leave(made, copy, tmp_path):
    artifacts = copy / "artifacts/123/towerline-1/ingest_-45"
    ingest(artifacts.mkdir(parents=True) or artifacts, copy, 31, "cancelled")
    storage, staged = Registry(copy).storage, "checkpoints/jobs/train-1/data/users.csv"
    for key in ("checkpoints/key-train.npz", staged):
        storage.write(key, ANN.encode())
    forget(copy)
    assert (artifacts / "data").exists()
    assert list(storage.keys("checkpoints/")) == [staged]

    (copy / "runs/cancelled/.heartbeat").write_text("2020-01-01T00:00:00+00:00")
    ingest(tmp_path / "next", copy, 31, "next")
    assert traces(copy, ANN) == set()
    assert ForgottenUsers.load(Registry(copy).storage).erased


def test_a_copy_that_was_begun_before_forget_is_not_stored(made, copy, tmp_path):
    registry = Registry(copy)
    serving = shutil.copytree(registry.fetch(made.id, "serving"), tmp_path / "serving")
    forget(copy)
    with pytest.raises(TowerlineError, match="try again"):
        registry.derive(made.id, serving, "added items")
    assert traces(copy, ANN) == set()


def test_an_unfinished_upload_goes_once_its_run_has_ended(made, copy):
    (copy / f"versions/{made.id}/manifest.json").rename(copy / "manifest.json")
    shutil.copytree(copy / "versions" / made.id, recent := copy / "versions" / new_id())
    assert f"{recent.name} may be under way" in forget(copy).stderr
    assert [folder.name for folder in (copy / "versions").iterdir()] == [recent.name]


def test_a_damaged_version_is_named_and_the_rest_is_erased(made, copy):
    (copy / f"versions/{made.id}/serving/users/vectors.npy").write_bytes(b"cut")
    with pytest.raises(TowerlineError, match=f"(?s)could not erase.*versions/{made.id}"):
        forget(copy)
    assert {key.split("/")[0] for key in traces(copy, ANN)} == {"versions"}
    assert not ForgottenUsers.load(Registry(copy).storage).erased


def test_a_stored_head_goes_and_the_others_are_kept(tmp_path):
    chain = built(event_table(), "exclude")
    chain.retriever.save(tmp_path / "model")
    lineage = Lineage(run="a", started="2030-01-01T00:00Z", code_version="", data_fingerprint="")
    (registry := Registry(tmp_path / "root")).publish("a", {"serving": tmp_path / "model"}, lineage)
    users = chain.retriever.user_ids

    forget(tmp_path / "root", *users[[0, 450]])

    folder = registry.fetch("a", "serving")
    old, new = (np.load(each / "heads/keys.npy") for each in (tmp_path / "model", folder))
    np.testing.assert_array_equal(new, np.delete(old, [0, 450], axis=0))
    asked = ["nobody", *users[1:450], *users[451:]]
    assert Retriever.load(folder).recommend(asked) == chain.retriever.recommend(asked)


def test_a_root_of_the_released_format_forgets_too(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/381576a.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    root = tmp_path / "root"
    old = Retriever.load(shutil.copytree(root, tmp_path / "before"))
    user, *others = old.user_ids[3:9]
    assert len(traces(root, user)) >= 8

    forget(root, user)

    assert traces(root, user) == set()
    assert Retriever.load(root).recommend(others) == old.recommend(others)
    Registry(root).rollback()
    assert user not in Retriever.load(root).user_ids
