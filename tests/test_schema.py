import json
from pathlib import Path

import jsonschema
import pytest

from towerline.data import WEIGHT, ingest
from towerline.errors import TowerlineError
from towerline.schema import Schema
from towerline.strict import read_document

FOLDER = Path(__file__).parents[1] / "schemas"
JSON_SCHEMA = FOLDER / "schema.schema.json"
IDS = {"user": {"u": "id"}, "item": {"i": "id"}}


def test_the_parts_of_a_schema():
    schema = Schema(user={"age": "number", "u": "id"}, item={"i": "id"}, order="n")
    assert (schema.user_id, schema.user_features) == ("u", {"age": "number"})
    assert (schema.item_id, schema.item_features, schema.clock) == ("i", {}, "order")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"user": {"u": "category"}}, "user: exactly one column must have the type 'id'"),
        ({"item": {"i": "id", "j": "id"}}, r"item: exactly one .*\['i', 'j'\]"),
        ({"item": {"i": "id", "p": "float"}}, r"item\.p: .*'number'.*not 'float'"),
        ({"context": {"c": "id"}}, r"context\.c"),
        ({"timestmp": "t"}, "unknown key 'timestmp'; the nearest is 'timestamp'"),
        ({"timestamp": "t", "order": "t"}, "'t' is given two roles"),
        ({"ignore": ["click"]}, "ignore: write 'click' as a column, one of"),
        ({"dislike": "rating<low"}, "dislike: rating: needs a number"),
        ({"timestamp": "u"}, "'u' is given two roles"),
        ({"context": {"i": "category"}}, "'i' is what the model predicts"),
        ({"context": {"_time": "number"}}, "reserved"),
        ({"event_weights": {"a": 1}}, "needs 'event_type'"),
        ({"event_type": "e", "event_weights": {"a": -1}}, r"event_weights\.a"),
        ({"event_type": "e", "event_weights": {"a": 0}}, "above 0"),
        ({"files": {"items": {"encoding": "klingon"}}}, r"files\.items\.encoding"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(changes, cause, tmp_path):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps(IDS | changes))
    with pytest.raises(TowerlineError, match=rf"mine\.json: .*{cause}"):
        Schema.load(file)


@pytest.mark.parametrize("name", ["schema.json", "schema.yaml"])
def test_a_saved_schema_loads_as_itself(name, tmp_path):
    events = {"event_type": "no", "event_weights": {5: 2}, "dislike": ["größe<0"]}
    schema = Schema(**IDS, context={"größe": "number"}, **events)
    schema.save(tmp_path / name)
    assert Schema.load(tmp_path / name) == schema


def test_an_editor_may_be_pointed_at_the_json_schema(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(IDS | {"$schema": "schema.schema.json"}))
    assert Schema.load(tmp_path / "mine.json") == Schema(**IDS)


def test_the_json_schema_is_current():
    """To renew it: python -m towerline.schema > schemas/schema.schema.json"""
    assert json.loads(JSON_SCHEMA.read_text()) == Schema.json_schema()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(IDS | {"context": {"c": "colour"}}, Schema.json_schema())


# Made-up rows, laid out as each data set is published.
SAMPLES = {
    "movielens.json": {
        "events": "userId,movieId,rating,timestamp\n1,5,4.0,964982703\n",
        "items": "movieId,title,genres\n5,A Film (1999),Comedy|Drama\n",
    },
    "movielens-1m.json": {
        "events": "1::5::4::978300760\n",
        "users": "1::F::25::10::01234\n",
        "items": "5::Un Café (1999)::Comedy|Drama\n",
    },
    "online-retail.json": {
        "events": "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,"
        "Country\n"
        "1,5,RED MUG,6,2010-12-01 08:26:00,2.55,1.0,France\n"
    },
    "view-cart-purchase.json": {
        "events": "user_id,item_id,timestamp,event_type\n1,5,2024-01-01,view\n"
        "1,6,2024-01-02,remove\n"
    },
}


@pytest.mark.parametrize(
    "file", sorted(set(FOLDER.glob("*.json")) - {JSON_SCHEMA}), ids=lambda f: f.name
)
def test_a_ready_schema_is_valid_and_reads_its_layout(file, tmp_path):
    jsonschema.validate(read_document(file), Schema.json_schema())
    schema = Schema.load(file)
    assert schema.description
    for role, text in SAMPLES[file.name].items():
        (tmp_path / role).write_text(text, getattr(schema.files, role).encoding)
    log = ingest(schema, **{role: tmp_path / role for role in SAMPLES[file.name]})
    assert log.events().loc[:, :WEIGHT].drop(columns="_time").to_numpy().tolist() == [["1", "5", 1]]
    assert all(column.missing_share == 0 for column in log.profile.columns.values())
