"""Redacting notes, errors and logs, in which ingest quotes rows that it could not use.

Only what a message quotes is tested, since a user's id may also be a plain number or word.
"""

import ast
import re
from collections.abc import Container
from contextlib import suppress

REDACTED = "(a forgotten user)"
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_CELL = rf"[^=\n()]+={_QUOTED}"
_NAMED_CELLS = re.compile(rf"\({_CELL}(?:,{_CELL})*\)")
_RAW_ROW = re.compile(r"(?:(?<=than the header: )|(?<=than the header, such as )).+")
_SEPARATORS = r"[,;|\t]|::| and ", r"""[,;:|\s'"]"""
_CUT_AT = 60  # A quoted cell of this length may be the start of any longer id.


def redacted(message: str, forgotten: Container[str]) -> str:
    def in_raw_row(text: str) -> bool:
        cells = (cell for each in _SEPARATORS for cell in re.split(each, text.removesuffix(".")))
        return any(cell in forgotten for cell in cells)

    def in_named_cells(text: str) -> bool:
        cells = map(_unquoted, re.findall(_QUOTED, text))
        return any(cell in forgotten or len(cell) == _CUT_AT for cell in cells)

    for pattern, names_one in [
        (_RAW_ROW, lambda text: in_raw_row(text.replace(r"\t", "\t"))),
        (_NAMED_CELLS, in_named_cells),
        (re.compile(_QUOTED), lambda text: _unquoted(text) in forgotten),
    ]:
        for text in set(filter(names_one, pattern.findall(message))):
            message = message.replace(text, REDACTED)
    return message


def _unquoted(text: str) -> str:
    """Messages quote by `repr`, whose only escapes are these."""
    if re.fullmatch(r"""(?:[^\\]|\\[\\'"tnrxuU])*""", text):
        with suppress(SyntaxError, ValueError):
            return ast.literal_eval(text)
    return text[1:-1]
