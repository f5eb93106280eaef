"""What columns are usually called."""

import functools
import re

Vocabulary = frozenset[str]


def vocabulary(text: str) -> Vocabulary:
    return frozenset(text.split())


USER = vocabulary(
    "user customer cust person member account shopper buyer reviewer reader listener viewer player "
    "student learner subscriber profile household guest consumer uid username "
    "kunde kunden benutzer nutzer cliente usuario utilisateur utente klant"
)
VISITOR = vocabulary("visitor client cookie anonymous pseudo distinct")
SESSION = vocabulary("session visit")
ITEM_CODE = vocabulary("sku asin isbn ean upc gtin barcode iid aid")
ITEM = ITEM_CODE | vocabulary(
    "item product prod stock article movie film content video song track book game listing "
    "business recipe course post news lineitem "
    "artikel produkt producto articulo produit produto prodotto"
)
# The item of some logs, and only a fact about the item in others.
MAYBE_ITEM = vocabulary("artist album app show episode variant venue place hotel restaurant job ad")
IDENTIFIER = vocabulary("id no nr num number key code uuid guid hash idx sk uri nummer codigo")
ID_QUALIFIERS = vocabulary("unique hashed external internal parent master full line fk dim")
TITLE = vocabulary("name title description")
ITEM_TRAIT = TITLE | vocabulary("price brand genre")
VARIANT = vocabulary("variant variation size colour color option")
TIME = vocabulary("time timestamp ts date datetime dt at epoch when day created occurred unix utc")
NOT_EVENT_TIME = vocabulary(
    "birth born signup registered registration joined release released ship shipped shipping "
    "delivery delivered updated modified loaded ingested exported expiry due end first last "
    "previous cancelled canceled refunded returned fulfilled"
)
STEP = vocabulary("position pos order sequence seq step timeframe")
EVENT = vocabulary("event action behavior behaviour interaction activity")
KIND = vocabulary("type name kind")
QUANTITY = vocabulary("quantity qty unit menge cantidad quantité quantite quantidade aantal")
AMOUNT = vocabulary("amount total subtotal revenue sale price")
OUTCOME = QUANTITY - {"unit"} | vocabulary(
    "rating star score cnt count play click amount total subtotal revenue value sale duration "
    "dwell watched progress clicked purchased converted like liked label review feedback status "
    "refund refunded returned cancelled canceled discount coupon payment paid shipping tax "
    "reordered verified helpful sentiment ship delivery fulfillment fulfilment risk"
)
PURCHASE = vocabulary("invoice order transaction basket cart receipt")
OCCASION = PURCHASE | SESSION | vocabulary("request event row impression review message log")
QUALIFIERS = vocabulary(
    "user event order line item lineitem product play watch view time is has was second ms"
)
CONTEXT_NUMBER = vocabulary("hour weekday dow month temperature")
CODE = vocabulary(
    "zip zipcode postcode postal city region country occupation category brand store gender sex "
    "type group segment department aisle"
)
SETTING = vocabulary("device channel campaign platform source seller vendor merchant shop tag")
PERSONAL = vocabulary(
    "name firstname lastname surname username email mail phone address street password ip"
)
NAME_PARTS = vocabulary("first last full number e billing shipping contact")

_KNOWN = USER | VISITOR | ITEM | MAYBE_ITEM | EVENT | OCCASION | OUTCOME | QUANTITY | CODE
_KNOWN |= IDENTIFIER | ITEM_TRAIT | vocabulary("steam second thumb")
_ENDINGS = ("id", "type", "time", "date", "code", "no", "key", "name", "nr", "nummer")
# RecBole's headers state a type after each name.
_STATED_TYPE = re.compile(r":(token|float)(_seq)?$")


def stated_type(name: str) -> str | None:
    return found[0][1:] if (found := _STATED_TYPE.search(name)) else None


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`CustomerID`, `customer_ids` and `customerid:token` all give `customer` and `id`."""
    found: list[str] = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+", _STATED_TYPE.sub("", name)):
        word = word.lower()
        ends = [end for end in ("s", *_ENDINGS) if word.removesuffix(end) in _KNOWN]
        if word in _KNOWN or not ends:
            found.append(word)
        else:
            found += [word.removesuffix(ends[0])] + [ends[0]] * (ends[0] != "s")
    return tuple(found)


def mentions(name: str, subject: Vocabulary) -> bool:
    return not subject.isdisjoint(words(name))


def is_only(name: str, subject: Vocabulary, beside: Vocabulary = IDENTIFIER) -> bool:
    """Whether the name is the subject, with at most such words as `id` around it.

    A nested field may leave out the records around it: `properties.sku` is a `sku`.
    """
    path = name.split(".")
    tails = (set(words(".".join(path[start:]))) for start in range(len(path)))
    return any(tail & subject and tail <= subject | beside for tail in tails)
