"""The rules of a list, as settings, requests and flags give them."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from towerline.errors import TowerlineError, hint
from towerline.strict import StrictModel, Strings, one_or_several

DEFAULT = "default"
MOST_CONDITIONS, MOST_CAPS, MOST_BOOSTS, MOST_RESERVES, MOST_PLACES = 1_000, 8, 6, 8, 100
MOST_CONDITIONS_IN_A_RULE = 8

Seen = Literal["exclude", "allow", "only"]


def _well_formed(conditions: tuple[str, ...]) -> tuple[str, ...]:
    from towerline.conditions import Condition

    try:
        for text in conditions:
            Condition.parse(text)
    except TowerlineError as error:
        raise ValueError(str(error)) from None
    return conditions


def _whole_number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Several = BeforeValidator(one_or_several)
_Selection = Annotated[
    Strings,
    Field(min_length=1, max_length=MOST_CONDITIONS_IN_A_RULE),
    AfterValidator(_well_formed),
]
_Ids = Annotated[
    tuple[Annotated[str, BeforeValidator(_whole_number_as_text)], ...], Field(fail_fast=True)
]


class Boost(StrictModel):
    where: _Selection
    by: float = Field(ge=1e-6, le=1e6)
    """Multiplies the odds of the items that meet every condition. Under 1 buries them."""


class Reserve(StrictModel):
    where: _Selection
    places: int = Field(ge=1, le=MOST_PLACES)
    """How many places go to items that meet every condition."""


class ListRules(StrictModel):
    """An item qualifies when it is in the catalogue and passes `seen`, `where`, `allow` and `deny`.

    The other rules arrange the items that qualify.
    """

    seen: Seen | None = None
    """Whether the user's own items qualify, or only those. By default, as stored with the model."""
    where: Annotated[Strings, Field(max_length=MOST_CONDITIONS), AfterValidator(_well_formed)] = ()
    """Conditions on item columns, such as `category=shoes|boots` or `price<=20`."""
    allow: _Ids | None = None
    """Only these items qualify. Ids that the model lacks are passed over."""
    deny: _Ids = ()
    """These items do not qualify."""
    max_per: dict[str, Annotated[int, Field(ge=1)]] = Field(
        default_factory=dict, max_length=MOST_CAPS
    )
    """By item column, how many of a list's items may share one value."""
    boost: Annotated[tuple[Boost, ...], Field(max_length=MOST_BOOSTS), Several] = ()
    """Each has `where`, and `by`, which multiplies those items' odds."""
    reserve: Annotated[tuple[Reserve, ...], Field(max_length=MOST_RESERVES), Several] = ()
    """Each has `where`, and how many `places` near the top go to such items."""
    pin: Annotated[_Ids, Field(max_length=MOST_PLACES), Several] = ()
    """Items that come first, in this order, where they qualify."""

    def plus(self, other: ListRules) -> Self:
        """Both sets of rules. `other` can change `seen`, and can loosen nothing else."""
        allow = self.allow if other.allow is None else other.allow
        if self.allow is not None and other.allow is not None:
            allow = tuple(set(self.allow).intersection(other.allow))
        caps = {name: min(n, self.max_per.get(name, n)) for name, n in other.max_per.items()}
        joined = {
            name: tuple(dict.fromkeys(getattr(self, name) + getattr(other, name)))
            for name in ("where", "deny", "boost", "reserve", "pin")
        }
        changed = {"seen": other.seen or self.seen, "allow": allow, "max_per": self.max_per | caps}
        for name, most in ("boost", MOST_BOOSTS), ("reserve", MOST_RESERVES), ("pin", MOST_PLACES):
            if len(joined[name]) > most:
                raise TowerlineError(
                    f"{name}: at most {most}, with those that the list has already"
                )
        return self.model_copy(update=joined | changed)

    def check(self, columns: Mapping[str, str]) -> None:
        """Refuse a rule that does not fit these item columns, given with their types."""
        from towerline.conditions import Condition

        for rule, text in self._conditions():
            condition = Condition.parse(text)
            kind = usable_type(condition.column, columns, rule)
            try:
                if kind == "number":
                    condition.numbers()
                elif condition.compares:
                    raise TowerlineError(
                        f"'{condition.operator}' needs a number column, and '{condition.column}' "
                        f"is of type {kind}"
                    )
            except TowerlineError as error:
                raise TowerlineError(f"{rule}: {error}") from None
        for name in self.max_per:
            usable_type(name, columns, "max_per")

    def _conditions(self) -> Iterator[tuple[str, str]]:
        yield from (("where", text) for text in self.where)
        yield from (("boost", text) for rule in self.boost for text in rule.where)
        yield from (("reserve", text) for rule in self.reserve for text in rule.where)


Lists = dict[str, ListRules]


def usable_type(name: str, columns: Mapping[str, str], rule: str) -> str:
    if name not in columns:
        raise TowerlineError(f"{rule}: no item column '{name}'; {hint(name, columns)}")
    if columns[name] == "vector":
        raise TowerlineError(f"{rule}: '{name}' is a vector, which lists cannot use")
    return columns[name]


def rules_of(lists: Lists, name: str | None) -> ListRules:
    """The default rules, plus those of a named list."""
    default = lists.get(DEFAULT, ListRules())
    if name in (None, DEFAULT):
        return default
    if name not in lists:
        known = hint(str(name), lists) if lists else "the settings name no lists"
        raise TowerlineError(f"list: no list '{name}'; {known}")
    return default.plus(lists[name])


def check_lists(lists: Lists, columns: Mapping[str, str]) -> None:
    for name, rules in lists.items():
        try:
            rules.check(columns)
            rules_of(lists, name)
        except TowerlineError as error:
            raise TowerlineError(f"lists.{name}.{error}") from None
    if rules_of(lists, None).seen == "only":
        raise TowerlineError(
            "lists.default.seen: 'only' would leave new users without any list; use a named list"
        )
