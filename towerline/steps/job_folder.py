"""The folder under the root through which a step and its job's workers hand files to each other.

Workers cannot see the step's artifacts, which may be files in its own container.
"""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from towerline.registry.checksums import files_under
from towerline.storage import Storage
from towerline.storage.locations import local_file, parallel_map

# Small notes. `TASK` is written after the inputs, and `DONE` after the output.
TASK, DONE, ERROR, PROGRESS = "task.json", "done", "error.txt", "progress.txt"
OUTPUT = "into"


class WorkerTask(BaseModel):
    function: str
    """As `module:name`. It takes a path for each input, and `into`, which the chief fills."""
    inputs: list[str]
    run_id: str
    poll_seconds: float
    lease_seconds: float


class JobFolder:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name = storage, name
        # What a killed run leaves under checkpoints/, a later run removes.
        self._folder = f"checkpoints/jobs/{name}"

    def read(self, note: str) -> str | None:
        stored = self.storage.read(f"{self._folder}/{note}")
        return stored.content.decode() if stored else None

    def write(self, note: str, text: str) -> None:
        self.storage.write(f"{self._folder}/{note}", text.encode())

    def upload(self, parts: Mapping[str, Path]) -> None:
        files = dict(files_under(parts))
        parallel_map(lambda key: self.storage.upload(files[key], f"{self._folder}/{key}"), files)

    def download(self, part: str, target: Path) -> None:
        """Copy a file or folder that was uploaded as `part`."""
        source = f"{self._folder}/{part}"
        keys = [key for key in self.storage.keys(source) if f"{key}/".startswith(f"{source}/")]

        def download(key: str) -> None:
            file = local_file(target.parent, target.name + key.removeprefix(source))
            self.storage.download(key, file)

        parallel_map(download, keys)

    def delete(self) -> None:
        # The notes go first, so that none vouches for files that an interruption removed.
        for note in (TASK, DONE):
            self.storage.delete(f"{self._folder}/{note}")
        self.storage.delete_folder(self._folder)
