"""What a request says besides its question: the list's rules, its page, and what to return."""

from typing import Annotated

from pydantic import Field

from towerline.config.lists import MOST_PLACES, ListRules, Several
from towerline.retrieval.queries import Ids
from towerline.strict import Strings

MOST_OFFSET = 10_000
MOST_FIELDS = 64


class Options(ListRules):
    """Rules that are given here add to those of the named list, and of `lists.default`."""

    allow: Ids | None = None
    """Only these items qualify. Ids that the model lacks are passed over."""
    deny: Ids = ()
    """These items do not qualify."""
    pin: Annotated[Ids, Field(max_length=MOST_PLACES), Several] = ()
    """Items that come first, in this order, where they qualify."""
    list: str | None = None
    """The name of a list in the settings."""
    offset: int = Field(default=0, ge=0, le=MOST_OFFSET)
    """How many places of the list to skip, for its later pages."""
    fields: Annotated[Strings, Field(max_length=MOST_FIELDS)] = ()
    """Item columns to return with each item."""
    explain: bool = False
    """Whether to say what did most to put each item there."""

    @property
    def rules_key(self) -> tuple:
        """Equal for options with the same rules."""
        filters = self.seen, self.where, self.allow, self.deny
        return self.list, *filters, (*self.max_per.items(),), self.boost, self.reserve, self.pin
