"""Column names, which match however they are spelled."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from towerline.errors import TowerlineError


def spelling(name: str) -> str:
    """What is left of a column name without case, spaces and separators."""
    return re.sub(r"[\s_\-.\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_columns(found: Sequence[str], wanted: Collection[str]) -> dict[str, int]:
    """The position among `found` of each wanted name that is there, however it is spelled."""
    positions = {}
    spelled = [spelling(name) for name in found]
    for name in wanted:
        exact = [n for n, other in enumerate(found) if other.strip() == name]
        near = exact or [n for n, other in enumerate(spelled) if other == spelling(name)]
        if len(near) > 1:
            raise TowerlineError(f"{len(near)} columns are named '{name}'; rename all but one")
        if near:
            positions[name] = near[0]
    return positions
