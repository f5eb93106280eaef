"""Parsing formatted numbers: decimal commas, thousands separators, currency signs and units."""

import pyarrow as pa
import pyarrow.compute as pc

from towerline.errors import TowerlineError

PLAIN = r"^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_NEGATIVE_IN_ACCOUNTS = r"^(?:\(([^-+]+)\)|([^-+]*\d)-)$"
_WITH_UNIT = r"^([-+]?)(?:\p{Sc}|[A-Z]{3})?([-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)[\p{Sc}\pL%°]{0,4}$"


def _strip_formatting(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.ascii_lower(text), word), digit, text)
    text = pc.replace_substring_regex(text, r"[\s'\x{2019}]", "")
    text = pc.replace_substring_regex(text, _NEGATIVE_IN_ACCOUNTS, r"-\1\2")
    return pc.replace_substring_regex(text, _WITH_UNIT, r"\1\2")


def _is_valid_with(bare: pa.Array, decimal: str) -> pa.Array:
    group = "," if decimal == "." else r"\."
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})"
    return pc.match_substring_regex(bare, rf"^[-+]?{whole}(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?$")


def decimal_mark(text: pa.Array, column: str, setting: str) -> str:
    """Detect a column's decimal mark. Raises an error if it is ambiguous or inconsistent."""
    if not pc.any(pc.match_substring(text, ",")).as_py():
        return "."
    bare = _strip_formatting(text)
    point, comma = _is_valid_with(bare, "."), _is_valid_with(bare, ",")
    only_point = text.filter(pc.and_not(point, comma))
    only_comma = text.filter(pc.and_not(comma, point))
    either = text.filter(pc.and_(pc.and_(point, comma), pc.match_substring(bare, ",")))
    if len(only_point) and len(only_comma):
        fault = f"has both {only_point[0].as_py()!r} and {only_comma[0].as_py()!r}"
    elif len(either) and not len(only_point) and not len(only_comma):
        fault = f"has {either[0].as_py()!r}, whose comma may mark decimals or thousands"
    else:
        return "," if len(only_comma) else "."
    raise TowerlineError(f'column \'{column}\' {fault}; set {setting} to "." or ","')


def read_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Parse to float64, with null for anything that is not a finite number."""
    plain = pc.match_substring_regex(text, PLAIN)
    if decimal == "," or not pc.all(plain, min_count=0).as_py():
        bare = _strip_formatting(text)
        ungrouped = pc.replace_substring(bare, "," if decimal == "." else ".", "")
        text = pc.if_else(
            _is_valid_with(bare, decimal), pc.replace_substring(ungrouped, ",", "."), bare
        )
        plain = pc.match_substring_regex(text, PLAIN)
    numbers = pc.if_else(plain, text, None).cast(pa.float64())
    return pc.if_else(pc.is_finite(numbers), numbers, None)
