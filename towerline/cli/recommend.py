"""`towerline recommend`: lists for some users, or a file of lists for all."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from towerline.cli.lists import Allow, Deny, K, Where, filter_values, open_model, show
from towerline.cli.options import DEFAULT_ROOT, AsJson, Model, err, out
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.retrieval import Filter, Retriever

Pairs = list[str] | None


def recommend(
    model: Model = DEFAULT_ROOT,
    users: Annotated[
        list[str] | None, Option("--user", metavar="ID", help="A user to recommend to. Repeatable.")
    ] = None,
    history: Annotated[
        str | None,
        Option(metavar="A,B", help="Item ids, oldest first: fresh events, or an anonymous visit."),
    ] = None,
    all_users: Annotated[bool, Option("--all-users", help="A list for every user.")] = False,
    k: K = 10,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to a .parquet, .jsonl or .csv file.")
    ] = None,
    context: Annotated[
        Pairs, Option(metavar="KEY=VALUE", help="A context column's value. Repeatable.")
    ] = None,
    feature: Annotated[
        Pairs, Option(metavar="KEY=VALUE", help="A user column's value. Repeatable.")
    ] = None,
    where: Where = None,
    allow: Allow = None,
    deny: Deny = None,
    seen: Annotated[
        Literal["exclude", "allow"] | None,
        Option(help="Whether lists may hold the user's own items. By default, as in training."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Recommend items to a user, to an anonymous history, or to all users."""
    if all_users and (users or history is not None or feature):
        raise TowerlineError("--all-users cannot be given with --user, --history or --feature")
    if not (all_users or users or history is not None or feature or context):
        raise TowerlineError("say whom the list is for: --user ID, --history A,B or --all-users")
    if all_users and as_json and not output:
        raise TowerlineError("--all-users with --json needs --output; a .jsonl file holds JSON")
    asked = {
        "features": _as_mapping(feature, "--feature"),
        "context": _as_mapping(context, "--context"),
    }

    from towerline.retrieval import Filter, Query, bulk

    retriever = open_model(model)
    only = Filter.checked(filter_values(retriever, where, allow, deny) | {"seen": seen}, "filter")
    query = Query.checked(asked | {"history": _history(history, retriever)}, "query")
    if all_users:
        _for_all(retriever, k, only, query.context, output, as_json)
        return
    whom: list[str | None] = [*users] if users else [None]
    results = retriever.answer([query.model_copy(update={"user": user}) for user in whom], k, only)
    if output:
        bulk.write_blocks([bulk.as_rows(whom, results)], output)
    for user, result in zip(whom, results, strict=True):
        name = repr(user) if len(whom) > 1 else "this user"
        if not result.personal:
            err.print(f"The model knows nothing of {name}, so this is the fallback: popular items.")
        if len(whom) > 1 and not (as_json or output):
            out.print(f"User {name}")
        if as_json or not output:
            show(retriever, result, as_json)


def _for_all(
    retriever: Retriever,
    k: int,
    only: Filter,
    context: dict,
    output: Path | None,
    as_json: bool,
) -> None:
    from towerline.retrieval import bulk

    blocks = bulk.all_lists(retriever, k, only, context=context)
    if not output:
        bulk.stream(blocks, sys.stdout.buffer, ".csv")
        return
    rows, users = bulk.write_blocks(blocks, output), len(retriever.user_ids)
    err.print(f"Wrote {rows:,} rows for {users:,} users to {output}", soft_wrap=True)
    if as_json:
        print(json.dumps({"output": str(output), "users": users, "rows": rows}))


def _history(text: str | None, retriever: Retriever) -> list[str]:
    """Ids between commas. One that holds a comma is quoted, as in a CSV file."""
    known = retriever.item_ids
    cells = [text] if text in known else next(csv.reader([text or ""], skipinitialspace=True))
    items = [cell if cell in known else cell.strip() for cell in cells if cell]
    if unknown := [item for item in items if retriever.item_codes([item])[0] < 0]:
        err.print(f"--history: left out, as the model lacks them: {', '.join(map(repr, unknown))}")
    return items


def _as_mapping(pairs: Pairs, flag: str) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise TowerlineError(f"{flag}: write '{pair}' as KEY=VALUE")
    return {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs or ())}
