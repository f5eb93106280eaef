"""`towerline.train`: a run's steps in the caller's own process, under a temporary root."""

import html
import inspect
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import finalize

from rich.console import Console

from towerline.config import Settings
from towerline.data.sources import Input
from towerline.errors import TowerlineError
from towerline.evaluation.results import Evaluation
from towerline.platforms.progress import StepDisplay
from towerline.registry import Registry, new_id
from towerline.retrieval import Retriever
from towerline.retrieval.folder import load_model
from towerline.runs.record import RunRecord
from towerline.runs.report.html import html_report
from towerline.runs.store import read_record
from towerline.schema import Schema
from towerline.steps import TITLES
from towerline.steps.events import StepEvent, in_process
from towerline.steps.inputs import open_input

_LAST_STEP = "publish"


class TrainedRetriever(Retriever):
    """The model that `train` gives, with its run's figures. A notebook shows it as the report."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
        super().__init__(load_model(folder))
        self._record = record

    @property
    def evaluation(self) -> Evaluation:
        """On the test events, before the model learnt those too."""
        assert self._record.evaluation
        return self._record.evaluation

    @property
    def report(self) -> str:
        """A whole HTML page."""
        return html_report(self._record)

    def __repr__(self) -> str:
        sizes = f"{len(self.user_ids):,} users and {len(self.item_ids):,} items"
        return f"<Retriever of {sizes}. {self._record.why}>"

    def _repr_html_(self) -> str:
        # A frame keeps the report's style out of the notebook.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def train(
    events: Input,
    schema: Schema | Mapping[str, Any] | Path | str | None = None,
    users: Input | None = None,
    items: Input | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    *,
    progress: bool = True,
) -> TrainedRetriever:
    """Train and evaluate a model as `towerline run` does, and return the one that it would serve.

    Each table is a DataFrame, or anything that `towerline run` reads. Without a `schema`, one is
    inferred as by `towerline init`.
    """
    console = Console(stderr=True, quiet=not progress, markup=False, emoji=False, highlight=False)
    chosen = Settings.checked({} if settings is None else settings, "settings")
    root, run_id = TemporaryDirectory(prefix="towerline-"), new_id()
    given = {"events": events, "users": users, "items": items}
    with TemporaryDirectory() as scratch:
        tables = {
            role: open_input(table, role, Path(scratch))
            for role, table in given.items()
            if table is not None
        }
        values = {
            "root": root.name,
            "run_id": run_id,
            "schema": _schema(schema, tables, console).model_dump_json(),
            "settings": chosen.model_dump_json(exclude_unset=True, exclude={"platform"}),
        }
        _run_steps(values | tables, Path(scratch, "artifacts"), console)
    registry = Registry(root.name)
    model = TrainedRetriever(registry.fetch(run_id, "serving"), read_record(registry, run_id))
    # Copies of the Retriever share its towers, and read the same files.
    finalize(model.model, root.cleanup)
    return model


def _schema(given: Any, tables: Mapping[str, Any], console: Console) -> Schema:
    from towerline.data.inference import infer_schema

    if isinstance(given, Path | str):
        return Schema.load(given)
    if given is not None:
        return Schema.checked(given, "schema")
    try:
        schema = infer_schema(**tables).schema
    except TowerlineError as error:
        example = '{"user": {"buyer": "id"}, "item": {"sku": "id"}, "timestamp": "time"}'
        raise TowerlineError(
            f"{error}\nThose are options of `towerline init`. Here, pass a schema, such as "
            f"schema={example}"
        ) from None
    console.print(f"Schema: {schema.model_dump_json(exclude_defaults=True)}", soft_wrap=True)
    return schema


def _run_steps(values: Mapping[str, Any], artifacts: Path, console: Console) -> None:
    """An artifact has the same name in every step that writes or reads it."""
    names = list(TITLES)
    with StepDisplay(console, artifacts) as display, in_process(display):
        for name in names[: names.index(_LAST_STEP) + 1]:
            step = getattr(import_module(f"towerline.steps.{name}"), name)
            arguments = {
                key: values.get(key, artifacts / key)
                for key, parameter in inspect.signature(step).parameters.items()
                if key in values or parameter.annotation in (Path, Path | None)
            }
            display(StepEvent(step=name, kind="launched"))
            try:
                step(**arguments)
            except SystemExit as stop:
                if stop.__context__ and not isinstance(stop.__context__, TowerlineError | OSError):
                    raise stop.__context__ from None
                raise TowerlineError(display.cause) from None
