"""The options that the four questions share, and how their lists are put out."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from towerline.cli.ids import read_ids
from towerline.cli.options import DEFAULT_ROOT, AsJson, ListsFile, Model, err, out, read_lists
from towerline.cli.showing import show
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    import pyarrow as pa

    from towerline.retrieval import Options, Recommendations, Retriever

K = Annotated[int, Option("-k", min=1, help="The length of a list.")]
Repeated = list[str] | None


def _rule(*names: str, metavar: str | None = None, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel="Rules")


@dataclass
class ListFlags:
    model: Model = DEFAULT_ROOT
    name: Annotated[str | None, _rule("--list", metavar="NAME", help="A named list.")] = None
    config: ListsFile = None
    seen: Annotated[
        Literal["exclude", "allow", "only"] | None,
        _rule(help="Whether a user's own items qualify. By default, as in training."),
    ] = None
    where: Annotated[
        Repeated,
        _rule(
            metavar="CONDITION", help="Such as 'category=shoes|boots' or 'price<=20'. Repeatable."
        ),
    ] = None
    allow: Annotated[Path | None, _rule(help="Only these items: a file of ids.")] = None
    deny: Annotated[Path | None, _rule(help="Not these items: a file of ids.")] = None
    max_per: Annotated[
        Repeated, _rule(metavar="COLUMN=N", help="At most N items share a value. Repeatable.")
    ] = None
    boost: Annotated[
        Repeated,
        _rule(metavar="CONDITION:BY", help="Multiply the odds, as in 'margin>30:1.5'. Repeatable."),
    ] = None
    reserve: Annotated[
        Repeated,
        _rule(metavar="CONDITION:PLACES", help="Keep places, as in 'new=1:2'. Repeatable."),
    ] = None
    pin: Annotated[Repeated, _rule(metavar="ID", help="Put this item first. Repeatable.")] = None
    offset: Annotated[int, Option(help="Skip this many places, for a later page.")] = 0
    fields: Annotated[
        Repeated, Option(metavar="A,B", help="Item columns to give with each item.")
    ] = None
    explain: Annotated[bool, Option("--explain", help="Say what put each item there.")] = False
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to a .parquet, .jsonl or .csv file.")
    ] = None
    as_json: AsJson = False

    def open(self) -> tuple[Retriever, Options]:
        """What can be refused without the model is refused before that is read."""
        from towerline.retrieval import Options, Retriever

        values = {
            "list": self.name,
            "seen": self.seen,
            "where": self.where or (),
            "max_per": dict(split_each(self.max_per, "--max-per", "COLUMN=N", "=")),
            "boost": _selections(self.boost, "--boost", "by"),
            "reserve": _selections(self.reserve, "--reserve", "places"),
            "pin": self.pin or (),
            "offset": self.offset,
            "fields": [name.strip() for names in self.fields or () for name in names.split(",")],
            "explain": self.explain,
        }
        options, lists = Options.checked(values, "flags"), read_lists(self.config)
        retriever = Retriever.load(self.model)
        if lists is not None:
            retriever = retriever.with_lists(lists)
        files = {"allow": self.allow, "deny": self.deny}
        ids = {name: tuple(read_ids(f, retriever, "item")) for name, f in files.items() if f}
        return retriever, options.model_copy(update=ids)

    def put_out(
        self,
        retriever: Retriever,
        options: Options,
        side: Literal["user", "item"],
        ids: Sequence[str | None],
        lists: Sequence[Recommendations],
    ) -> None:
        """A few lists, to the terminal or a file. `ids` says whom or what each is for."""
        from towerline.retrieval import bulk
        from towerline.retrieval.list_files import write_blocks

        if self.output:
            key, marked = bulk.KEYS[side], lists[0].unknown is not None
            write_blocks(
                [bulk.as_rows(retriever.answerer, key, ids, lists, options, marked)], self.output
            )
        for asked, one in zip(ids, lists, strict=True):
            name = repr(asked) if len(ids) > 1 or side == "item" else "this user"
            if not one.personal and (asked is not None or side == "item"):
                err.print(
                    f"The model knows nothing of {name}, so this is the fallback: popular items."
                )
            if self.as_json:
                print(json.dumps(one.as_dict()))
            elif not self.output:
                if len(ids) > 1:
                    out.print(f"{side.capitalize()} {name}")
                show(retriever, one, options)

    def stream(self, blocks: Iterable[pa.Table], count: int, what: str) -> None:
        """The lists of `count` users or items, to a file or as CSV."""
        from towerline.retrieval.list_files import stream, write_blocks

        if self.output:
            rows = write_blocks(blocks, self.output)
            err.print(f"Wrote {rows:,} rows for {count:,} {what} to {self.output}", soft_wrap=True)
            if self.as_json:
                print(json.dumps({"output": str(self.output), what: count, "rows": rows}))
        elif self.as_json:
            raise TowerlineError(f"--json for many {what} needs --output; a .jsonl file holds JSON")
        else:
            stream(blocks, sys.stdout.buffer, ".csv")


def with_list_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `ListFlags`, and passes them as its first argument."""
    shared = inspect.signature(ListFlags).parameters
    parameters = [*inspect.signature(command).parameters.values(), *shared.values()][1:]

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        command(ListFlags(**{name: values.pop(name) for name in shared}), **values)

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def split_each(texts: Repeated, flag: str, form: str, mark: str) -> list[tuple[str, str]]:
    """Splits at the first `=` or the last `:`, since the other side may hold the mark too."""
    pairs = [text.partition(mark) if mark == "=" else text.rpartition(mark) for text in texts or ()]
    for left, found, right in pairs:
        if not found:
            raise TowerlineError(f"{flag}: write '{left}{right}' as {form}")
    return [(left.strip(), right) for left, _, right in pairs]


def _selections(texts: Repeated, flag: str, key: str) -> list[dict[str, str]]:
    pairs = split_each(texts, flag, f"CONDITION:{key.upper()}", ":")
    return [{"where": condition, key: value} for condition, value in pairs]
