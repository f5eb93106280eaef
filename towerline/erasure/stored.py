"""Erasing forgotten users from one version, one run's folder or one stored file of lists."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.erasure.forgotten import ForgottenUsers
from towerline.erasure.list_files import erase_from_lists
from towerline.erasure.model_files import USER_IDS, erase_from_model, items_of_forgotten
from towerline.erasure.records import Example, erased_record, examples_in, history_of, report_of
from towerline.formats import read_record, reporting_damage
from towerline.registry import Registry, Version
from towerline.registry.documents import CorruptionError
from towerline.registry.revisions import rewrite
from towerline.retrieval.catalogue import read_table
from towerline.retrieval.folder import FORMAT, MANIFEST
from towerline.runs.record import RunRecord
from towerline.schema import USER
from towerline.storage import Storage

RECORD, REPORT = "record.json", "report.html"


def erase_from_version(registry: Registry, version: Version, forgotten: ForgottenUsers) -> bool:
    """Say whether it held any of them. The old files stay until `drop_old_revisions`."""
    models = [name.split("/")[0] for name in version.files if name.partition("/")[2] == USER_IDS]

    def edit(source: Path, target: Path) -> None:
        histories: list[set[str]] = []
        for model in models:
            read_record(source / model / MANIFEST, FORMAT)  # A newer format may hold more.
            with reporting_damage(source / model):
                histories += items_of_forgotten(source / model, forgotten)
                erase_from_model(source / model, target / model, forgotten)

        def may_be_theirs(example: Example) -> bool:
            return any(history_of(example) <= items for items in histories)

        stored = (source / RECORD).read_bytes() if RECORD in version.files else b"{}"
        if record := erased_record(stored, forgotten, may_be_theirs):
            (target / RECORD).write_bytes(record)
            (target / REPORT).write_bytes(report_of(registry, record))

    with TemporaryDirectory(prefix="towerline-") as scratch:
        ids = (registry.fetch(version.id, f"{m}/{USER_IDS}", Path(scratch)) for m in models)
        is_known = any(forgotten.among(read_table(file)[USER]).any() for file in ids)
    is_held = is_known or bool(
        erased_record(_record_of(registry, version.id), forgotten, lambda _: False)
    )
    if is_held:
        rewrite(registry, version.id, edit)
    return is_held


def erase_from_run(registry: Registry, run_id: str, forgotten: ForgottenUsers) -> bool:
    """Its record, report and logs. The run's version must have had its turn.

    Only the examples that the version kept are known to be other users'.
    """
    storage, changed = registry.storage, False
    for key in list(storage.keys(f"runs/{run_id}/logs/")):
        if stored := storage.read(key):
            text = stored.content.decode(errors="surrogateescape")
            if (redacted := forgotten.redact(text)) != text:
                storage.write(key, redacted.encode(errors="surrogateescape"))
                changed = True
    try:
        others = list(examples_in(json.loads(_record_of(registry, run_id))))
    except CorruptionError:
        others = []
    key = f"runs/{run_id}/{RECORD}"
    while stored := storage.read(key):
        RunRecord.from_json(stored.content, f"run {run_id}")  # Refuses a damaged or newer one.
        if not (record := erased_record(stored.content, forgotten, lambda e: e not in others)):
            break
        # The report goes first: only the record shows that there is something to erase.
        if registry.read_run(run_id, REPORT) is not None:
            registry.write_run(run_id, REPORT, report_of(registry, record))
        changed = True
        # The run may be under way, and its latest update must not be lost.
        if storage.compare_and_swap(key, record, stored.tag):
            break
    return changed


def erase_from_stored_lists(storage: Storage, key: str, forgotten: ForgottenUsers) -> bool:
    with TemporaryDirectory(prefix="towerline-") as scratch:
        file = Path(scratch, f"lists{Path(key).suffix}")
        if changed := storage.download(key, file) and erase_from_lists(file, forgotten):
            storage.upload(file, key)
    return changed


def _record_of(registry: Registry, version_id: str) -> bytes:
    if RECORD not in registry.version(version_id).files:
        return b"{}"
    with TemporaryDirectory(prefix="towerline-") as scratch:
        return registry.fetch(version_id, RECORD, Path(scratch)).read_bytes()
