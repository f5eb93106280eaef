import pandas as pd
import pytest

from tests.data.logs import daily, schema, settings
from towerline.data import ingest
from towerline.errors import TowerlineError

TIMED = schema(timestamp="at")


def table(numbers, prefix="i"):
    return pd.DataFrame({"item_id": [f"{prefix}{number}" for number in numbers]})


def outside(log):
    return log.item_ids[~log.in_catalogue()].tolist()


def test_items_that_the_table_lacks_are_kept_and_counted():
    log = ingest(TIMED, daily(30), items=table([*range(1, 29), 99]))
    assert (outside(log), outside(log.before_test())) == (["i0", "i29"], ["i0"])
    assert (log.count(), log.profile.outside_catalogue) == (300, 2)
    assert log.profile.notes[0].startswith("2 of 31 items are not in the items DataFrame")


def test_without_a_table_or_with_a_partial_one_every_item_is_in_the_catalogue():
    partial = ingest(
        TIMED, daily(4), items=table([1, 2, 3]), settings=settings("data.catalogue=all")
    )
    assert outside(partial) == outside(ingest(TIMED, daily(4))) == []
    assert "empty features" in partial.profile.notes[0]


def test_the_catalogue_counts_in_the_fingerprint():
    logs = [ingest(TIMED, daily(4), items=table(range(size))) for size in (3, 4)]
    assert logs[0].profile.fingerprint != logs[1].profile.fingerprint


def test_a_catalogue_may_turn_over_but_its_ids_must_match():
    for current in (table(range(20, 26)), table(range(27, 90))):
        assert len(outside(ingest(TIMED, daily(30), items=current))) >= 24
    for wrong in (
        table(range(30), prefix=""),
        pd.concat([table([0]), table(range(30), prefix="")]),
    ):
        with pytest.raises(TowerlineError, match="find no row"):
            ingest(TIMED, daily(30), items=wrong)
