"""What the values of an event type or a status usually mean."""

import re
from typing import Literal

from towerline.data.inference import names

ConditionKey = Literal["ignore", "dislike"]

_NEGATIVE = re.compile(
    r"\b(dislike[ds]?|hated?|thumbs? ?down|down ?vot\w+|vot\w+ down|hid(e|den)|negative"
    r"|not (interested|recommend\w*|for me|like\w*)|uninterested"
    r"|return(s|ed)?|refund(s|ed)?|chargeback|credit (note|memo))\b"
    r"|^(down|bad|very bad|poor|terrible|awful|👎.*)$"
)
_NO_INTEREST = re.compile(
    r"\b(cancel\w*|void(ed)?|fail\w+|fail|declined|rejected|denied|expired|fraud\w*|trash\w*|spam"
    r"|impression\w*|shown|expos\w+|skip\w*|remov\w+|delet\w+|undo|dismiss\w*|ignored"
    r"|un(like|dislike|follow|sub|fav|save|click)\w*|(no|not|non) ?click\w*"
    r"|view (item list|promotion)|list viewed)\b"
)
# Partial refunds, refused returns and returning visitors are not negative feedback.
_NOT_NEGATIVE = re.compile(
    r"\b(partial\w*|partly|(no|not|non) (return|refund|cancel)\w*|policy"
    r"|return (visit\w*|user|customer|to))\b"
)
_POSITIVE = re.compile(
    r"\b(view\w*|pv|click\w*|play\w*|watch\w*|listen\w*|read|detail|sale|sold|complete\w*|success\w*"
    r"|delivered|shipped|positive|love\w*|up|upvote\w*|good|recommended)\b|👍"
)
# The first entry with a stem that starts one of the type's words gives its weight.
_WEIGHTS = [
    (4, "purchas buy bought order transaction paid conver sale"),
    (
        2,
        "cart basket addto added checkout save wish fav like bookmark follow share comment subscri",
    ),
]


def _text(label: str) -> str:
    return " ".join(names.words(label)) or label


def schema_key(label: str) -> ConditionKey | None:
    """Whether rows with this label belong under `ignore`, under `dislike`, or neither."""
    text = _text(label)
    if _NOT_NEGATIVE.search(text):
        return None
    # Checked first, because "remove dislike" and "return rejected" negate their other word.
    if _NO_INTEREST.search(text):
        return "ignore"
    return "dislike" if _NEGATIVE.search(text) else None


def shows_interest(label: str) -> bool:
    return not schema_key(label) and (
        default_weight(label) > 1 or bool(_POSITIVE.search(_text(label)))
    )


def default_weight(event_type: str) -> int:
    for weight, stems in _WEIGHTS:
        if any(word.startswith(tuple(stems.split())) for word in names.words(event_type)):
            return weight
    return 1
