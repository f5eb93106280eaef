import pandas as pd
import pytest

from tests.data.inference.exports import EXPORTS, ROWS
from towerline.data import ingest
from towerline.data.inference import infer_schema


@pytest.mark.parametrize("name", EXPORTS)
def test_a_well_known_layout_is_read_with_no_flags(name, tmp_path):
    export, file = EXPORTS[name], tmp_path / "events.csv"
    pd.DataFrame(export.columns).to_csv(file, index=False)
    schema = infer_schema(file).schema
    roles = schema.user_id, schema.item_id, schema.timestamp, schema.order, schema.event_type
    assert ", ".join(role or "-" for role in roles) == export.roles
    assert (list(schema.ignore), list(schema.dislike)) == (export.ignore, export.dislike)
    assert list(schema.context) == export.context
    assert list(schema.user_features) == export.user_features
    kept = ingest(schema, file).count()
    assert kept < ROWS if export.ignore or export.dislike else kept > 0.85 * ROWS
