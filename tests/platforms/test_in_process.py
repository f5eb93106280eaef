import gc
import html
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import pandas as pd
import pytest
from google.protobuf.json_format import MessageToDict

import towerline
from towerline import Retriever, TowerlineError
from towerline.data.example import write_example
from towerline.platforms.dag import load_pipeline
from towerline.steps import TITLES

QUICK = {"training": {"epochs": 1}, "model": {"embedding_dim": 8}, "ranking": {"enabled": False}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_example(tmp_path_factory.mktemp("shop"), users=200, items=100, events=3_000)


def process_state():
    library = logging.getLogger("towerline")
    return gc.get_threshold(), signal.getsignal(signal.SIGTERM), library.handlers[:], library.level


def test_a_frame_gives_an_evaluated_model_that_knows_every_event(
    shop, tmp_path, capfd, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    frame, items = pd.read_csv(shop.events), pd.read_parquet(shop.items)
    before, kept = process_state(), frame.copy()
    with ThreadPoolExecutor(1) as pool:  # as in a web app, where no signal handler can be set
        model = pool.submit(towerline.train, frame, items=items, settings=QUICK).result()
    assert process_state() == before
    assert frame.equals(kept)
    assert list(tmp_path.iterdir()) == []
    printed = capfd.readouterr()
    assert printed.out == ""
    assert all(f"✓ {title}" in printed.err for title in list(TITLES.values())[:-1])

    assert (model.schema.timestamp, model.schema.item["title"]) == ("timestamp", "text")
    assert model.histories.times.max() == pd.Timestamp(frame["timestamp"].max()).timestamp()
    assert model.evaluation.metrics["ndcg@10"] > model.evaluation.baselines["popular"]["ndcg@10"]
    assert f"{model.evaluation.metrics['ndcg@10']:.4f}" in model.report
    assert html.escape(model.report) in model._repr_html_()
    users = frame["user_id"][:2].drop_duplicates().tolist()
    lists = model.to_frame(users, k=3)
    assert lists["item_id"].tolist()[:3] == model.recommend(users[0], 3).items

    copy, folder = model.with_lists({}), model.model.folder
    del model
    gc.collect()
    copy.save("model")
    assert Retriever.load("model").to_frame(users, k=3).equals(lists)
    del copy
    gc.collect()
    assert not folder.exists()


def test_a_notebook_shows_the_steps_the_report_and_the_lists(shop):
    cells = (
        "import pandas as pd, towerline",
        f"model = towerline.train(pd.read_csv({str(shop.events)!r}), settings={QUICK})",
        "model",
        "model.to_frame(k=3)",
    )
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    _, steps, report, lists = (
        "".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)
        for cell in nbclient.execute(notebook).cells
    )
    assert all(title in steps for title in list(TITLES.values())[:-1])
    assert report.startswith("<iframe") and "NDCG@10" in report
    assert "<th>item_id</th>" in lists


def test_mistakes_raise_an_error_and_do_not_end_the_process(shop, capfd):
    frame = pd.read_csv(shop.events)
    schema = {"user": {"buyer": "id"}, "item": {"item_id": "id"}}
    with pytest.raises(TowerlineError, match="buyer"):
        towerline.train(frame, schema, progress=False)
    with pytest.raises(TowerlineError, match="unknown key 'epoch'"):
        towerline.train(frame, settings={"training": {"epoch": 1}})
    with pytest.raises(TowerlineError, match="pass a schema"):
        towerline.train(pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}))
    with pytest.raises(TowerlineError, match="events"):
        towerline.train([("ann", "tea")])
    assert capfd.readouterr() == ("", "")


def test_the_steps_are_listed_in_an_order_that_the_dag_allows():
    spec = MessageToDict(load_pipeline().pipeline_spec)
    dags = [each["dag"] for each in (spec["root"], *spec["components"].values()) if "dag" in each]
    order = [name.replace("_", "-") for name in TITLES]
    tasks = {name: task for dag in dags for name, task in dag["tasks"].items()}
    assert {name for name in tasks if not name.startswith(("condition", "for-loop"))} == set(order)
    for name in order:
        needed = tasks[name].get("dependentTasks", ())
        assert all(order.index(earlier) < order.index(name) for earlier in needed)
