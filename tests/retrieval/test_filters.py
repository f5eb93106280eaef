import pytest

from tests.retrieval.shop import IDS
from towerline import TowerlineError
from towerline.retrieval import Query


def priced(number):
    return number % 10 != 9


@pytest.mark.parametrize(
    ("only", "qualifies"),
    [
        ({"where": "department=music"}, lambda n: n % 2),
        ({"where": " department == music | garden "}, lambda n: True),
        ({"where": "department!=music"}, lambda n: n % 2 == 0),
        ({"where": "department=none"}, lambda n: False),
        ({"where": "tags=new"}, lambda n: n % 3 == 0),
        ({"where": "tags!=sale"}, lambda n: n % 3 == 2),
        ({"where": "title=garden thing"}, lambda n: n % 2 == 0),
        ({"where": "item=007|i20"}, lambda n: n in (2, 20)),
        ({"where": "item==1"}, lambda n: False),
        ({"where": "price=4|5.0"}, lambda n: n in (4, 5)),
        ({"where": "price!=4"}, lambda n: n != 4),
        ({"where": ["price>=10", "price<30"]}, lambda n: 10 <= n < 30 and priced(n)),
        ({"where": ["price>10", "price<=30"]}, lambda n: 10 < n <= 30 and priced(n)),
        ({"allow": ["007", "i20", "unknown"]}, lambda n: n in (2, 20)),
        ({"allow": []}, lambda n: False),
        ({"deny": {"7", "unknown"}}, lambda n: n != 3),
        (
            {"allow": IDS[:60], "deny": IDS[:10], "where": "tags=new"},
            lambda n: n in range(12, 60, 3),
        ),
    ],
)
def test_a_filter_keeps_the_qualifying_items_in_their_order(retriever, only, qualifies):
    wanted = {item for number, item in enumerate(IDS) if qualifies(number)}
    for ask, subject in [
        (retriever.recommend, "u20"),
        (retriever.recommend, "nobody"),
        (retriever.recommend, Query(history=["i21"])),
        (retriever.similar, "i21"),
    ]:
        kept = [item for item in ask(subject, 100).items if item in wanted]
        assert ask(subject, 100, **only).items == kept
        assert ask(subject, 3, **only).items == kept[:3]


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ({"where": "prize<3"}, "no item column 'prize'; the nearest is 'price'"),
        ({"where": "price"}, "a column, one of"),
        ({"where": "price<"}, "a column, one of"),
        ({"where": "price<cheap"}, "price: needs a number, not 'cheap'"),
        ({"where": "price<nan"}, "needs a number"),
        ({"where": "department>1"}, "needs a number column"),
        ({"where": "image=1"}, "is a vector"),
        ({"deny": "i20"}, "deny"),
        ({"alow": []}, "nearest is 'allow'"),
        ({"seen": "no"}, "seen"),
    ],
)
def test_a_mistaken_filter_is_refused_by_name(retriever, only, message):
    with pytest.raises(TowerlineError, match=message):
        retriever.recommend("u20", **only)
