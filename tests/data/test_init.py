import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.data.logs import daily, frame
from towerline.cli import app
from towerline.data import ingest
from towerline.data.example import write_example
from towerline.data.inference import Roles, infer_schema
from towerline.errors import TowerlineError
from towerline.schema import Schema


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_example(tmp_path_factory.mktemp("shop"), users=150, items=120, events=4000)


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False).output


def test_init_finds_the_schema_of_the_shop_and_says_what_to_run(shop, tmp_path):
    file = tmp_path / "schema.yaml"
    said = init("--events", shop.events, "--users", shop.users, "--items", shop.items, "-o", file)
    assert Schema.load(file) == Schema.load(shop.schema).model_copy(update={"description": None})
    assert f"towerline run --schema {file} --events {shop.events} --users" in said
    with pytest.raises(TowerlineError, match="--force"):
        init("--events", shop.events, "-o", file)


def test_the_columns_of_a_flat_export_are_shared_out(shop):
    events = pd.read_csv(shop.events).merge(pd.read_csv(shop.users))
    events = events.merge(pd.read_parquet(shop.items, columns=["item_id", "title", "price"]))
    events = events.rename(columns={"user_id": "CustomerID", "item_id": "StockCode"}).assign(
        InvoiceNo=events.timestamp.factorize()[0],
        Quantity=events.index % 5,
        rating=events.price // 10,
        order_status=["sent", "lost"] * (len(events) // 2),
        mystery=events.index * 0.37,
        Email=events.user_id + "@example.com",
        signup_date=events.groupby("user_id").timestamp.transform("min"),
        day=events.timestamp.str[:10],
    )
    schema = infer_schema(events).schema
    assert schema.user == {"CustomerID": "id", "age": "number", "country": "category"}
    assert schema.item == {"StockCode": "id", "title": "text", "price": "number"}
    assert (schema.context, schema.timestamp) == ({"device": "category"}, "timestamp")
    assert ingest(schema, events).count() > 3500


def test_where_it_cannot_tell_it_names_the_candidates_and_a_flag_settles_it():
    events = daily(3).rename(columns={"user_id": "who"})
    with pytest.raises(TowerlineError, match=r"the user; the candidates are 'who'.*--user"):
        infer_schema(events)
    assert infer_schema(events, roles=Roles(user="WHO")).schema.user_id == "who"
    events = daily(3).assign(product_id="p", seen_at=daily(3)["at"] + 5)
    with pytest.raises(TowerlineError, match=r"'item_id', 'product_id'. Name it with --item"):
        infer_schema(events)
    with pytest.raises(TowerlineError, match=r"'at', 'seen_at'. Name it with --timestamp"):
        infer_schema(events, roles=Roles(item="item_id"))
    assert (
        infer_schema(events, roles=Roles(item="item_id", timestamp="none")).schema.clock == "none"
    )


def test_sessions_stand_in_where_most_rows_are_anonymous():
    events = frame(
        [("NA", "a", 1, 0), ("NA", "b", 1, 1), ("7", "a", 2, 0)], "session_id", "position"
    )
    schema = infer_schema(events).schema
    assert (schema.user_id, schema.order) == ("session_id", "position")


def test_a_rare_event_type_past_the_sample_gets_a_weight():
    events = pd.DataFrame({"user": "u", "item": "i", "action": ["view"] * 200_000 + ["refund"]})
    assert infer_schema(events).schema.event_weights == {"refund": 0, "view": 1}


def test_daily_files_may_spell_their_header_differently(tmp_path):
    (tmp_path / "1.csv").write_text("user_id,item_id\n1,a\n")
    (tmp_path / "2.csv").write_text("Item ID;User ID\nb;2\n")
    assert ingest(infer_schema(tmp_path).schema, tmp_path).count() == 2


def test_a_table_may_call_its_id_something_else():
    items = pd.DataFrame({"id": ["i0", "i1", "i2"], "colour": ["red", "red", "blue"]})
    schema = infer_schema(daily(3), items=items).schema
    assert ingest(schema, daily(3), items=items).items().colour.tolist() == ["red", "red", "blue"]


def test_a_layout_is_asked_for_then_kept_in_the_schema(tmp_path):
    events, films, file = tmp_path / "events.csv", tmp_path / "films.dat", tmp_path / "schema.json"
    events.write_text("userId,movieId\n1,1\n1,2\n")
    films.write_text("1::Amélie, la suite::Comedy|Drama\n2::Two Days::Drama|War\n", "latin-1")
    flags = ["--events", events, "--items", films, "-o", file]
    with pytest.raises(TowerlineError, match=r"not UTF-8\. Set --layout items\.encoding"):
        init(*flags)
    flags += ["--layout", "items.encoding=latin-1"]
    with pytest.raises(TowerlineError, match=r"no header.*items\.columns"):
        init(*flags)
    init(*flags, "--layout", "items.separator=::", "--layout", "items.columns=movieId,title,genres")
    film = ingest(Schema.load(file), events, items=films).items().iloc[0]
    assert (film.title, list(film.genres)) == ("Amélie, la suite", ["Comedy", "Drama"])
