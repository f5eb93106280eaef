"""The step that runs last whatever happened, and tells a webhook of a failed or refused run."""

import html
import os

import requests

from towerline.config.retrieval import BulkSettings
from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.record import RunRecord
from towerline.steps.context import StepContext
from towerline.steps.identity import find_run
from towerline.steps.secrets import WEBHOOK_VARIABLE, load_secrets

_MOST_CHARACTERS = 3000


def notify(*, root: str, run_id: str = "", platform_run: str = "") -> None:
    """Close the record that a killed step left open, and post a notice unless the run ended well.

    It reads the record, since Kubeflow's own status for a run with a loop can be wrong.
    """
    try:
        notice = _notice(Registry(root), run_id, platform_run)
    except (TowerlineError, OSError) as error:
        notice = f"A run ended, and its record cannot be read: {error}"
    print(notice or "The run ended well; no notice is sent.")
    if notice:
        _post(f"Towerline, {root}: {notice}")


def _notice(registry: Registry, run_id: str, platform_run: str) -> str | None:
    found = run_id or find_run(registry, platform_run)
    if not (found and registry.read_run(found)):
        return f"The platform's run {platform_run} failed before ingest began; see its page."
    run = StepContext(registry.storage.uri(), found)
    if run.record.outcome == "running":
        run.end("failed", _cause_of_silence(run.record))
    record = run.record
    report = registry.storage.uri(f"runs/{found}/report.html")
    if record.outcome == "refused":
        return f"Run {found} was refused. {record.why} The live model stays. Report: {report}"
    if record.outcome == "failed":
        return f"Run {found} {record.label}: {record.why}"
    bulk = BulkSettings(**record.settings.get("bulk", {}))
    if record.outcome == "promoted" and bulk.enabled:
        parts = len(list(registry.storage.keys(f"lists/{found}/part-")))
        if parts < bulk.shards:
            return f"Run {found} went live, but wrote {parts} of {bulk.shards} files of lists."
    return None


def _cause_of_silence(record: RunRecord) -> str:
    if record.step in record.seconds:
        return "this step ended, but its outputs were lost or the next step could not start"
    return "the step was killed: it ran out of memory or disk, or lost its node"


def _post(text: str) -> None:
    """Slack, Google Chat and Mattermost all take this body. The URL is a secret."""
    try:
        load_secrets()
        # Escaped, because a cause may quote the data, and chats read <...> as a mention or link.
        body = {"text": html.escape(text[:_MOST_CHARACTERS], quote=False)}
        answer = requests.post(os.environ[WEBHOOK_VARIABLE].strip(), json=body, timeout=30)
    except TowerlineError as error:
        raise SystemExit(f"platform.notify: {error}") from None
    except requests.RequestException as error:
        raise SystemExit(f"platform.notify: the post failed: {type(error).__name__}") from None
    if not answer.ok:
        raise SystemExit(f"platform.notify: the webhook answered {answer.status_code}")
