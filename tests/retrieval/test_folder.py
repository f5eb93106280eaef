"""Saving and loading a Retriever."""

import gc
import json
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest

from tests.retrieval.shop import (
    SETTINGS,
    VARIED,
)
from towerline import Retriever, TowerlineError
from towerline.data import ITEM, TEST, USER
from towerline.evaluation import evaluate
from towerline.ranking.first_stage import Terms
from towerline.retrieval import Query


def test_a_loaded_model_gives_the_same_lists_at_any_k(shop, retriever):
    loaded = Retriever.load(shop.folder)
    for k in (1, 50, 10**9):
        lists = loaded.recommend(VARIED, k)
        assert lists == retriever.recommend(VARIED, k)
        assert len(lists[1].items) == min(k, 100)
    assert loaded.rank(["u20"], 150).items.shape == (1, 150)


def test_the_evaluated_model_saved_and_loaded_gives_the_reported_recall(shop, tmp_path):
    past = shop.log.before_test()
    evaluated = Retriever.build(shop.recommender, past, terms=shop.retriever.terms)
    reported = evaluate(evaluated, shop.log, SETTINGS).metrics["recall@10"]
    evaluated.save(tmp_path)
    wanted = shop.log.events(slices=[TEST]).astype({USER: str, ITEM: str}).groupby(USER)[ITEM]
    loaded = Retriever.load(tmp_path)
    found = [items.isin(loaded.recommend(user).items).mean() for user, items in wanted]
    assert 0 < reported == pytest.approx(np.mean(found))


def test_a_moved_folder_answers_in_a_new_process_without_slow_imports(shop, retriever, tmp_path):
    shutil.copytree(shop.folder, tmp_path / "moved")
    program = """
import json, sys
from towerline import Retriever
from towerline.retrieval import Query
def slow():
    return sorted({"tensorflow", "sklearn", "kfp", "duckdb"} & set(sys.modules))
model = Retriever.load(sys.argv[1])
asked = ["u20", "nobody", Query(user="u21", history=["i20"])]
lists, first = [*model.recommend(asked, where="price<50"), model.similar("i20")], slow()
lists.append(model.recommend(Query(features={"age": 21}, context={"device": "phone"})))
print(json.dumps([[one.items for one in lists], first, slow()]))
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "moved"], capture_output=True)
    asked = ["u20", "nobody", Query(user="u21", history=["i20"])]
    wanted = [*retriever.recommend(asked, where="price<50"), retriever.similar("i20")]
    wanted.append(retriever.recommend(Query(features={"age": 21}, context={"device": "phone"})))
    assert done.stderr == b""
    assert json.loads(done.stdout) == [[one.items for one in wanted], [], ["sklearn"]]
    assert not [file for file in shop.folder.rglob("*") if file.suffix in (".pkl", ".pickle")]


def test_a_dropped_model_is_freed_at_once(shop):
    gc.disable()
    try:
        model = Retriever.load(shop.folder)
        model.warm_up()
        parts = [weakref.ref(part) for part in (model, model.model.towers, model.histories)]
        del model
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()


def test_a_root_and_a_version_folder_load_too(shop, retriever, tmp_path):
    root = shop.publish(tmp_path / "root", "v1")
    for place in (root, root / "versions/v1"):
        assert Retriever.load(place).recommend("u20") == retriever.recommend("u20")


def test_a_roots_checksums_are_verified(shop, tmp_path):
    root = shop.publish(tmp_path / "root", "v1")
    with (root / "versions/v1/serving/users/vectors.npy").open("r+b") as file:
        file.seek(1_000)
        file.write(b"flip")
    with pytest.raises(TowerlineError, match="wrong checksum"):
        Retriever.load(root)


def test_missing_newer_and_damaged_models_are_refused(shop, tmp_path):
    with pytest.raises(TowerlineError, match="no model there"):
        Retriever.load(tmp_path)
    folder = shutil.copytree(shop.folder, tmp_path / "model")
    (folder / "index/flat.faiss").write_bytes(b"cut")
    with pytest.raises(TowerlineError, match="damaged"):
        Retriever.load(folder).recommend("u20")
    (folder / "retriever.json").write_text('{"format": 99}')
    with pytest.raises(TowerlineError, match=r"format 99.*upgrade"):
        Retriever.load(folder)


def test_saving_replaces_a_model_but_never_mixes_two_or_touches_other_files(shop, tmp_path):
    source = Retriever.load(shop.folder)
    source.save(tmp_path / "model")
    stale = Retriever.load(tmp_path / "model")
    Retriever.build(shop.recommender, shop.log, terms=Terms()).save(tmp_path / "model")
    assert stale.recommend("u20") == source.recommend("u20")
    with pytest.raises(TowerlineError, match="load it again"):
        stale.recommend(Query(history=["i20"]))
    with pytest.raises(TowerlineError, match="save it elsewhere"):
        source.save(shop.folder)
    (tmp_path / "mine/users").mkdir(parents=True)
    with pytest.raises(TowerlineError, match="holds files"):
        source.save(tmp_path / "mine")


def test_a_save_that_failed_half_way_can_be_tried_again(retriever, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TowerlineError, match="No space left"):
        patch.setattr("faiss.write_index", full_disk)
        retriever.save(tmp_path)
    with pytest.raises(TowerlineError, match="no model there"):
        Retriever.load(tmp_path)
    retriever.save(tmp_path)
    assert Retriever.load(tmp_path).recommend("u20") == retriever.recommend("u20")
