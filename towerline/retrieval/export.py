"""A model's tower and vectors, for other serving stacks."""

import json
import math
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from towerline.data.columns import CATEGORIES, CATEGORY, NUMBER, columns_of
from towerline.errors import TowerlineError
from towerline.model import Recommender
from towerline.retrieval.retriever import Retriever
from towerline.schema import ITEM

FORMAT = 1
CAVEAT = (
    "The second stage (its other candidate sources and its trees), the repeat term, dislikes and "
    "the exclusion of seen items do not travel with the vectors."
)
_ROWS_PER_BLOCK = 50_000


def export_model(retriever: Retriever, folder: Path | str) -> None:
    """An item's score is the inner product of its vector with `[query tower's output, 1]`."""
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise TowerlineError(f"{folder}: is not empty")
    (folder / "vector_search").mkdir(parents=True)

    # The weight moves from the users to the items, so that the tower's output fits as it is.
    weight = retriever.terms.towers
    scale = np.append(np.full(retriever.item_vectors.shape[1] - 1, weight), 1).astype(np.float32)
    listed = retriever.in_catalogue
    items = retriever.item_vectors[listed] * scale
    _write_vectors(folder / "items.parquet", "item_id", retriever.item_ids[listed], items)
    users = retriever.user_vectors / np.where(scale > 0, scale, 1)
    _write_vectors(folder / "users.parquet", "user_id", retriever.user_ids, users)
    with (folder / "vector_search/items.json").open("wb") as file:
        file.writelines(to_json(point) + b"\n" for point in _datapoints(retriever, items))
    Recommender.load(retriever.model.folder).export_query_tower(folder / "query_tower")
    # TensorFlow Serving loads the subfolder with the highest number, so a later export wins.
    shutil.copytree(folder / "query_tower", folder / f"tf_serving/{int(time.time())}")
    about = {
        "format": FORMAT,
        "dimensions": items.shape[1],
        "distance_measure": "DOT_PRODUCT_DISTANCE",
        "query": "The query tower's output followed by a 1, or a row of users.parquet.",
        "caveat": CAVEAT,
    }
    (folder / "export.json").write_text(json.dumps(about, indent=2))


def _write_vectors(file: Path, key: str, ids: pd.Index, vectors: np.ndarray) -> None:
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.table({key: pa.array(ids, pa.large_string()), "vector": column})
    pq.write_table(table, file, row_group_size=_ROWS_PER_BLOCK, use_dictionary=False)


def _datapoints(retriever: Retriever, vectors: np.ndarray) -> Iterator[dict[str, Any]]:
    """Records of Vertex AI Vector Search, whose restricts stand in for conditions on columns."""
    kinds = retriever.schema.item_features
    tokens, numbers = columns_of(kinds, CATEGORY, CATEGORIES), columns_of(kinds, NUMBER)
    catalogue = retriever.items[retriever.in_catalogue]
    for start in range(0, len(vectors), _ROWS_PER_BLOCK):
        span = slice(start, start + _ROWS_PER_BLOCK)
        rows = pa.Table.from_pandas(catalogue.iloc[span]).to_pylist()
        for vector, row in zip(vectors[span], rows, strict=True):
            yield {
                "id": row[ITEM],
                "embedding": vector.tolist(),
                "restricts": [
                    {"namespace": name, "allow": value if isinstance(value, list) else [value]}
                    for name in tokens
                    if (value := row[name])
                ],
                "numeric_restricts": [
                    {"namespace": name, "value_double": row[name]}
                    for name in numbers
                    if row[name] is not None and math.isfinite(row[name])
                ],
            }
