"""One pass over everything under a root that can hold a user.

Each file is replaced or deleted atomically, and what is left to do is read from the files. So a
sweep can stop at any point, be repeated, and run beside another.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from towerline.erasure.forgotten import ForgottenUsers, mark_erased
from towerline.erasure.list_files import SUFFIXES
from towerline.erasure.stored import erase_from_run, erase_from_stored_lists, erase_from_version
from towerline.errors import TowerlineError
from towerline.registry import Registry, Version
from towerline.registry.revisions import drop_old_revisions, old_revisions
from towerline.registry.versions import manifest_key
from towerline.runs.activity import Activity, is_old
from towerline.runs.artifacts import Artifacts, find_artifacts, unrecognised
from towerline.runs.store import write_index
from towerline.storage.base import LocalStorage
from towerline.storage.locations import parallel_map

# A local version is read in place. A reader that has just verified it gets this long to open it.
SECONDS_FOR_READERS = 3.0


@dataclass
class Erasure:
    changed: Counter[str] = field(default_factory=Counter)
    """How many were rewritten or deleted, by kind."""
    found: set[str] = field(default_factory=set)
    """The forgotten ids that a version held."""
    waiting_for: set[str] = field(default_factory=set)
    """The runs under way whose working files may still hold the users."""
    unexamined: list[str] = field(default_factory=list)
    """Files under ROOT/artifacts that belong to no run that could be recognised."""
    failures: list[str] = field(default_factory=list)


def sweep(registry: Registry, caller: str = "") -> Erasure:
    """`caller` is the run that asks, which has read nothing yet."""
    erasure, forgotten = Erasure(), ForgottenUsers.load(registry.storage)
    while True:
        erasure.waiting_for, erasure.failures = set(), []
        _Sweep(registry, forgotten, erasure, caller).run()
        # This pass may have put back a file from which another sweep had erased further users.
        if (latest := ForgottenUsers.load(registry.storage)).edition == forgotten.edition:
            break
        forgotten = latest
    if not (erasure.waiting_for or erasure.failures):
        mark_erased(registry.storage, forgotten.edition)
    return erasure


def drop_replaced_files(registry: Registry, versions: list[Version], caller: str = "") -> set[str]:
    """Drop the old revisions of these versions. Returns the runs for which some must stay."""
    versions = [version for version in versions if old_revisions(registry, version)]
    readers = {}
    if versions and isinstance(registry.storage, LocalStorage):
        time.sleep(SECONDS_FOR_READERS)
        activity = Activity.read(registry)
        readers = {r.id: r.live_version for r in activity.unfinished(activity.under_way - {caller})}
    for version in versions:
        if version.id not in readers.values():
            drop_old_revisions(registry, version)
    return {run for run, read in readers.items() if any(v.id == read for v in versions)}


@dataclass
class _Sweep:
    registry: Registry
    forgotten: ForgottenUsers
    erasure: Erasure
    caller: str

    def run(self) -> None:
        storage, changed = self.registry.storage, self.erasure.changed
        artifacts, activity = find_artifacts(storage), Activity.read(self.registry)
        edition, under_way = self.forgotten.edition, activity.under_way - {self.caller}
        # The other runs dropped these users' rows before they stored anything.
        earlier = {run for run, record in activity.records.items() if record.forgotten != edition}
        self.erasure.waiting_for |= earlier & under_way
        self._versions(activity)
        self.erasure.found |= self.forgotten.found
        for key in list(storage.keys("lists/")):
            if key.lower().endswith(SUFFIXES):
                with self._noting_failure(key):
                    changed["lists"] += erase_from_stored_lists(storage, key, self.forgotten)
        changed["runs"] += sum(parallel_map(self._run, sorted(earlier)))
        if earlier:
            write_index(self.registry)
        self._leftovers(artifacts, activity, earlier, under_way)
        versions = self.registry.versions()
        self.erasure.waiting_for |= drop_replaced_files(self.registry, versions, self.caller)

    def _versions(self, activity: Activity) -> None:
        """The live one first. Versions that are stored meanwhile get their turn too."""
        registry, done, live = self.registry, set[str](), self.registry.live_id()
        while todo := {*registry.storage.folders("versions")} - done:
            for name in sorted(todo, key=lambda name: (name == live, name), reverse=True):
                with self._noting_failure(f"versions/{name}"):
                    self._version(name, activity)
            done |= todo

    def _version(self, name: str, activity: Activity) -> None:
        registry, changed = self.registry, self.erasure.changed
        try:
            version = registry.version(name)
            changed["versions"] += erase_from_version(registry, version, self.forgotten)
        except TowerlineError, OSError:
            if registry.storage.read(manifest_key(name)):
                raise
            # It is an unfinished upload, or is being pruned.
            has_ended = name not in activity.may_go_on if name in activity.records else is_old(name)
            if not any(registry.storage.keys(f"versions/{name}/")):
                return
            if has_ended:
                registry.delete(name)
                changed["leftovers"] += 1
            else:
                self.erasure.waiting_for.add(name)

    def _run(self, run_id: str) -> bool:
        with self._noting_failure(f"runs/{run_id}"):
            return erase_from_run(self.registry, run_id, self.forgotten)
        return False

    def _leftovers(
        self, artifacts: list[Artifacts], activity: Activity, earlier: set[str], under_way: set[str]
    ) -> None:
        """What cannot be edited, and need not be kept, is deleted whole."""
        storage, changed = self.registry.storage, self.erasure.changed
        drafts = [
            key
            for folder in ("lists/", "runs/")
            for key in storage.keys(folder)
            if key.endswith(".draft") and key.split("/")[1] not in {*under_way, self.caller}
        ]
        checkpoints = list(storage.keys("checkpoints/"))
        # A subfolder holds what a step hands to the nodes of its job, which cannot do without it.
        if staged := {key for key in checkpoints if key.count("/") > 1}:
            now = Activity.read(self.registry)
            if training := now.unfinished(now.under_way - {self.caller}):
                checkpoints = [key for key in checkpoints if key not in staged]
                self.erasure.waiting_for.update(record.id for record in training)
        for key in [*checkpoints, *drafts]:
            storage.delete(key)
            changed["leftovers"] += 1
        for each in artifacts:
            if each.runs and each.runs.isdisjoint(earlier):
                continue
            if not each.is_used_by(under_way, activity):
                each.delete(storage)
                changed["leftovers"] += 1
            elif not each.runs:
                self.erasure.waiting_for |= under_way
        self.erasure.unexamined = list(map(storage.uri, unrecognised(storage, artifacts)))

    @contextmanager
    def _noting_failure(self, key: str) -> Iterator[None]:
        """One damaged file must not keep the users in all the others."""
        try:
            yield
        except (TowerlineError, OSError) as error:
            self.erasure.failures.append(f"{self.registry.storage.uri(key)}: {error}")
