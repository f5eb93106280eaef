"""A served model's folder."""

import shutil
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from towerline.errors import TowerlineError
from towerline.formats import read_record, reporting_damage, write_record
from towerline.index.index import Index, IndexReport
from towerline.ranking.first_stage import LinearRanker
from towerline.retrieval.catalogue import Catalogue, new_items, read_table
from towerline.retrieval.heads import StoredHeads
from towerline.retrieval.ids import id_index
from towerline.retrieval.query_encoder import EncodedQueries
from towerline.retrieval.served import ModelManifest, ServedModel, item_vectors, tables_of
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import ITEM, Schema

FORMAT = 4
MANIFEST, RECOMMENDER, SCORING = "retriever.json", "recommender", "scoring"
_UNFINISHED = "unfinished"  # Lets a retry replace what a failed save left.
# The first is removed first, by which a reader notices that the folder is being replaced.
_FOLDERS = (
    RECOMMENDER,
    "users",
    "items",
    "index",
    "own_items",
    "dislikes",
    "histories",
    SCORING,
    "tables",
    "heads",
)


def load_model(folder: Path) -> ServedModel:
    if not (folder / MANIFEST).is_file():
        raise TowerlineError(
            f"{folder}: no model there; give a root with a live version, a version or a model "
            "folder"
        )
    folder = folder.resolve()
    with reporting_damage(folder):
        manifest = ModelManifest.model_validate(read_record(folder / MANIFEST, FORMAT))
        report = IndexReport.model_validate_json((folder / "index/report.json").read_bytes())
        ranker, types = LinearRanker.load(folder / SCORING), manifest.columns.rule_columns
        users = UserStore.load(folder, has_dislikes=bool(manifest.columns.dislike))
        model, new = (
            RuntimeModel(folder / RECOMMENDER),
            new_items(ranker.unsold, users.dislikes),
        )
        catalogue = Catalogue.load(folder / "items", not manifest.outside_catalogue, types, new)
        vectors = None
        if not manifest.precomputed:
            vectors = manifest.grid.items(item_vectors(model, catalogue.added), ranker.item_bias)
        served = ServedModel(
            manifest,
            model,
            users,
            EncodedQueries.load(folder),
            catalogue,
            Index.load(folder / "index", report, vectors),
            report,
            ranker,
            tables_of(manifest, model, users, catalogue, ranker).loaded(folder / "tables"),
            StoredHeads.load(folder / "heads") if (folder / "heads").is_dir() else None,
        )
    served.model.require_unchanged()
    return served


def save_model(served: ServedModel, folder: Path) -> None:
    if folder.resolve() / RECOMMENDER == served.model.folder:
        raise TowerlineError(f"{folder}: this model is read from there; save it elsewhere")
    try:
        _make_room(folder)
        _write(served, folder)
    except (OSError, RuntimeError) as error:  # FAISS reports a full disk as the latter.
        raise TowerlineError(f"{folder}: the model could not be saved: {error}") from error


def _write(served: ServedModel, folder: Path) -> None:
    served.model.save(folder / RECOMMENDER)
    served.users.save(folder)
    served.stored_queries.save(folder)
    served.catalogue.save(folder / "items")
    served.index.save(folder / "index", served.manifest.precomputed)
    (folder / "index/report.json").write_text(served.index_report.model_dump_json(indent=2))
    served.ranker.save(folder / SCORING)
    served.tables.save(folder / "tables")
    if served.stored_heads:
        served.stored_heads.save(folder / "heads")
    # Written last, so that a folder with a manifest is whole.
    write_record(folder / MANIFEST, FORMAT, served.manifest.model_dump(mode="json"))
    (folder / _UNFINISHED).unlink()


def read_item_ids(fetch: Callable[[str], Path]) -> tuple[Schema, pd.Index]:
    """A model's schema and items. `fetch` gets each of the two files that this reads."""
    manifest = ModelManifest.model_validate(read_record(fetch(MANIFEST), FORMAT))
    return manifest.columns, id_index(read_table(fetch("items/columns.parquet"))[ITEM])


def _make_room(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()}
    if names.isdisjoint([MANIFEST, _UNFINISHED]) and not names.isdisjoint(_FOLDERS):
        raise TowerlineError(f"{folder}: holds files that are no model's; save elsewhere")
    (folder / _UNFINISHED).touch()
    (folder / MANIFEST).unlink(missing_ok=True)
    for name in _FOLDERS:
        if name in names:
            shutil.rmtree(folder / name)
