"""The optional step that writes every user's list under the root."""

from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.erasure.during_runs import erasing_afterwards, upload_lists
from towerline.retrieval import Retriever
from towerline.retrieval.bulk import write_lists
from towerline.steps.context import step
from towerline.steps.plan import RunPlan


def score_in_bulk(*, plan: Path, serving: Path, shard: int) -> None:
    """Write one shard of the users' lists to ROOT/lists/VERSION/."""
    planned = RunPlan.load(plan)
    bulk = planned.settings.bulk
    with (
        erasing_afterwards(planned.root, planned.run_id),
        step("score_in_bulk", planned.root, planned.run_id, writes=shard == 0) as run,
        TemporaryDirectory() as scratch,
    ):
        # The name holds the number of shards, so a reader can tell when all have arrived.
        file = Path(scratch) / f"part-{shard:05}-of-{bulk.shards:05}.{bulk.format}"
        rows = write_lists(Retriever.load(serving), file, bulk.k, shard=shard, shards=bulk.shards)
        key = f"lists/{planned.run_id}/{file.name}"
        upload_lists(run.registry.storage, file, key)
        run.summary = f"{rows:,} rows in {run.registry.storage.uri(key)}"
