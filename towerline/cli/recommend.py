"""`towerline recommend` and `towerline rerank`: lists for some users, or a file for many."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from towerline.cli.ids import note_unknown, read_ids, split_items
from towerline.cli.lists import K, ListFlags, Repeated, split_each, with_list_flags
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.retrieval import Query, Retriever

User = Annotated[Repeated, Option("--user", metavar="ID", help="A user. Repeatable.")]
UsersFile = Annotated[Path | None, Option("--users", help="A list for each user in this file.")]
AllUsers = Annotated[bool, Option("--all-users", help="A list for every user.")]
History = Annotated[
    str | None,
    Option(metavar="A,B", help="Item ids, oldest first: fresh events, or an anonymous visit."),
]
Events = Annotated[
    Repeated,
    Option("--event", metavar="JSON", help="A fresh event's item, type and time. Repeatable."),
]
Context = Annotated[
    Repeated, Option(metavar="KEY=VALUE", help="A context column's value. Repeatable.")
]
Feature = Annotated[
    Repeated, Option(metavar="KEY=VALUE", help="A user column's value. Repeatable.")
]


@with_list_flags
def recommend(
    flags: ListFlags,
    user: User = None,
    history: History = None,
    event: Events = None,
    users: UsersFile = None,
    all_users: AllUsers = False,
    k: K = 10,
    context: Context = None,
    feature: Feature = None,
) -> None:
    """Recommend items to a user, to an anonymous history, or to many users."""
    personal = bool(user or history is not None or event or feature)
    _check_whom(personal, users, all_users)
    if not (personal or users or all_users or context or flags.name or flags.where):
        raise TowerlineError("say whom the list is for: --user ID, --history A,B or --all-users")
    asked = _parts(event, feature, context)

    from towerline.retrieval.bulk import user_lists

    retriever, options = flags.open()
    if users or all_users:
        ids = read_ids(users, retriever, "user") if users else retriever.user_ids
        flags.stream(
            user_lists(retriever.answerer, ids, k, options, asked["context"]), len(ids), "users"
        )
        return
    lists = retriever.answerer.recommend(_queries(retriever, user, history, asked), k, options)
    flags.put_out(retriever, options, "user", user or [None], lists)


@with_list_flags
def rerank(
    flags: ListFlags,
    items: Annotated[str, Option(metavar="A,B", help="The item ids to put in order.")],
    user: User = None,
    history: History = None,
    event: Events = None,
    users: UsersFile = None,
    all_users: AllUsers = False,
    context: Context = None,
    feature: Feature = None,
) -> None:
    """Put given items, such as search results, in a user's order."""
    _check_whom(bool(user or history is not None or event or feature), users, all_users)
    asked = _parts(event, feature, context)

    from towerline.retrieval.bulk import reranked_lists
    from towerline.retrieval.queries import Basket

    retriever, options = flags.open()
    given = Basket.checked({"items": split_items(items, retriever)}, "flags").items
    if users or all_users:
        ids = read_ids(users, retriever, "user") if users else retriever.user_ids
        blocks = reranked_lists(retriever.answerer, ids, given, options, asked["context"])
        flags.stream(blocks, len(ids), "users")
        return
    lists = retriever.answerer.rerank(_queries(retriever, user, history, asked), given, options)
    flags.put_out(retriever, options, "user", user or [None], lists)


def _check_whom(personal: bool, users: Path | None, all_users: bool) -> None:
    if personal + bool(users) + all_users > 1:
        raise TowerlineError(
            f"{'--all-users' if all_users else '--users'} cannot be given with another way to name "
            "users, nor with --history, --event or --feature"
        )


def _parts(events: Repeated, features: Repeated, context: Repeated) -> dict[str, Any]:
    try:
        history = [json.loads(text) for text in events or ()]
    except ValueError:
        example = '{"item": "A", "type": "cart", "time": "2027-01-08T09:30"}'
        raise TowerlineError(f"--event: write it as JSON, such as '{example}'") from None
    return {
        "history": history,
        "features": dict(split_each(features, "--feature", "KEY=VALUE", "=")),
        "context": dict(split_each(context, "--context", "KEY=VALUE", "=")),
    }


def _queries(
    retriever: Retriever, users: Repeated, history: str | None, parts: dict[str, Any]
) -> list[Query]:
    from towerline.retrieval import Query

    events = [*split_items(history, retriever), *parts["history"]]
    query = Query.checked(parts | {"history": events}, "query")
    note_unknown([event.item for event in query.history], retriever, "--history")
    whom: list[str | None] = [*users] if users else [None]
    return [query.model_copy(update={"user": user}) for user in whom]
