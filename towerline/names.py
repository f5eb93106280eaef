"""Matching column names regardless of case, spaces and separators."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from towerline.errors import TowerlineError


def spelling(name: str) -> str:
    """A name normalized for comparison: case-folded, without spaces and separators."""
    return re.sub(r"[\s_\-.\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_columns(found: Sequence[str], wanted: Collection[str]) -> dict[str, int]:
    """The position in `found` of each wanted name that it has. Exact matches are preferred."""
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
