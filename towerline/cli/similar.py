"""`towerline similar`: the items nearest to one item."""

from typing import Annotated

from typer import Option

from towerline.cli.lists import Allow, Deny, K, Where, filter_values, open_model, show
from towerline.cli.options import DEFAULT_ROOT, AsJson, Model, err


def similar(
    item: Annotated[str, Option(metavar="ID", help="The item to find the like of.")],
    model: Model = DEFAULT_ROOT,
    k: K = 10,
    where: Where = None,
    allow: Allow = None,
    deny: Deny = None,
    as_json: AsJson = False,
) -> None:
    """List the items that are most like one item."""
    retriever = open_model(model)
    result = retriever.similar(item, k, **filter_values(retriever, where, allow, deny))
    if not result.personal:
        err.print(f"The model has no item {item!r}, so this is the fallback: popular items.")
    show(retriever, result, as_json)
