"""Made-up rows in the layouts of well-known exports, each with the schema that reads it rightly."""

import uuid
import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tests.data.logs import START

ROWS = 900
_random = np.random.default_rng(0)
# Three lines to an order, and five orders to a user on average.
order = pd.Series(np.arange(ROWS) // 3)
line = pd.Series(np.arange(ROWS) % 3)
user = order.map(dict(enumerate(_random.integers(1, 61, ROWS))))
item = (order.map(dict(enumerate(_random.integers(0, 40, ROWS)))) + 7 * line) % 40 + 1
ordered = START + order * 9000
seconds = ordered + line * 20


def draw(values, shares=None, per=None):
    """A random value for each row, or for each value of `per`."""
    # Seeded by its arguments, so that no draw depends on which tests were collected.
    random = np.random.default_rng(zlib.crc32(repr((list(values), shares)).encode()))
    drawn = pd.Series(random.choice(np.array(values, object), ROWS, p=shares))
    return drawn if per is None else per.map(drawn)


def text(pattern, *columns):
    return pd.Series([pattern.format(*row) for row in zip(*columns, strict=True)])


def dates(pattern="%Y-%m-%d %H:%M:%S", at=seconds):
    return pd.to_datetime(at, unit="s").dt.strftime(pattern)


def uuids(numbers):
    return numbers.map(lambda number: str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))))


def stars(*values):
    """Ratings that lean to the top of their scale."""
    shares = np.arange(1.0, len(values) + 1)
    return draw(values, shares / shares.sum())


def flag(share, on=1, off=0):
    return draw([on, off], [share, 1 - share])


def log(**columns):
    return pd.DataFrame({"user_id": user, "item_id": item, "timestamp": seconds, **columns})


title, price, email = text("Plain thing {}", item), item * 1.25, text("b{}@example.com", user)
count, variant = draw([1, 2, 3]), item * 10 + draw([1, 2, 3])
device = draw(["mobile", "desktop"], per=order)
paid = draw(["paid", "voided", "refunded", "partially_refunded"], [0.7, 0.1, 0.1, 0.1], per=order)
funnel = draw([0, 1, 2, 3, 4], [0.4, 0.2, 0.1, 0.1, 0.2])


def steps(*names):
    return funnel.map(lambda step: names[step % len(names)])


@dataclass
class Export:
    """`roles` are the user, item, timestamp, order and event type, with - for none."""

    columns: dict
    roles: str
    ignore: list = field(default_factory=list)
    dislike: list = field(default_factory=list)
    context: list = field(default_factory=list)
    user_features: list = field(default_factory=list)


EXPORTS = {
    "shopify": Export(
        {
            "Name": text("#{}", order + 1000),
            "Email": email,
            "Financial Status": paid.where(line == 0),
            "Paid at": dates(at=ordered + 60).where((line == 0) & (paid == "paid")),
            "Fulfillment Status": draw(["fulfilled", "unfulfilled"], per=order).where(line == 0),
            "Total": (order * 1.5).where(line == 0),
            "Shipping Method": draw(["Standard", "Express"], per=order).where(line == 0),
            "Created at": dates("%Y-%m-%d %H:%M:%S -0400", ordered),
            "Lineitem quantity": count,
            "Lineitem name": title,
            "Lineitem price": price,
            "Lineitem sku": text("SK{}", item),
            "Lineitem fulfillment status": draw(["fulfilled", "pending"]),
            "Billing Name": text("Ann No{}", user).where(line == 0),
            "Billing Street": text("{} High Street", user).where(line == 0),
            "Cancelled at": dates(at=ordered + 99).where((line == 0) & (paid == "voided")),
            "Refunded Amount": (paid == "refunded").astype(int).where(line == 0) * 20,
            "Vendor": text("maker{}", item % 4),
            "Id": (order + 5_000_000).where(line == 0),
            "Risk Level": draw(["Low", "High"], per=order).where(line == 0),
        },
        "Email, Lineitem sku, Created at, -, -",
        ignore=["Financial Status=voided", 'Cancelled at!=""'],
        dislike=["Financial Status=refunded"],
    ),
    "woocommerce": Export(
        {
            "Order Number": order,
            "Order Status": draw(
                ["wc-completed", "wc-cancelled", "wc-failed"], [0.8, 0.1, 0.1], order
            ),
            "Order Date": dates(at=ordered),
            "First Name (Billing)": text("Name{}", user),
            "Email (Billing)": email,
            "Payment Method Title": draw(["Card", "Cash"], per=order),
            "SKU": text("SK{}", item),
            "Item #": line + 1,
            "Item Name": title,
            "Quantity (- Refund)": count,
            "Item Cost": price,
        },
        "Email (Billing), SKU, Order Date, -, -",
        ignore=["Order Status=wc-cancelled|wc-failed"],
    ),
    "woocommerce tables": Export(
        {
            "order_item_id": pd.Series(range(ROWS)),
            "order_id": order,
            "product_id": item,
            "variation_id": variant,
            "customer_id": user.where(order % 4 > 0, 0),
            "date_created": dates(at=ordered),
            "product_qty": flag(0.05, -1, 1),
            "product_net_revenue": price * count,
        },
        "customer_id, product_id, date_created, -, -",
        ignore=["customer_id=0"],
        dislike=["product_qty<0"],
    ),
    "ga4": Export(
        {
            "event_date": dates("%Y%m%d"),
            "event_timestamp": seconds * 10**6,
            "event_name": steps("view_item", "view_item_list", "purchase", "refund", "page_view"),
            "event_previous_timestamp": (seconds - 5) * 10**6,
            "user_id": user.where(user < 10),
            "user_pseudo_id": text("{}.1700000000", user),
            "user_first_touch_timestamp": (START - user) * 10**6,
            "ga_session_id": ordered,
            "device.category": device,
            "items.item_id": text("p{}", item).where(funnel < 4),
            "items.item_name": title.where(funnel < 4),
            "items.item_variant": draw(["S", "M", "(not set)"]).where(funnel < 4),
        },
        "user_pseudo_id, items.item_id, event_timestamp, -, event_name",
        ignore=["event_name=view_item_list", "event_name=page_view"],
        dislike=["event_name=refund"],
        context=["device.category"],
    ),
    "segment": Export(
        {
            "messageId": uuids(pd.Series(range(ROWS))),
            "anonymousId": uuids(user),
            "userId": user.where(user > 10),
            "type": "track",
            "event": steps("Product Viewed", "Product Added", "Product Removed", "Order Refunded"),
            "originalTimestamp": dates(at=seconds - 1),
            "sentAt": dates(at=seconds + 1),
            "receivedAt": dates(at=seconds + 2),
            "timestamp": dates(),
            "properties.product_id": item,
            "properties.sku": variant,
            "context.page.path": text("/p/{}?from={}", item, draw(["home", "search"])),
            "context.ip": text("10.0.{}.{}", user, order % 2),
        },
        "userId, properties.product_id, timestamp, -, event",
        ignore=["event=Product Removed"],
        dislike=["event=Order Refunded"],
    ),
    "personalize": Export(
        {
            "USER_ID": user,
            "ITEM_ID": item,
            "TIMESTAMP": seconds,
            "EVENT_TYPE": steps("watch", "rating"),
            "EVENT_VALUE": stars(1, 2, 3, 4, 5).where(funnel % 2 == 1),
            "IMPRESSION": text("{}|{}|{}", item, item + 1, draw([3, 4, 5])),
        },
        "USER_ID, ITEM_ID, TIMESTAMP, -, EVENT_TYPE",
        dislike=["EVENT_VALUE<=2"],
    ),
    "recbole": Export(
        {
            "user_id:token": user,
            "item_id:token": item,
            "rating:float": stars(1, 2, 3, 4, 5),
            "timestamp:float": seconds,
        },
        "user_id:token, item_id:token, timestamp:float, -, -",
        dislike=["rating:float<=2"],
    ),
    "movielens": Export(
        {"userId": user, "movieId": item, "rating": stars(0.5, 1, 2.5, 4, 5), "timestamp": seconds},
        "userId, movieId, timestamp, -, -",
        dislike=["rating<=2"],
    ),
    "last.fm tags": Export(
        {"userID": user, "artistID": item, "tagID": draw(range(50)), "timestamp": seconds * 1000},
        "userID, artistID, timestamp, -, -",
        context=["tagID"],
    ),
    "last.fm scrobbles": Export(
        {
            "userid": text("user_{:06}", user),
            "timestamp": dates("%Y-%m-%dT%H:%M:%SZ"),
            "artist-id": uuids(item // 4),
            "artist-name": text("Band {}", item // 4),
            "track-id": uuids(item).where(item % 10 > 0),
            "track-name": title,
        },
        "userid, track-id, timestamp, -, -",
    ),
    "retailrocket": Export(
        {
            "timestamp": seconds * 1000,
            "visitorid": user,
            "event": steps("view", "addtocart", "transaction"),
            "itemid": item,
            "transactionid": order.where(funnel == 2),
        },
        "visitorid, itemid, timestamp, -, event",
    ),
    "instacart": Export(
        {
            "order_id": order * 7919 % 1009,
            "product_id": item,
            "add_to_cart_order": line + 1,
            "reordered": flag(0.6),
            "user_id": user,
            "order_number": order.groupby(user).rank(method="dense").astype(int),
            "order_dow": order % 7,
            "order_hour_of_day": order % 24,
            "days_since_prior_order": order % 30,
        },
        "user_id, product_id, -, order_number, -",
        context=["order_dow", "order_hour_of_day"],
    ),
    "h&m": Export(
        {
            "t_dat": dates("%Y-%m-%d"),
            "customer_id": uuids(user),
            "article_id": text("0{}001", item),
            "price": price / 1000,
            "sales_channel_id": draw([1, 2], per=order),
        },
        "customer_id, article_id, t_dat, -, -",
        context=["sales_channel_id"],
    ),
    "olist": Export(
        {
            "order_id": uuids(order),
            "customer_id": uuids(order + 1000),
            "customer_unique_id": uuids(user),
            "order_status": draw(["delivered", "shipped", "canceled"], [0.8, 0.1, 0.1], order),
            "order_purchase_timestamp": dates(at=ordered),
            "order_approved_at": dates(at=ordered + 600),
            "order_delivered_customer_date": dates(at=ordered + 500_000),
            "order_item_id": line + 1,
            "product_id": uuids(item + 5000),
            "seller_id": uuids(item % 7),
            "freight_value": order * 0.1,
            "review_score": order.map(stars(1, 2, 3, 4, 5)),
        },
        "customer_unique_id, product_id, order_purchase_timestamp, -, -",
        ignore=["order_status=canceled"],
        dislike=["review_score<=2"],
    ),
    "book-crossing": Export(
        {
            "User-ID": user,
            "ISBN": text("0{}X", item),
            "Book-Rating": stars(*range(1, 11)) * flag(0.4),
        },
        "User-ID, ISBN, -, -, -",
        dislike=["Book-Rating=1|2|3|4"],
    ),
    "goodreads": Export(
        {
            "user_id": uuids(user),
            "book_id": item,
            "review_id": uuids(pd.Series(range(ROWS))),
            "is_read": flag(0.5, True, False),
            "rating": stars(1, 2, 3, 4, 5) * flag(0.5),
            "date_added": dates("%a %b %d %H:%M:%S -0700 %Y"),
            "date_updated": dates("%a %b %d %H:%M:%S -0700 %Y", seconds + 900),
            "read_at": dates("%a %b %d %H:%M:%S -0700 %Y", seconds + 90).where(line == 0),
        },
        "user_id, book_id, date_added, -, -",
        dislike=["rating=1|2"],
    ),
    "anime": Export(
        {"user_id": user, "anime_id": item, "rating": stars(*range(1, 11)).where(line > 0, -1)},
        "user_id, anime_id, -, -, -",
        dislike=["rating=1|2|3|4"],
    ),
    "amazon reviews": Export(
        {
            "overall": stars(1.0, 2.0, 3.0, 4.0, 5.0),
            "vote": draw([2, 3, 4, 5, None]),
            "verified": flag(0.9, True, False),
            "reviewTime": dates("%m %d, %Y"),
            "reviewerID": text("A{}", user),
            "asin": text("B0{}", item),
            "reviewerName": text("Ann No{}", user),
            "summary": text("Said {} things", pd.Series(range(ROWS))),
            "unixReviewTime": seconds // 86_400 * 86_400,
        },
        "reviewerID, asin, unixReviewTime, -, -",
        dislike=["overall<=2"],
    ),
    "yelp": Export(
        {
            "review_id": uuids(pd.Series(range(ROWS))),
            "user_id": user,
            "business_id": item,
            "stars": stars(1, 2, 3, 4, 5),
            "useful": draw([0, 1, 2]),
            "date": dates(),
        },
        "user_id, business_id, date, -, -",
        dislike=["stars<=2"],
    ),
    "steam": Export(
        {
            "app_id": item * 10,
            "helpful": draw([0, 1, 2]),
            "date": dates("%Y-%m-%d"),
            "is_recommended": flag(0.85, True, False),
            "hours": draw([0.5, 12.1, 300]),
            "user_id": user,
            "review_id": pd.Series(range(ROWS)),
        },
        "user_id, app_id, date, -, -",
        dislike=["is_recommended=false"],
    ),
    "steam hours": Export(
        {"user": user, "game": title, "behavior": steps("purchase", "play"), "value": count},
        "user, game, -, -, behavior",
    ),
    "yoochoose buys": Export(
        {
            "Session ID": order,
            "Timestamp": dates("%Y-%m-%dT%H:%M:%S.000Z"),
            "Item ID": item,
            "Price": (item * 100).where(order > 150, 0),
            "Quantity": count.where(order > 150, 0),
        },
        "Session ID, Item ID, Timestamp, -, -",
    ),
    "rees46": Export(
        {
            "event_time": dates("%Y-%m-%d %H:%M:%S UTC"),
            "event_type": steps("view", "cart", "remove_from_cart", "purchase"),
            "product_id": item,
            "category_id": item % 5,
            "brand": text("maker{}", item % 4),
            "price": price,
            "user_id": user,
            "user_session": uuids(order),
        },
        "user_id, product_id, event_time, -, event_type",
        ignore=["event_type=remove_from_cart"],
    ),
    "dunnhumby": Export(
        {
            "household_key": user,
            "BASKET_ID": order + 26_984_851_472,
            "DAY": order + 1,
            "PRODUCT_ID": item,
            "QUANTITY": count - 1,
            "SALES_VALUE": price * count,
            "STORE_ID": draw([364, 31_742], per=order),
            "RETAIL_DISC": draw([0, -0.6]),
            "TRANS_TIME": 900 + order % 50,
            "WEEK_NO": order // 4 + 1,
        },
        "household_key, PRODUCT_ID, -, DAY, -",
        context=["STORE_ID"],
    ),
    "kuairec": Export(
        {
            "user_id": user,
            "video_id": item,
            "play_duration": draw(range(1000, 9000)),
            "video_duration": item * 300,
            "time": dates("%Y-%m-%d %H:%M:%S.378"),
            "date": dates("%Y%m%d.0"),
            "timestamp": seconds + 0.378,
            "watch_ratio": draw([0.2, 1.1, 2.5]),
        },
        "user_id, video_id, time, -, -",
    ),
    "kuairand": Export(
        {
            "user_id": user,
            "video_id": item,
            "date": dates("%Y%m%d"),
            "hourmin": dates("%H00"),
            "time_ms": seconds * 1000,
            "is_click": flag(0.4),
            "is_like": flag(0.03),
            "is_hate": flag(0.01),
            "long_view": flag(0.3),
        },
        "user_id, video_id, time_ms, -, -",
        ignore=["is_click=0"],
        dislike=["is_hate=1"],
        context=["hourmin"],
    ),
    "mind": Export(
        {
            "impression_id": order,
            "user_id": text("U{}", user),
            "time": dates("%m/%d/%Y %I:%M:%S %p", ordered),
            "news_id": text("N{}", item),
            "label": flag(0.1),
        },
        "user_id, news_id, time, -, -",
        ignore=["label=0"],
    ),
    "taobao": Export(
        {
            "user": user,
            "time_stamp": seconds,
            "btag": steps("pv", "cart", "fav", "buy"),
            "item": item,
        },
        "user, item, time_stamp, -, btag",
    ),
    "otto": Export(
        {
            "session": order,
            "aid": item,
            "ts": seconds * 1000,
            "type": steps("clicks", "carts", "orders"),
        },
        "session, aid, ts, -, type",
    ),
    "superstore": Export(
        {
            "Row ID": pd.Series(range(ROWS)),
            "Order ID": text("CA-{}", order),
            "Order Date": dates("%m/%d/%Y", ordered),
            "Ship Date": dates("%m/%d/%Y", ordered + 300_000),
            "Ship Mode": draw(["First Class", "Same Day"], per=order),
            "Customer ID": text("CG-{}", user),
            "Customer Name": text("Ann No{}", user),
            "Segment": draw(["Consumer", "Corporate"], per=user),
            "Product ID": text("FUR-{}", item),
            "Product Name": title,
            "Sales": price * count,
            "Quantity": count,
            "Profit": draw([-3.5, 12.0]),
            "Returned": draw(["Yes", None], [0.1, 0.9], per=order),
        },
        "Customer ID, Product ID, Order Date, -, -",
        dislike=["Returned=Yes"],
        user_features=["Segment"],
    ),
}
