"""The state from which a pre-empted training goes on."""

import json
import logging
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A local file. `on_save` can copy it to where a later attempt will find it."""

    file: Path
    on_save: Callable[[Path], None] = lambda file: None

    def save(
        self,
        job: str,
        variables: Sequence[tf.Variable],
        best_weights: Sequence[np.ndarray],
        progress: dict[str, Any],
    ) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        partial = self.file.with_name(self.file.name + ".partial")
        # One at a time, since a copy of all the tables would be the step's peak of memory.
        arrays = enumerate(chain((variable.numpy() for variable in variables), best_weights))
        named = ((f"arr_{number}", array) for number, array in arrays)
        with zipfile.ZipFile(partial, "w") as archive:
            for name, value in chain(named, [("job", job), ("progress", json.dumps(progress))]):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, value)
        partial.replace(self.file)
        self.on_save(self.file)

    def restore(
        self, job: str, variables: Sequence[tf.Variable]
    ) -> tuple[dict[str, Any], list[np.ndarray]] | None:
        """The progress and the best weights, or None without a whole checkpoint of this job."""
        if not zipfile.is_zipfile(self.file):
            return None
        with np.load(self.file) as saved:
            if saved["job"] != job:
                logger.info("the checkpoint is of other data or settings; starting afresh")
                return None
            for number, variable in enumerate(variables):
                variable.assign(saved[f"arr_{number}"])
            arrays = sum(name.startswith("arr_") for name in saved)
            best_weights = [saved[f"arr_{number}"] for number in range(len(variables), arrays)]
            return json.loads(saved["progress"].item()), best_weights
