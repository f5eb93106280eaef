"""Detecting a rating column, its scale, and the threshold for a dislike."""

import pandas as pd

from towerline.data.inference import names
from towerline.data.inference.dependencies import row_pairs
from towerline.data.inference.log import SampledLog
from towerline.data.inference.scan import ColumnScan
from towerline.data.inference.suggestions import Suggestion, as_numbers, one_of

_RATING = names.keywords("rating rated star overall")
# A score is a rating only on the scales that ratings most often have.
_SCORE = names.keywords("score feedback")
_QUALIFIERS = names.USER | names.ITEM | names.MAYBE_ITEM | _SCORE
_QUALIFIERS |= names.keywords("review my your given value event")
_RATED_TYPE = _RATING | {"rate", "review"}
_TOPS = (3, 4, 5, 6, 7, 10, 20, 100)
# Two stars of five. The middle of a scale is no dislike.
_LOW = 0.4
# Ratings skew high, so a column of mostly low values is not a rating.
_MOST_LOW = 0.65


def is_rating(name: str, log: SampledLog) -> bool:
    return names.is_only(name, _RATING | _SCORE, _QUALIFIERS) or _is_value_of_ratings(name, log)


def _is_value_of_ratings(name: str, log: SampledLog) -> bool:
    """Whether this is an `event_value`, and some of the event types are ratings."""
    kind = log.roles.get("event_type")
    if not kind or not names.is_only(name, frozenset({"value"}), names.EVENT):
        return False
    return any(names.mentions(label, _RATED_TYPE) for label in log.rows[kind].dropna().unique())


def low_ratings(name: str, log: SampledLog, scan: ColumnScan) -> list[Suggestion]:
    rated, values = scan.rows, scan.values(name)
    if mixed := _is_value_of_ratings(name, log):
        kinds = rated[log.roles["event_type"]].fillna("")
        rated = rated[kinds.map(lambda label: names.mentions(label, _RATED_TYPE)).astype(bool)]
        values = list(rated[name].dropna().unique())
    levels = _levels(values)
    ratings = rated[name].map(levels).dropna()
    if len(ratings) <= rated[name].isin(values).sum() / 2 or levels.nunique() < 2:
        return []
    if whose := _average_of(name, log, levels):
        return [Suggestion(name, f"it looks like the {whose}'s average, not one user's verdict")]
    named_rating = mixed or names.mentions(name, _RATING)
    suggestion = _threshold(name, levels, ratings, named_rating)
    if mixed and suggestion and suggestion.schema_key:
        others = scan.rows.drop(rated.index)
        if suggestion.matches(others).any():
            return [
                Suggestion(name, "low ratings still count, as other events have the same values")
            ]
    return [suggestion] if suggestion else []


def _levels(values: list[str]) -> pd.Series:
    """The number in each rating, also where it is written `4 stars`, `4/5` or `★★★★☆`."""
    text = pd.Series(values, values, dtype="str")
    leading = text.str.extract(r"(?i)^(\d+(?:[.,]\d)?) ?(?:/ ?\d+$|out of|star|- )")[0].fillna("")
    stars = text.str.count("[★⭐]").where(lambda count: count > 0)
    return as_numbers(values).fillna(as_numbers(leading).set_axis(values)).fillna(stars).dropna()


def _average_of(name: str, log: SampledLog, levels: pd.Series) -> str | None:
    """ "item" or "user" if the column looks like an average rating of that entity."""
    rows = log.pairs.assign(**{name: log.pairs[name].map(_levels_of(log.pairs[name]))})
    item_tested = False
    for side in ("item", "user"):
        pairs = row_pairs(rows, log.roles[side], name)
        if len(pairs) >= 10 and rows[name].var() > 0:
            within = ((pairs["one"] - pairs["other"]) ** 2).mean() / 2
            if within < 0.1 * rows[name].var():
                return side
            item_tested |= side == "item"
    # People give whole or half stars.
    return "item" if not item_tested and (levels * 2 % 1 != 0).mean() > 0.5 else None


def _levels_of(column: pd.Series) -> pd.Series:
    return _levels(list(column.dropna().unique()))


def _threshold(
    name: str, levels: pd.Series, ratings: pd.Series, named_rating: bool
) -> Suggestion | None:
    if set(levels) == {0, 1}:
        if not named_rating:
            return None
        zero = one_of(levels.index[levels == 0])
        if (ratings == 0).mean() > _MOST_LOW:
            return Suggestion(name, "most rows have it, so it marks no interest", "ignore", zero)
        return Suggestion(name, "a thumb down", "dislike", zero)
    unrated = _unrated(levels, ratings)
    scale, given = levels[~levels.isin(unrated)], ratings[~ratings.isin(unrated)]
    if scale.nunique() < 2 or scale.max() > _TOPS[-1] or scale.max() <= 0:
        return None
    if scale.min() < 0:
        if -scale.min() > 2 * scale.max() or not (named_rating or scale.max() <= 2):
            return None
        low, test, span = scale < 0, "<0", f"from {scale.min():g} to {scale.max():g}"
    else:
        top = _top(scale)
        if not named_rating and (top not in (5, 10) or (scale * 2 % 1).any()):
            return None
        limit = _LOW * top if top == 1 else int(_LOW * top)
        low, test, span = scale <= limit, f"<={limit:g}", f"up to {top}"
    counts = given.value_counts().sort_index()
    # Frequencies that fall steadily from the lowest value indicate a count, not a rating.
    decreasing = len(counts) > 2 and counts.is_monotonic_decreasing and counts.is_unique
    if decreasing or given.isin(scale[low]).mean() > _MOST_LOW:
        return Suggestion(name, "most values are low, so it is not read as a rating")
    reason = f"the low end of a scale {span}"
    if unrated or as_numbers(scale.index).isna().any():
        if not 0 < low.sum() <= 50:
            return Suggestion(name, f"low ratings on this scale {span} still count")
        test = one_of(scale[low].sort_values().index)
        reason += "".join(f"; {level:g} is read as not rated" for level in unrated)
    return Suggestion(name, reason, "dislike", test)


def _top(scale: pd.Series) -> int:
    if scale.max() <= 1:
        return 1
    # Whole ratings are assumed to reach their scale's top. Others use a common scale.
    tops = _TOPS if (scale % 1 == 0).all() and scale.nunique() > 2 else (5, 10, 20, 100)
    return next(top for top in tops if top >= scale.max())


def _unrated(levels: pd.Series, ratings: pd.Series) -> list[float]:
    """The values that mean "not rated", which must not become dislikes."""
    found = []
    if levels.max() in (99, 255) and levels[levels < levels.max()].max() <= levels.max() / 2:
        found.append(levels.max())
    negative = levels[levels < 0]
    if negative.nunique() == 1 and levels.max() > 2:
        found.append(negative.iloc[0])
    elif len(negative):
        return found
    # If 0 were the lowest rating, it would be rarer than the next ones.
    lowest_marks = ratings.between(0, levels[~levels.isin(found)].max() / 5, inclusive="right")
    if (ratings == 0).sum() > lowest_marks.sum() / 2:
        found.append(0)
    return sorted(found)
