import io
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.retrieval.commands import towerline
from tests.retrieval.shop import item_table
from towerline import Retriever, TowerlineError
from towerline.cli import app
from towerline.registry import Registry
from towerline.retrieval import Options, Query, bulk


@pytest.fixture
def root(shop, tmp_path):
    return shop.publish(tmp_path / "root", "v1")


def listed(root, *words):
    return json.loads(towerline(root, *words, "--json").stdout)


def test_each_of_several_users_is_answered_and_root_stands_for_model(root, retriever):
    words = ["recommend", "--root", str(root), "--user", "u20", "--user", "u21", "--json"]
    lines = CliRunner().invoke(app, words).stdout.splitlines()
    wanted = retriever.recommend(["u20", "u21"])
    assert [json.loads(line)["items"] for line in lines] == [one.items for one in wanted]


@pytest.mark.parametrize(
    ("words", "query", "options"),
    [
        (["--user", "007", "-k", 3], "007", {"k": 3}),
        (["--user", "nobody"], "nobody", {}),
        (["--user", "glutton", "--seen", "allow"], "glutton", {"seen": "allow"}),
        (["--user", "u20", "--where", "price<30"], "u20", {"where": "price<30"}),
        (
            [
                "--history",
                'i20, "a,""b""",what',
                "--context",
                "device=phone",
                "--feature",
                "age=22",
            ],
            Query(history=["i20", 'a,"b"'], context={"device": "phone"}, features={"age": 22}),
            {},
        ),
    ],
)
def test_recommend_prints_the_list_that_python_gives(root, retriever, words, query, options):
    wanted = retriever.recommend(query, **options)
    assert listed(root, "recommend", *words) == wanted.as_dict()


def test_similar_prints_the_list_that_python_gives(root, retriever):
    wanted = retriever.similar("007", 4, where="tags=sale")
    words = ["similar", "--item", "007", "-k", 4, "--where", "tags=sale"]
    assert listed(root, *words) == wanted.as_dict()


def test_the_table_names_items_and_owns_up_to_a_fallback(root):
    result = towerline(root, "recommend", "--user", "nobody", "-k", 100)
    assert "garden thing" in result.stdout
    assert "[bold]" in result.stdout
    assert "fallback" in result.stderr


def test_all_users_go_to_a_file_or_to_stdout(root, retriever, tmp_path):
    users = retriever.user_ids
    wanted = bulk.as_rows(
        retriever.answerer, "user_id", users, retriever.recommend(users, 5), Options()
    )
    towerline(root, "recommend", "--all-users", "-k", 5, "--output", tmp_path / "all.parquet")
    assert pq.read_table(tmp_path / "all.parquet").equals(wanted)
    printed = towerline(root, "recommend", "--all-users", "-k", 5).stdout
    scores = pd.read_csv(io.StringIO(printed), dtype={"score": np.float32})["score"]
    assert scores.tolist() == wanted["score"].to_pylist()
    in_context = towerline(root, "recommend", "--all-users", "-k", 5, "--context", "device=phone")
    assert in_context.stdout != printed


def test_id_files_are_read_as_people_save_them(root, tmp_path):
    (allow := tmp_path / "allow.csv").write_bytes(
        '\ufeffitem_id\r\n007\r\n"a,""b"""\r\n i20 \r\n\r\nnaïve 鞋\r\ni21\r\n'.encode()
    )
    (deny := tmp_path / "deny.txt").write_text("i21\ngone")
    items = listed(root, "recommend", "--user", "nobody", "--allow", allow, "--deny", deny)["items"]
    assert set(items) == {"007", 'a,"b"', "i20", "naïve 鞋"}
    deny.write_text("Sold out today\n\nreason;ITEM\nrecalled;i21\nlost;i20\n")
    items = listed(root, "recommend", "--user", "nobody", "--allow", allow, "--deny", deny)["items"]
    assert set(items) == {"007", 'a,"b"', "naïve 鞋"}
    deny.write_text("sku,reason\ni21,sold out\n")
    with pytest.raises(TowerlineError, match=r"deny\.txt: holds no item of this model"):
        towerline(root, "recommend", "--user", "u20", "--deny", deny)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--user ID"),
        (["--all-users", "--user", "u20"], "cannot be given with"),
        (["--user", "u20", "--context", "phone"], "KEY=VALUE"),
    ],
)
def test_mistaken_options_are_refused(root, words, message):
    with pytest.raises(TowerlineError, match=message):
        towerline(root, "recommend", *words)


def test_add_items_makes_a_new_live_version_and_keeps_the_old(root, tmp_path):
    item_table()[20:21].assign(item="new spade").to_parquet(tmp_path / "new.parquet")
    result = towerline(root, "models", "add-items", "--items", tmp_path / "new.parquet")
    live = Registry(root).live()
    assert f"{live.id} is live" in result.stdout
    assert live.lineage.derived_from == "v1"
    assert "new spade" in listed(root, "recommend", "--user", "u20", "-k", 101)["items"]
    assert "new spade" not in Retriever.load(root / "versions/v1").item_ids


def test_exported_vectors_give_the_models_scores(root, retriever, tmp_path):
    import tensorflow as tf

    result = towerline(root, "models", "export", "--output", folder := tmp_path / "export")
    assert "repeat term" in result.stdout
    items = pd.read_parquet(folder / "items.parquet").set_index("item_id")["vector"]
    users = pd.read_parquet(folder / "users.parquet").set_index("user_id")["vector"]
    wanted = retriever.recommend("u20")
    assert np.stack(items[wanted.items]) @ users["u20"] == pytest.approx(wanted.scores, abs=1e-3)

    (numbered,) = (folder / "tf_serving").iterdir()
    assert numbered.name.isdigit() and tf.saved_model.contains_saved_model(numbered)
    tower = tf.saved_model.load(str(folder / "query_tower")).signatures["serving_default"]
    history = retriever.histories.take([retriever.user_ids.get_loc("u20")])
    [vector] = tower(
        user_id=tf.constant(["u20"]),
        history=tf.constant([retriever.item_ids[history.items].tolist()]),
        times=tf.constant(history.times[None]),
    )["vector"].numpy()
    assert np.stack(items[wanted.items]) @ [*vector, 1] == pytest.approx(wanted.scores, abs=0.03)

    lines = (folder / "vector_search/items.json").read_bytes().splitlines()
    points = {point["id"]: point for point in map(json.loads, lines)}
    assert list(points) == items.index.tolist()
    assert points["i18"]["embedding"] == items["i18"].tolist()
    assert points["i18"]["restricts"] == [
        {"namespace": "department", "allow": ["garden"]},
        {"namespace": "tags", "allow": ["sale", "new"]},
    ]
    assert points["i18"]["numeric_restricts"] == [{"namespace": "price", "value_double": 18}]
    assert points["i29"]["numeric_restricts"] == []
    with pytest.raises(TowerlineError, match="is not empty"):
        towerline(root, "models", "export", "--output", folder)
