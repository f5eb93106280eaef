"""What columns and event types are usually called."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


USER = _words(
    "user customer cust person member visitor account client shopper buyer reviewer reader "
    "listener player student subscriber profile uid username"
)
SESSION = _words("session cookie anonymous visit")
ITEM = _words(
    "item product prod stock sku asin isbn article movie film content video song track book game "
    "listing business recipe course post iid"
)
IDENTIFIER = _words("id ids no nr num number key code uuid guid hash idx sk")
TIME = _words("time timestamp ts date datetime dt at epoch when day created occurred")
NOT_EVENT_TIME = _words(
    "birth born signup registered registration joined release released ship shipped shipping "
    "delivery delivered updated modified loaded ingested exported expiry due end first last"
)
ORDER = _words("position pos order sequence seq step")
EVENT = _words("event action behavior behaviour interaction activity")
KIND = _words("type name kind")
OUTCOME = _words(
    "rating stars score quantity qty cnt count plays clicks amount total subtotal revenue value "
    "duration dwell watched progress clicked purchased converted liked label review feedback "
    "status refund refunded returned discount payment shipping tax"
)
OCCASION = _words("invoice order transaction basket cart receipt request event row") | SESSION
QUALIFIERS = _words("user event order line item play watch view time is has was seconds ms")
NAME_PARTS = _words("first last full number e")
CONTEXT_NUMBER = _words("hour weekday dow month temperature")
CODE = _words(
    "zip zipcode postcode postal city region country occupation category brand store gender sex "
    "type group segment department aisle"
)
PERSONAL = _words("name firstname lastname surname email mail phone address street password ip")

# The first entry with a stem that starts one of the type's words gives its weight.
_WEIGHTS = [
    (0, "cancel refund return remov dislike unlike unfollow unsub delet skip impression hide"),
    (4, "purchas buy bought order transaction paid conver"),
    (2, "cart basket addto checkout save wish fav like bookmark follow share comment subscri"),
]
_ALL = USER | SESSION | ITEM | EVENT | OCCASION


def words(name: str) -> list[str]:
    """`CustomerID`, `customer_id` and `customerid` all give `customer` and `id`."""
    found = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+", name):
        word = word.lower()
        ends = [end for end in ("id", "type", "time", "date") if word.removesuffix(end) in _ALL]
        joined = ends and word not in _ALL
        found += [word.removesuffix(ends[0]), ends[0]] if joined else [word]
    return found


def mentions(name: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(name))


def is_only(name: str, subject: frozenset[str], beside: frozenset[str] = IDENTIFIER) -> bool:
    """Whether the name is the subject, with at most such words as `id` around it."""
    return mentions(name, subject) and set(words(name)) <= subject | beside


def usual_weight(event_type: str) -> int:
    for weight, stems in _WEIGHTS:
        if any(word.startswith(tuple(stems.split())) for word in words(event_type)):
            return weight
    return 1
