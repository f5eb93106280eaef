import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.data.inference.exports import (
    dates,
    draw,
    item,
    line,
    log,
    order,
    ordered,
    seconds,
    text,
    user,
    uuids,
)
from tests.data.logs import daily, frame, pairs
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


def test_links_and_stock_become_attributes_which_the_log_keeps(shop, tmp_path):
    items = pd.read_parquet(shop.items)[["item_id", "department"]].assign(in_stock=1)
    items["page"], items["Availability"] = "/p/" + items["item_id"], "in stock"
    items.to_csv(file := tmp_path / "items.csv", index=False)
    assert "attributes" in init("--events", shop.events, "--items", file, "-o", tmp_path / "s.json")
    schema = Schema.load(tmp_path / "s.json")
    assert schema.attributes == {"in_stock": "number", "page": "text", "Availability": "category"}
    assert list(schema.item_features) == ["department"]
    log = ingest(schema, shop.events, items=items)
    assert log.items()["page"].tolist() == ("/p/" + log.item_ids).tolist()
    sold_out = ingest(schema, shop.events, items=items.assign(in_stock=0))
    assert sold_out.profile.fingerprint != log.profile.fingerprint


def test_init_finds_the_schema_of_the_shop_and_says_what_to_run(shop, tmp_path):
    file = tmp_path / "schema.yaml"
    said = init("--events", shop.events, "--users", shop.users, "--items", shop.items, "-o", file)
    changes = {"description": None}
    assert Schema.load(file) == Schema.load(shop.schema).model_copy(update=changes)
    assert "dislike event_type=return" in said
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
    times = {"sent_at": ordered, "seen_at": seconds[::-1].to_numpy() // 20_000 * 20_000}
    events = log(product_id=draw(range(50)), **times).drop(columns="timestamp")
    with pytest.raises(TowerlineError, match=r"'product_id'.*'seen_at'.* --item and --timestamp"):
        infer_schema(events)
    with pytest.raises(TowerlineError, match=r"'sent_at', 'seen_at'. Name it with --timestamp"):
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


@pytest.mark.parametrize(
    ("who", "what"),
    [
        ("user_id:token", "item_id:token"),
        ("userID", "artistID"),
        ("household_id", "Lineitem sku"),
        ("crm_customer_id", "wine_id"),
        ("Kundennummer", "Artikelnr"),
    ],
)
def test_ids_are_found_under_other_names(who, what):
    schema = infer_schema(pd.DataFrame({what: item, who: user})).schema
    assert (schema.user_id, schema.item_id) == (who, what)


def test_values_tell_the_roles_where_names_do_not():
    events = pd.DataFrame({"kto": user, "co": item, "kiedy": seconds * 1000})
    with pytest.raises(TowerlineError, match="Name them with --user and --item"):
        infer_schema(events)
    users, items = pd.DataFrame({"kto": user.unique()}), pd.DataFrame({"co": item.unique()})
    schema = infer_schema(events, users, items).schema
    assert (schema.user_id, schema.item_id, schema.timestamp) == ("kto", "co", "kiedy")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"step": order * 3 + line}, "step"),
        ({"uhr": dates("%H:%M:%S")}, "uhr"),
        ({"line_number": line}, None),
        ({"duration": dates("%H:%M:%S")}, None),
    ],
)
def test_a_step_or_a_time_of_day_orders_the_events_of_a_day(columns, expected):
    schema = infer_schema(log(**columns).assign(timestamp=dates("%Y-%m-%d"))).schema
    assert (schema.timestamp, schema.order) == ("timestamp", expected)


def test_context_is_only_what_a_request_could_know():
    events = log(
        device=draw(["phone", "desk"]),
        shade=text("{}-{}", item, draw(["a", "b", "c"])),
        token=uuids(order),
        ref=text("r{}", order),
        batch=text("b{}", order // 40),
    )
    schema = infer_schema(events).schema
    assert [*schema.context, *schema.user_features] == ["device"]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("size", ["1", "2", "3", "4", "5+"], "category"),
        ("rooms", [*"123456789", "10+"], "category"),
        ("size", ["2", "3", "2XL", "3XL", "4"], "category"),
        ("cost", ["12.5", "3", "n/a", "-"], "number"),
        ("price", ["12.5", "3", "8", "on request"], "number"),
        ("weight", ["2 kg", "3 kg", "12 kg"], "number"),
    ],
)
def test_words_among_numbers_are_either_grades_or_gaps(name, values, expected):
    items = pd.DataFrame({"item_id": range(1, 41), name: (values * 40)[:40]})
    assert infer_schema(log(), items=items).schema.item[name] == expected


def test_orders_and_their_lines_are_to_be_joined(tmp_path):
    orders = pd.DataFrame({"order_id": order, "user_id": user}).drop_duplicates()
    lines = pd.DataFrame({"order_id": order, "sku": item})
    orders.to_csv(tmp_path / "orders.csv", index=False)
    lines.to_csv(tmp_path / "lines.csv", index=False)
    for inputs in ([tmp_path], [lines, orders], [orders, None, lines]):
        with pytest.raises(TowerlineError, match=r"(?i)join the.* on 'order_id'"):
            infer_schema(*inputs)
    schema = infer_schema(lines.merge(orders, on="order_id")).schema
    assert (schema.user_id, schema.item_id) == ("user_id", "sku")


def test_a_table_among_the_events_is_named(tmp_path):
    log().to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "goods.csv").write_text("item_id,colour\n1,red\n")
    with pytest.raises(TowerlineError, match=r"goods.csv has \['item_id', 'colour'\].*--items"):
        infer_schema(tmp_path)


def test_a_column_that_older_files_lack_is_left_out(tmp_path):
    events = log(device=draw(["phone", "desk"]))
    events[:300].drop(columns="device").to_csv(tmp_path / "1.csv", index=False)
    events[300:].to_csv(tmp_path / "2.csv", index=False)
    proposal = infer_schema(tmp_path)
    assert proposal.choices[-1].reason == "1.csv lacks it"
    assert ingest(proposal.schema, tmp_path).count() == len(events)


def test_a_list_of_records_is_read_as_the_flat_rows_are(tmp_path):
    flat = log(quantity=draw([1, 2, -1], [0.6, 0.3, 0.1]), price=item * 1.5)
    flat = flat.assign(timestamp=ordered).rename(columns={"item_id": "sku"})
    fields = ["sku", "quantity", "price"]
    orders = flat.groupby(["user_id", "timestamp"])[fields].apply(lambda o: o.to_dict("records"))
    file = tmp_path / "orders.jsonl"
    orders.reset_index(name="lines").to_json(file, orient="records", lines=True)
    schema = infer_schema(file).schema
    assert schema.item == {"lines.sku": "id", "lines.price": "number"}
    assert schema.dislike == ("lines.quantity<0",)
    assert pairs(ingest(schema, file)) == pairs(ingest(infer_schema(flat).schema, flat))


def test_lists_beside_a_list_of_items_are_opened_with_it():
    flat = log(rating=draw([1, 4, 5]))
    events = flat.groupby("user_id", as_index=False).agg(list)
    for name, roles in (("item_id", Roles()), ("history", Roles(item="history"))):
        rows = events.rename(columns={"item_id": name})
        schema = infer_schema(rows, roles=roles).schema
        assert (schema.timestamp, schema.dislike) == ("timestamp", ("rating<=2",))
        assert pairs(ingest(schema, rows)) == pairs(ingest(infer_schema(flat).schema, flat))


def test_a_list_of_what_else_was_shown_is_not_the_item():
    shown = pd.Series([[{"item_id": n + 1}, {"item_id": n + 2}] for n in order % 50])
    schema = infer_schema(log(shown=shown)).schema
    assert (schema.item, schema.context) == ({"item_id": "id"}, {})


def test_the_properties_of_a_key_value_table_are_the_features():
    rows = [(n, "price", n * 1.5) for n in range(1, 41)] + [(1, "odd", "x")]
    rows += [(n, "tag", tag) for n in range(1, 41) for tag in ("new", f"t{n % 3}")]
    items = pd.DataFrame(rows, columns=["item_id", "property", "value"])
    schema = infer_schema(log(), items=items).schema
    assert schema.item_features == {"price": "number", "tag": "categories"}
    first = ingest(schema, log(), items=items).items().iloc[0]
    assert (first.price, list(first.tag)) == (1.5, ["new", "t1"])


def test_a_column_with_several_values_for_each_id_is_left_out():
    rows = [(n, f"b{n % 3}", tag) for n in range(1, 41) for tag in ("new", f"t{n % 3}")]
    items = pd.DataFrame(rows, columns=["item_id", "brand", "tag"])
    assert infer_schema(log(), items=items).schema.item_features == {"brand": "category"}
