"""The same three events, saved in the ways that people and programs save them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.logs import assert_same, pairs, read_text, schema
from towerline.data import ingest, limits
from towerline.errors import TowerlineError

COLUMNS = {"timestamp": "at", "item": {"item_id": "id", "title": "text", "price": "number"}}
PLAIN = (
    "user_id,item_id,at,title,price\n"
    "007,A,2024-03-14 10:00:00,Café mug,1234.5\n"
    '7,B,2024-03-15 11:30:00,"Plate, big",2.25\n'
    "7,C,2024-04-02 09:00:00,Tent,\n"
)
SEMICOLONS = (
    "user_id;item_id;at;title;price\n"
    "007;A;14.03.2024 10:00;Café mug;1.234,5\n"
    "7;B;15.03.2024 11:30;Plate, big;2,25\n"
    "7;C;02.04.2024 09:00;Tent;\n"
)
HEADER, BODY = PLAIN.split("\n", 1)
FRAME = pd.read_csv(io.StringIO(PLAIN), dtype={"user_id": str}, parse_dates=["at"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return read_text(tmp_path_factory.mktemp("plain"), PLAIN, **COLUMNS)


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("events.csv", content)
    return archive.getvalue()


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


ROWS = [list(FRAME.columns), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
JSON_LINES = FRAME.to_json(orient="records", lines=True, date_format="iso")
SAVED = {
    "bom and crlf.csv": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac.csv": PLAIN.replace("\n", "\r"),
    "no last line end.CSV": PLAIN.rstrip(),
    "german.csv": SEMICOLONS,
    "title.csv": "Orders, March to April\n\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "empty rows.csv": f"{HEADER}\n\n,,,,\n   \n{BODY},,,,\n\n",
    "header words.csv": f"User ID,ITEM_ID ,At,Title,Price\n{BODY}",
    "padded.csv": PLAIN.replace(", ", "\0").replace(",", ", ").replace("\0", ", "),
    "trailing separator.csv": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "short last cell.csv": PLAIN.replace("Tent,", "Tent"),
    "separate accents.csv": PLAIN.replace("é", "e\u0301"),
    "joined files.csv": "".join(f"\ufeff{HEADER}\n{row}\n" for row in BODY.splitlines()),
    "index column.csv": FRAME.to_csv(),
    "events.csv.gz": gzip.compress(PLAIN.encode()),
    "events.csv.bz2": bz2.compress(PLAIN.encode()),
    "events.csv.xz": lzma.compress(PLAIN.encode()),
    "events.csv.zst": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "events.zip": zipped(PLAIN),
    "events.jsonl": JSON_LINES,
    "events.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "array.json": FRAME.to_json(orient="records", date_format="iso", indent=2),
    "events.parquet": FRAME.to_parquet(),
    "000000_0": FRAME.to_parquet(),
    "events.xlsx": workbook(Notes=[["Read me"]], Orders=[["Export"], [], *ROWS]),
}


def test_the_plain_file_is_read_as_written(plain):
    assert pairs(plain) == [("007", "A"), ("7", "B"), ("7", "C")]
    assert plain.items().title.tolist() == ["Café mug", "Plate, big", "Tent"]
    assert plain.items().price.fillna(-1).tolist() == [1234.5, 2.25, -1]


@pytest.mark.parametrize("name", SAVED)
def test_another_way_of_saving_gives_the_same_log(name, plain, tmp_path):
    log = read_text(tmp_path, SAVED[name], name, **COLUMNS)
    assert_same(log, plain)
    assert log.profile.dropped == {}


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (PLAIN.encode("cp1252"), {"encoding": "cp1252"}),
        (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        (BODY, {"columns": HEADER.split(",")}),
        (SEMICOLONS.replace(";", "::"), {"separator": "::"}),
    ],
)
def test_a_stated_layout_is_followed(content, layout, plain, tmp_path):
    assert_same(read_text(tmp_path, content, files={"events": layout}, **COLUMNS), plain)


def test_dataframes_folders_globs_and_partitions(plain, tmp_path):
    days = tmp_path / "days [2024]"
    days.mkdir()
    for number, line in enumerate([*BODY.splitlines(), ""]):
        (days / f"{number}.csv").write_text(f"{HEADER}\n{line}")
    for other in ("_SUCCESS", ".DS_Store", "README.txt", "4.csv.crc"):
        (days / other).write_text("not data")
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["user_id"])
    for events in (
        FRAME,
        FRAME.set_index("at"),
        days,
        tmp_path / "days*/*.csv",
        tmp_path / "parts",
    ):
        assert_same(ingest(schema(**COLUMNS), events), plain)


MANY = PLAIN + "".join(f"{n},D,2024-05-01,Cup,1\n" for n in range(500))
REFUSED = {
    "latin.csv": (PLAIN.encode("cp1252"), "not UTF-8. Set files.events.encoding"),
    "late latin.csv": (MANY.encode() + b"1,E,2024-05-01,\xe9,1\n", "not UTF-8"),
    "late latin, short row.csv": (MANY.encode() + b"1,E,2024-05-01,\xe9\n", "not UTF-8"),
    "wide.csv": (PLAIN.encode("utf-16"), "not UTF-8"),
    "no header.csv": (BODY, "files.events.columns"),
    "misspelt.csv": (PLAIN.replace("item_id", "itemm_id"), "'item_id' .*nearest is 'itemm_id'"),
    "no price.csv": (FRAME.drop(columns="price").to_csv(), "'price' .*no items table is given"),
    "twice.csv": (PLAIN.replace("price", "title,price"), "2 columns are named 'title'"),
    "empty.csv": ("", "no rows"),
    "header only.csv": (HEADER, "no rows"),
    "too wide.csv": (f"{HEADER}\n1,2,3,4,5,6\n", "more cells than the header"),
    "cut.csv": (PLAIN[:-20], "truncated"),
    "cut.csv.gz": (gzip.compress(MANY.encode())[:-30], "truncated"),
    "cut.parquet": (FRAME.to_parquet()[:-30], "truncated"),
    "cut.xlsx": (workbook(Orders=ROWS)[:-30], "truncated"),
    "cut.jsonl": (JSON_LINES[:-20], "line 3 is not one whole JSON object"),
    "open quote.csv": (MANY.replace("Tent", '"Tent'), "quote .* never closed"),
    "open quote at the end.csv": (MANY.replace("Tent,", 'Tent,"'), "quote .* never closed"),
    "two sheets.xlsx": (workbook(March=ROWS, April=ROWS), "set files.events.sheet"),
}


# Arrow cannot hand a short row that is not UTF-8 to its callback, and says so before it fails.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(name, tmp_path):
    content, cause = REFUSED[name]
    with pytest.raises(TowerlineError, match=cause) as refusal:
        read_text(tmp_path, content, name, **COLUMNS)
    assert name in str(refusal.value)


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(TowerlineError, match=r"absent.csv: no such file"):
        ingest(schema(), tmp_path / "absent.csv")


def test_a_quoted_cell_may_span_lines(tmp_path):
    log = read_text(tmp_path, PLAIN.replace("Tent", '"Tent\nfor two, ""dry""\n"'), **COLUMNS)
    assert log.items().title[2] == 'Tent\nfor two, "dry"'


def test_rows_with_too_many_cells_are_counted(tmp_path):
    log = read_text(tmp_path, MANY.replace('"', ""), **COLUMNS)
    assert log.profile.dropped == {"more cells than the header": 1}


def test_very_long_text_is_cut_and_costs_no_row(tmp_path):
    filler = "".join(f"{n},F,2024-05-02,{'x' * 999},1\n" for n in range(3000))
    long = f"1,E,2024-05-01,short\n{filler}1,G,2024-05-01,{'word ' * 600_000},1\n"
    log = read_text(tmp_path, MANY + long, **COLUMNS)
    assert (log.count(), log.profile.dropped) == (3505, {})
    assert len(log.items().title.iloc[-1]) == limits.TEXT_CHARACTERS


@pytest.mark.parametrize("separator", [",", ", "])
def test_a_row_past_the_limit_is_refused(separator, tmp_path):
    text = f"{HEADER}\n1,E,2024-05-01,{'x' * (2 * limits.ROW_BYTES + 1)},1\n"
    with pytest.raises(TowerlineError, match="a row is past the limit of 16 MB"):
        read_text(tmp_path, text.replace(",", separator), **COLUMNS)


def test_a_wrong_encoding_is_named_however_late_it_shows(tmp_path):
    content = (MANY + BODY * 10_000).encode() + b"1,E,2024-05-01,\xe9,1\n"
    with pytest.raises(TowerlineError, match="not UTF-8"):
        read_text(tmp_path, content, **COLUMNS)


def test_json_records_may_differ_in_keys_and_types(tmp_path):
    records = [{"user_id": 2**70, "item_id": "a"}, {"item_id": 1, "user_id": "x", "more": {"k": 1}}]
    log = read_text(tmp_path, "\n".join(map(json.dumps, records)), "events.jsonl")
    assert pairs(log) == [(str(2**70), "a"), ("x", "1")]


def test_nested_records_give_dotted_columns(tmp_path):
    records = [{"user": {"id": 1}, "item": {"id": "a", "seller": {"city": "Rome"}}}]
    columns = {"item": {"item.id": "id", "item.seller.city": "category"}}
    saved = {"e.jsonl": json.dumps(records[0]), "e.parquet": pd.DataFrame(records).to_parquet()}
    for name, content in saved.items():
        log = read_text(tmp_path, content, name, **columns)
        assert (pairs(log), log.items().iloc[0, 1]) == ([("1", "a")], "Rome")


def test_names_and_values_that_look_like_sql_stay_text(tmp_path):
    odd = "x\"'); DROP TABLE events; --"
    events = pd.DataFrame({odd: [odd], "item_id": ["$1"], "a.b": [odd], "?": [odd], "at": [1]})
    events[f"unlisted {odd}"] = odd
    columns = schema(
        user={odd: "id"},
        context={"a.b": "category"},
        timestamp="at",
        event_type="?",
        event_weights={odd: 2},
    )
    log = ingest(columns, events, into=tmp_path / "it's [a] k=v*")
    assert log.events().iloc[0].tolist() == [odd, "$1", 1, 2, 0, odd]
