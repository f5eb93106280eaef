"""The one kind of error that users are shown without a traceback."""

import difflib
from collections.abc import Collection


class TowerlineError(Exception):
    """Something the user can put right. The message names the file, column or setting."""


class UnreachableError(TowerlineError):
    """A connection failure or a transient error, which is worth retrying."""


def hint(name: str, known: Collection[str]) -> str:
    """For a message about an unknown name: the known one that is near it, or else all of them."""
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"the nearest is '{nearest[0]}'"
    return f"the known ones are {', '.join(known)}" if known else "there are none"
