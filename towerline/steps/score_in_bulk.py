"""The optional step that writes every user's or item's list under the root."""

from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.erasure.during_runs import upload_lists
from towerline.registry.item_updates import ItemUpdates
from towerline.retrieval import Options, Retriever
from towerline.retrieval.bulk import item_lists, share_of, user_lists
from towerline.retrieval.list_files import write_blocks
from towerline.steps.context import step
from towerline.steps.plan import RunPlan


def score_in_bulk(*, plan: Path, serving: Path, shard: int) -> None:
    """Write one shard of the lists to ROOT/lists/VERSION/."""
    planned = RunPlan.load(plan)
    bulk = planned.settings.bulk
    with (
        step("score_in_bulk", planned.root, planned.run_id, writes=shard == 0) as run,
        TemporaryDirectory() as scratch,
    ):
        # The name holds the number of shards, so a reader can tell when all have arrived.
        file = Path(scratch) / f"part-{shard:05}-of-{bulk.shards:05}.{bulk.format}"
        changes = ItemUpdates(run.registry.storage).since(planned.lineage.started)
        model = Retriever.load(serving).with_changes(changes)
        options = Options(list=bulk.list, fields=bulk.fields)
        if bulk.question == "recommend":
            users = share_of(model.user_ids, shard, bulk.shards)
            blocks = user_lists(model.answerer, users, bulk.k, options)
        else:
            items = share_of(model.item_ids[model.in_catalogue], shard, bulk.shards)
            blocks = item_lists(model.answerer, bulk.question, items, bulk.k, options)
        rows = write_blocks(blocks, file)
        key = f"lists/{planned.run_id}/{file.name}"
        upload_lists(run.registry.storage, file, key)
        run.summary = f"{rows:,} rows in {run.registry.storage.uri(key)}"
