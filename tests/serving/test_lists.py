"""The four questions, named lists and item updates, through the command line and HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest

from tests.retrieval.commands import towerline
from tests.retrieval.shop import IDS
from tests.serving.asking import metric, wait_until
from tests.serving.test_server import serving
from towerline import Retriever, TowerlineError
from towerline.registry import Lineage, Registry
from towerline.registry.item_updates import ItemUpdates
from towerline.retrieval import Query

LISTS = {"home": {"where": ["price<90"], "max_per": {"tags": 4}}}
RULES = {
    "list": "home",
    "max_per": {"department": 5},
    "boost": [{"where": ["price>40"], "by": 3}],
    "reserve": [{"where": ["tags=new"], "places": 1}],
    "pin": ["i31"],
    "offset": 1,
    "fields": ["price", "tags"],
    "explain": True,
}
FLAGS = "--list home --max-per department=5 --boost price>40:3 --reserve tags=new:1 --pin i31"
FLAGS += " --offset 1 --fields price,tags --explain"
EVENT = {"item": "i22", "type": "buy", "time": "2024-03-01T09:30"}
GIVEN = ["i20", "gone", "i95", "i24", "i33"]


@pytest.fixture
def root(shop, tmp_path):
    return shop.publish(tmp_path / "root", "v1")


def update(root, **columns):
    pd.DataFrame(columns).to_csv(file := root.parent / "stock.csv", index=False, sep=";")
    return towerline(root, "models", "update-items", "--items", file).stdout


def price(model, item):
    return Retriever.load(model).rerank("nobody", [item], fields="price").fields[0]["price"]


def test_python_the_command_line_and_http_give_the_same_answers(root, retriever, tmp_path):
    (config := tmp_path / "lists.json").write_text(json.dumps({"lists": LISTS}))
    model, query = retriever.with_lists(LISTS), {"user": "u20", "history": [EVENT]}
    who, items = ["--user", "u20", "--event", json.dumps(EVENT)], ["--items", ",".join(GIVEN)]
    questions = {
        "recommend": (model.recommend(Query(**query), **RULES), query, who),
        "similar": (model.similar("i20", **RULES), {"item": "i20"}, ["--item", "i20"]),
        "together": (model.together(GIVEN, **RULES), {"items": GIVEN}, items),
        "rerank": (
            model.rerank(Query(**query), GIVEN, **RULES),
            query | {"items": GIVEN},
            who + items,
        ),
    }
    with serving(root, lists=LISTS) as client:
        for name, (wanted, body, words) in questions.items():
            assert len(wanted.items) > 3
            words = [name, *words, *FLAGS.split(), "--config", config]
            assert json.loads(towerline(root, *words, "--json").stdout) == wanted.as_dict()
            assert wanted.items[-1] in towerline(root, *words).stdout
            assert client.post(f"/{name}", json=body | RULES).json() == wanted.as_dict()
        batch = {"instances": [body for _, body, _ in questions.values()], "parameters": RULES}
        found = client.post("/predict", json=batch).json()["predictions"]
        assert found == [wanted.as_dict() for wanted, *_ in questions.values()]
        for route, body in [
            ("/recommend", {"list": "hom"}),
            ("/recommend", {"offset": 10**6}),
            ("/rerank", {"items": ["i20"] * 10_001}),
            ("/rerank", {"items": ["i20"], "k": 1}),
        ]:
            response = client.post(route, json=body)
            assert response.status_code == 422
            assert list(body)[-1] in response.json()["error"]


def test_a_server_with_a_mistaken_list_does_not_start(root):
    with (
        pytest.raises(TowerlineError, match=r"lists\.home\.where: no item column 'stock'"),
        serving(root, lists={"home": {"where": "stock=1"}}),
    ):
        pass


@pytest.mark.parametrize(
    "content",
    ["u20\nu21\nu20\nnewcomer\n", "Campaign 7\nEmail,USER\na@b,u20\nc@d,u21\n,newcomer\n"],
)
def test_a_campaign_has_a_list_for_each_user_of_a_file(root, retriever, tmp_path, content):
    (users := tmp_path / "users.csv").write_text(content)
    towerline(root, "recommend", "--users", users, "-k", 3, "-o", file := tmp_path / "out.parquet")
    found = pd.read_parquet(file).groupby("user_id")["item_id"].agg(list).to_dict()
    assert found == {
        user: retriever.recommend(user, 3).items for user in ("u20", "u21", "newcomer")
    }
    towerline(
        root, "rerank", "--users", users, "--items", "gone,i20", "--seen", "allow", "-o", file
    )
    assert pd.read_parquet(file)["status"].tolist() == ["listed", "unknown"] * 3
    towerline(root, "together", "--all-items", "-k", 2, "-o", file)
    assert pd.read_parquet(file)["query_item_id"].value_counts().to_dict() == dict.fromkeys(IDS, 2)


def test_an_update_copies_no_model_and_changes_only_what_it_names(root, retriever):
    before = set(root.rglob("*"))
    printed = update(root, ITEM=["007", "i20", "gone"], Price=["1,5", "", "3"], note="x")
    assert printed.startswith("Updated price of 2 items. The model lacks 1 more")
    assert {path.name for path in set(root.rglob("*")) - before} == {
        "items",
        "updates.parquet",
        "stamp",
    }
    update(root, item=["i21"], tags=["sold out|sale"])
    assert [price(root, item) for item in ("007", "7", "i20")] == [1.5, 3, None]
    assert price(root / "versions/v1", "007") == 1.5
    model = Retriever.load(root)
    assert model.recommend("nobody", where="tags=sold out").items == ["i21"]
    assert model.recommend("u20") == retriever.recommend("u20")
    with pytest.raises(TowerlineError, match=r"stock\.csv: has none of the schema's item columns"):
        update(root, item=["i20"], cost=[1])
    with pytest.raises(TowerlineError, match="has no item of this model"):
        update(root, item=["sku-20"], price=[1])


def test_an_update_outlives_a_rollback_and_an_earlier_run_but_not_a_later_one(shop, root):
    def publish(version, started):
        lineage = Lineage(run=version, started=started, code_version="0", data_fingerprint="")
        assert Registry(root).publish(version, {"serving": shop.folder}, lineage)

    began = datetime.now(UTC)
    update(root, item=["i20"], price=[5])
    publish("began before", began)
    assert price(root, "i20") == 5
    assert Registry(root).rollback() == "v1"
    assert price(root, "i20") == 5
    publish("began after", datetime.now(UTC))
    assert price(root, "i20") == 20


def test_the_cell_that_was_read_last_wins_whatever_the_order_of_the_writes(tmp_path):
    updates, start = ItemUpdates(Registry(tmp_path).storage), datetime.now(UTC)

    def record(n):
        ids = pa.array(["all", f"only {n}"], pa.large_string())
        updates.record(pa.table({"_item": ids, "stock": [n, n]}), start + timedelta(seconds=n))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, [3, 8, 1, 6, 2, 7, 5, 4]))
    [newer] = updates.since(start + timedelta(seconds=6))
    assert dict(zip(*newer.to_pydict().values(), strict=True)) == {
        "all": 8,
        "only 7": 7,
        "only 8": 8,
    }


@pytest.mark.parametrize("place", ["", "versions/v1"])
def test_a_running_server_follows_updates_and_outlasts_a_damaged_one(root, place):
    with serving(root / place, lists={"free": {"where": "price<0"}}) as client:

        def free():
            return (
                client.post("/recommend", json={"list": "free"}).raise_for_status().json()["items"]
            )

        assert free() == []
        update(root, item=["i20"], price=[-1])
        wait_until(lambda: free() == ["i20"])
        (root / "items/updates.parquet").write_text("cut short")
        (root / "items/stamp").write_text("again")
        wait_until(lambda: metric(client, "towerline_failed_loads_total"))
        assert free() == ["i20"]
    with pytest.raises(TowerlineError, match=r"updates\.parquet: is damaged"):
        Retriever.load(root)
