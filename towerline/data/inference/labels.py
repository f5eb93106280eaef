"""What the values of an event type or a status usually mean."""

import re
from typing import Literal

from towerline.data.inference import names

Verdict = Literal["ignore", "dislike"]

_AGAINST = re.compile(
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
# A part refunded, a return refused or a visitor who returns says nothing against the item.
_NOT_AGAINST = re.compile(
    r"\b(partial\w*|partly|(no|not|non) (return|refund|cancel)\w*|policy"
    r"|return (visit\w*|user|customer|to))\b"
)
_FOR = re.compile(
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


def verdict(label: str) -> Verdict | None:
    """Whether a row with this label says nothing, or speaks against its item."""
    text = _text(label)
    if _NOT_AGAINST.search(text):
        return None
    # "Remove dislike" and "return rejected" take back what their other word says.
    if _NO_INTEREST.search(text):
        return "ignore"
    return "dislike" if _AGAINST.search(text) else None


def shows_interest(label: str) -> bool:
    return not verdict(label) and (usual_weight(label) > 1 or bool(_FOR.search(_text(label))))


def usual_weight(event_type: str) -> int:
    for weight, stems in _WEIGHTS:
        if any(word.startswith(tuple(stems.split())) for word in names.words(event_type)):
            return weight
    return 1
