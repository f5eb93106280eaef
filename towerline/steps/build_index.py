"""The step that makes a trained model searchable."""

from pathlib import Path

from towerline.data import EventLog
from towerline.ranking.first_stage import Terms
from towerline.retrieval import Retriever
from towerline.runtime import RuntimeModel
from towerline.steps.context import step
from towerline.steps.plan import RunPlan


def build_index(
    *, plan: Path, data: Path, model: Path, evaluated: Path, terms: Path | None = None
) -> None:
    """Build the Retriever that is evaluated, from everything but the test events.

    Without `terms`, which train_ranker writes, they are fitted here.
    """
    planned = RunPlan.load(plan)
    with step("build_index", planned.root, planned.run_id) as run:
        log = EventLog(data).before_test()
        fitted = Terms.model_validate_json(terms.read_bytes()) if terms else None
        retriever = Retriever.build(
            RuntimeModel(model), log, planned.settings, terms=fitted, precompute=False
        )
        retriever.save(evaluated)
        run.summary = describe_index(retriever)


def describe_index(retriever: Retriever) -> str:
    report, items = retriever.index_report, f"{len(retriever.item_ids):,} items"
    if report.structure == "Flat":
        return f"exact search of {items}"
    return f"{report.structure} of {items}, recall {report.recall:.3f}"
