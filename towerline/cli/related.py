"""`towerline similar` and `towerline together`: lists for an item or a basket, or for all items."""

from typing import Annotated, Literal

from typer import Option

from towerline.cli.ids import note_unknown, split_items
from towerline.cli.lists import K, ListFlags, Repeated, with_list_flags
from towerline.errors import TowerlineError

AllItems = Annotated[bool, Option("--all-items", help="A list for every item in the catalogue.")]


@with_list_flags
def similar(
    flags: ListFlags,
    item: Annotated[
        Repeated, Option(metavar="ID", help="The item to find the like of. Repeatable.")
    ] = None,
    all_items: AllItems = False,
    k: K = 10,
) -> None:
    """List the items that people take in place of one item."""
    if bool(item) == all_items:
        raise TowerlineError("give either --item ID or --all-items")
    if not item:
        _for_all_items(flags, "similar", k)
        return
    retriever, options = flags.open()
    flags.put_out(retriever, options, "item", item, retriever.answerer.similar(item, k, options))


@with_list_flags
def together(
    flags: ListFlags,
    items: Annotated[str | None, Option(metavar="A,B", help="The basket's item ids.")] = None,
    all_items: AllItems = False,
    k: K = 10,
) -> None:
    """List the items that go with a basket."""
    if (items is not None) == all_items:
        raise TowerlineError("give either --items A,B or --all-items")
    if all_items:
        _for_all_items(flags, "together", k)
        return
    from towerline.retrieval.queries import Basket

    retriever, options = flags.open()
    basket = Basket.checked({"items": split_items(items, retriever)}, "flags").items
    note_unknown(list(basket), retriever, "--items")
    lists = retriever.answerer.together([basket], k, options)
    flags.put_out(retriever, options, "item", [items], lists)


def _for_all_items(flags: ListFlags, question: Literal["similar", "together"], k: int) -> None:
    from towerline.retrieval.bulk import item_lists

    retriever, options = flags.open()
    items = retriever.item_ids[retriever.in_catalogue]
    flags.stream(item_lists(retriever.answerer, question, items, k, options), len(items), "items")
