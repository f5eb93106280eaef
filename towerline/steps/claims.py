"""What a run puts in its record before it reads any data, for `prune` and `forget` to go by."""

from towerline.erasure.during_runs import finish_erasure
from towerline.erasure.forgotten import ForgottenUsers
from towerline.registry import Version
from towerline.steps.context import StepContext


def claim_live_version(run: StepContext) -> Version | None:
    """The live version, which no prune deletes until the run ends.

    It is still live after it was recorded. So a prune either sees the record, or finds that the
    pointer has moved and looks again.
    """
    while (live_id := run.registry.live_id()) != run.record.live_version:
        run.update(live_version=live_id)
    return run.registry.version(live_id) if live_id else None


def claim_forgotten_users(run: StepContext) -> ForgottenUsers:
    """The users whose rows the run must drop."""
    forgotten = ForgottenUsers.load(run.registry.storage)
    run.update(forgotten=forgotten.edition)
    if not forgotten.erased:
        finish_erasure(run.registry, run.record.id)
    return forgotten
