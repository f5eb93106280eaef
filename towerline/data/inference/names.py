"""Keywords of common column names, and matching names against them."""

import functools
import re

Keywords = frozenset[str]


def keywords(text: str) -> Keywords:
    return frozenset(text.split())


USER = keywords(
    "user customer cust person member account shopper buyer reviewer reader listener viewer player "
    "student learner subscriber profile household guest consumer uid username "
    "kunde kunden benutzer nutzer cliente usuario utilisateur utente klant"
)
VISITOR = keywords("visitor client cookie anonymous pseudo distinct")
SESSION = keywords("session visit")
ITEM_CODE = keywords("sku asin isbn ean upc gtin barcode iid aid")
ITEM = ITEM_CODE | keywords(
    "item product prod stock article movie film content video song track book game listing "
    "business recipe course post news lineitem "
    "artikel produkt producto articulo produit produto prodotto"
)
# The item in some logs, and an attribute of the item in others.
MAYBE_ITEM = keywords("artist album app show episode variant venue place hotel restaurant job ad")
IDENTIFIER = keywords("id no nr num number key code uuid guid hash idx sk uri nummer codigo")
ID_QUALIFIERS = keywords("unique hashed external internal parent master full line fk dim")
TITLE = keywords("name title description")
ITEM_TRAIT = TITLE | keywords("price brand genre")
VARIANT = keywords("variant variation size colour color option")
TIME = keywords("time timestamp ts date datetime dt at epoch when day created occurred unix utc")
NOT_EVENT_TIME = keywords(
    "birth born signup registered registration joined release released ship shipped shipping "
    "delivery delivered updated modified loaded ingested exported expiry due end first last "
    "previous cancelled canceled refunded returned fulfilled"
)
STEP = keywords("position pos order sequence seq step timeframe")
EVENT = keywords("event action behavior behaviour interaction activity")
KIND = keywords("type name kind")
QUANTITY = keywords("quantity qty unit menge cantidad quantité quantite quantidade aantal")
AMOUNT = keywords("amount total subtotal revenue sale price")
OUTCOME = QUANTITY - {"unit"} | keywords(
    "rating star score cnt count play click amount total subtotal revenue value sale duration "
    "dwell watched progress clicked purchased converted like liked label review feedback status "
    "refund refunded returned cancelled canceled discount coupon payment paid shipping tax "
    "reordered verified helpful sentiment ship delivery fulfillment fulfilment risk"
)
PURCHASE = keywords("invoice order transaction basket cart receipt")
TRANSACTION = PURCHASE | SESSION | keywords("request event row impression review message log")
QUALIFIERS = keywords(
    "user event order line item lineitem product play watch view time is has was second ms"
)
CONTEXT_NUMBER = keywords("hour weekday dow month temperature")
CODE = keywords(
    "zip zipcode postcode postal city region country occupation category brand store gender sex "
    "type group segment department aisle"
)
SETTING = keywords("device channel campaign platform source seller vendor merchant shop tag")
PERSONAL = keywords(
    "name firstname lastname surname username email mail phone address street password ip"
)
NAME_PARTS = keywords("first last full number e billing shipping contact")

_KNOWN = USER | VISITOR | ITEM | MAYBE_ITEM | EVENT | TRANSACTION | OUTCOME | QUANTITY | CODE
_KNOWN |= IDENTIFIER | ITEM_TRAIT | keywords("steam second thumb")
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


def mentions(name: str, subject: Keywords) -> bool:
    return not subject.isdisjoint(words(name))


def is_only(name: str, subject: Keywords, qualifiers: Keywords = IDENTIFIER) -> bool:
    """Whether the name consists of a `subject` word and, optionally, `qualifiers`.

    The parents of a nested field are optional: `properties.sku` matches `sku`.
    """
    path = name.split(".")
    tails = (set(words(".".join(path[start:]))) for start in range(len(path)))
    return any(tail & subject and tail <= subject | qualifiers for tail in tails)
