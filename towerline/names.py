"""Column names, which match however they are spelled."""

import re
import unicodedata


def spelling(name: str) -> str:
    """What is left of a column name without case, spaces and separators."""
    return re.sub(r"[\s_\-.\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())
