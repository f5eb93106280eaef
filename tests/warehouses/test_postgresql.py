"""A real PostgreSQL server."""

import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from benchmarks.postgres import programs
from tests.data.logs import pairs, schema, settings
from tests.warehouses.logs import TIMED, arrow, from_csv, visits, with_ties
from towerline import TowerlineError, ingest
from towerline.data.inference import infer_schema
from towerline.data.sources import Source
from towerline.schema import FileLayout

MANY = "SELECT g % 99 AS user_id, g AS item_id, {} AS note FROM generate_series(1, {}) g"


def query(server, text):
    return {"uri": server.uri, "query": text}


def test_ties_are_settled_as_in_csv_and_the_other_columns_stay_on_the_server(server, tmp_path):
    frame = with_ties(visits())
    server.load("tied", arrow(frame))
    with Relay(server) as relay:
        log = ingest(TIMED, f"{relay.uri}?table=tied")
    assert log.profile == from_csv(frame, tmp_path).profile
    assert log.profile.dropped == {"exact duplicate": 2}
    assert b"u42" in relay.received
    assert b"@shop.test" not in relay.received


def test_every_type_reads_as_in_the_servers_own_csv_export(server, tmp_path):
    server.execute(
        "CREATE TYPE mood AS ENUM ('calm', 'keen')",
        """CREATE TABLE typed AS SELECT md5(g::text)::uuid AS user_id, (g % 7)::numeric AS item_id,
            (g * 1.25)::numeric(9, 2) AS price, (g / 8.0)::real AS weight, 'ab'::char(4) AS code,
            'keen'::mood AS mood, '10.0.0.1/8'::inet AS net, '{"a": 1}'::jsonb AS extra,
            interval '90 minutes' AS took, nullif('größe ' || g % 3, 'größe 0') AS note,
            CASE g WHEN 1 THEN 'infinity' WHEN 2 THEN '-infinity'
                ELSE timestamptz '2024-03-01 23:30+05:30' + g * interval '61.5 s' END AS at
        FROM generate_series(1, 60) g""",
    )
    export = [programs() / "psql", server.uri, "-c", "COPY typed TO STDOUT CSV HEADER"]
    (tmp_path / "typed.csv").write_bytes(subprocess.check_output(export))
    context = dict.fromkeys(["code", "mood", "net", "extra", "took", "note"], "category")
    columns = schema(timestamp="at", context=context | {"price": "number", "weight": "number"})
    log = ingest(columns, f"{server.uri}?table=public.typed")
    assert log.events().equals(ingest(columns, tmp_path / "typed.csv").events())
    assert log.profile.dropped == {"no readable time": 2}


def test_money_and_arrays_keep_their_values(server):
    text = (
        "SELECT 1 user_id, 2 item_id, 12.5::money price, '{1.5,2}'::numeric[] v, '{a,b}'::text[] t"
    )
    item = {"item_id": "id", "price": "number", "v": "vector", "t": "categories"}
    row = ingest(schema(item=item), query(server, text)).items().iloc[0]
    assert (row.price, list(row.v), list(row.t)) == (12.5, [1.5, 2], ["a", "b"])


def test_names_that_look_like_sql_stay_names(server):
    server.execute(
        'CREATE SCHEMA "My.Shop"',
        """CREATE TABLE "My.Shop"."a""; DROP TABLE b; --" AS
            SELECT 'ann' AS "who""); --", 7 AS "select", now() AS "At %s $1", 1 AS "x'y" """,
    )
    columns = schema(user={'who"); --': "id"}, item={"select": "id"}, timestamp="at %s $1")
    source = {"uri": server.uri, "table": '"My.Shop".a"; DROP TABLE b; --'}
    assert pairs(ingest(columns, source, settings=settings("data.window_days=3"))) == [("ann", "7")]


def test_rows_come_in_bounded_chunks_and_reading_can_stop_early(server):
    endless = "SELECT generate_series(1, 1e12::bigint) AS n, repeat('x', 1000) AS note"
    chunks = Source(query(server, endless), "events", FileLayout()).chunks({})
    assert max(next(chunks).table.nbytes for _ in range(3)) < 20 << 20
    chunks.close()


def test_the_users_and_items_give_only_the_schemas_columns(server):
    server.load("events", arrow(visits(days=3)))
    items = (
        "SELECT g AS item_id, g * 2 AS price, 1 / (g - g) AS broken FROM generate_series(0, 49) g"
    )
    columns = schema(item={"item_id": "id", "Price": "number"})
    log = ingest(columns, f"{server.uri}?table=events", items=query(server, items))
    assert sorted(log.items().Price) == list(range(0, 100, 2))


def test_a_key_value_table_gives_its_keys_as_features(server):
    items = """SELECT 2 item_id, * FROM (VALUES ('price', '9.5', 2), ('price', '12', 1),
        ('brand', 'Acme', 1)) AS v(property, value, updated_at)"""
    columns = schema(item={"item_id": "id", "price": "number", "brand": "category"})
    log = ingest(columns, query(server, "SELECT 1 user_id, 2 item_id"), items=query(server, items))
    assert log.items()[["price", "brand"]].to_numpy().tolist() == [[9.5, "Acme"]]


def test_init_proposes_what_it_does_for_csv(server, tmp_path):
    frame = visits().assign(rating=lambda rows: rows.index % 5 + 1)
    server.load("rated", arrow(frame))
    frame.to_csv(tmp_path / "rated.csv", index=False)
    proposed = infer_schema(f"{server.uri}?table=rated").schema
    assert proposed == infer_schema(tmp_path / "rated.csv").schema
    assert proposed.dislike


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SELECT * FROM absent", 'relation "absent" does not exist'),
        ("SELEC 1", "syntax error"),
        ("SELECT\xa0*\xa0FROM\xa0events", "syntax error"),
        ("DELETE FROM events RETURNING *", "syntax error"),
        (MANY.format("1 / (400000 - g)", 500_000), "division by zero"),
    ],
)
def test_a_failed_query_is_one_line_and_leaves_no_log(text, cause, server, tmp_path):
    with pytest.raises(TowerlineError, match=cause) as refusal:
        ingest(schema(context={"note": "number"}), query(server, text), into=tmp_path / "log")
    assert str(refusal.value).startswith(f"{server.uri} (query): ")
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "log").exists()


def test_a_connection_lost_halfway_leaves_no_log(server, tmp_path):
    text = MANY.format("repeat('x', 1000)", 40_000)
    with Relay(server, cut_after=20_000_000) as relay, pytest.raises(TowerlineError) as refusal:
        ingest(schema(context={"note": "text"}), query(relay, text), into=tmp_path / "log")
    assert "closed the connection" in str(refusal.value)
    assert not (tmp_path / "log").exists()


def test_the_password_comes_from_the_named_variable_and_is_never_shown(server, monkeypatch):
    password = "p@ss/w:rd &=%41 é"
    server.execute(f"CREATE ROLE reader LOGIN PASSWORD '{password}'")
    monkeypatch.delenv("PGPASSWORD")
    source = {"uri": server.uri.replace("owner", "reader"), "query": "SELECT 1 user_id, 2 item_id"}
    with pytest.raises(TowerlineError, match=r"no password supplied.*PGPASSWORD"):
        ingest(schema(), source)
    source["password_env"] = "SHOP_PASSWORD"
    with pytest.raises(TowerlineError, match=r"SHOP_PASSWORD .* is not set"):
        ingest(schema(), source)
    monkeypatch.setenv("SHOP_PASSWORD", password)
    assert ingest(schema(), source).count() == 1
    # libpq quotes the whole of a URI that it cannot parse.
    for uri, cause in {server.uri: "authentication failed", "postgresql://[::1/x": "IPv6"}.items():
        with pytest.raises(TowerlineError, match=cause) as refusal:
            ingest(schema(), source | {"uri": uri})
        assert "p@ss" not in str(refusal.value)
        assert "p%40ss" not in str(refusal.value)


class Relay:
    """Passes connections on to the server, keeps what it sends back, and can cut that short."""

    def __init__(self, server, cut_after=float("inf")):
        self.server, self.cut_after, self.received = server, cut_after, bytearray()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = server.uri.replace(str(server.port), str(self.listener.getsockname()[1]))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self.server.port))
                for ends in ((client, server, bytearray()), (server, client, self.received)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, kept):
        with suppress(OSError), source:
            while len(kept) < self.cut_after and (data := source.recv(1 << 16)):
                kept += data
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
