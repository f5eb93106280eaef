"""Users' own ids become codes here, once, as a request arrives."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from towerline.data.columns.scalars import read_id


def id_index(ids: Any) -> pd.Index:
    """Python strings, which look up and come back faster than Arrow's."""
    return pd.Index(np.asarray(ids, dtype=object), dtype=object)


def codes_of(index: pd.Index, ids: Sequence[str | None]) -> np.ndarray:
    """Positions in `index`, with -1 for ids that it lacks."""
    if len(ids) > 32:
        return index.get_indexer(id_index(ids))
    # `get_indexer` takes longer to start than a search takes to finish.
    return np.array([index.get_loc(one) if one in index else -1 for one in ids], np.intp)


def requested_codes(index: pd.Index, ids: Iterable[Any]) -> np.ndarray:
    """`codes_of`, for ids in any spelling that a file may have, such as `7`, `7.0` or `" 7"`."""
    given: Any = list(ids)
    codes = codes_of(index, given)
    for place in np.flatnonzero(codes < 0):
        if not pd.isna(given[place]):
            codes[place] = codes_of(index, [read_id(given[place], index)])[0]
    return codes
