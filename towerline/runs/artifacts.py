"""The pipeline's artifacts under a root, which hold copies of the events and of the models.

`towerline run` keeps them in the run's folder. A platform that is given ROOT/artifacts makes a
folder there for each of its runs, under names of its own, with a subfolder for each step.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from towerline.runs.activity import Activity
from towerline.storage import Storage
from towerline.storage.locations import parallel_map

ARTIFACTS_PREFIX = "artifacts-"
"""The prefix of a local run's artifacts folder."""
_LOCAL = re.compile(rf"(runs/([^/]+)/{ARTIFACTS_PREFIX}[^/]*)/")
# Vertex: PROJECT/JOB/ingest_TASK/plan. Kubeflow: PIPELINE/RUN/ingest/[ATTEMPT/]plan.
_OF_INGEST = re.compile(r"(artifacts/.+?)/ingest(?:_-?\d+)?/")


@dataclass(frozen=True)
class Artifacts:
    folder: str
    runs: frozenset[str]
    """The runs that its plans name: none until ingest has written one."""

    def is_used_by(self, runs: set[str], activity: Activity) -> bool:
        if not self.runs:
            return any(record.step in ("", "ingest") for record in activity.unfinished(runs))
        # Those of a run that this root does not know are another root's.
        return not self.runs.isdisjoint(runs) or not self.runs <= activity.records.keys()

    def delete(self, storage: Storage) -> None:
        """Ingest's go last, and of those the plan, since the folder is recognised by them."""
        keys = list(storage.keys(f"{self.folder}/"))
        parallel_map(storage.delete, (key for key in keys if not _OF_INGEST.match(key)))
        parallel_map(storage.delete, filter(_OF_INGEST.match, set(keys) - set(_plans(keys))))
        storage.delete_folder(self.folder)


def find_artifacts(storage: Storage) -> list[Artifacts]:
    """Call it before `Activity.read`: a run has a record before it has artifacts."""
    local = {match.groups() for key in storage.keys("runs/") if (match := _LOCAL.match(key))}
    of_ingest = defaultdict(list)
    for key in storage.keys("artifacts/"):
        if match := _OF_INGEST.match(key):
            of_ingest[match[1]].append(key)

    def of_platform(folder: str) -> Artifacts:
        runs = (_run_of(storage, plan) for plan in _plans(of_ingest[folder]))
        return Artifacts(folder, frozenset(filter(None, runs)))

    return [
        *(Artifacts(folder, frozenset([run_id])) for folder, run_id in sorted(local)),
        *parallel_map(of_platform, of_ingest),
    ]


def unrecognised(storage: Storage, found: list[Artifacts]) -> list[str]:
    """The keys under ROOT/artifacts that lie in none of `found`, less a console's empty folders."""
    folders = tuple(f"{each.folder}/" for each in found)
    keys = storage.keys("artifacts/")
    return [key for key in keys if not (key.startswith(folders) or key.endswith("/"))]


def _plans(keys: list[str]) -> list[str]:
    return [key for key in keys if key.endswith("/plan")]


def _run_of(storage: Storage, plan: str) -> str | None:
    stored = storage.read(plan)
    try:
        return json.loads(stored.content)["lineage"]["run"] if stored else None
    except ValueError, LookupError, TypeError:
        return None
