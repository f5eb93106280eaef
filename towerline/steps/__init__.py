"""What each step of the pipeline does: plain functions from paths to paths, free of kfp."""

import time

# A step is a process of its own. Its clock starts here, so that its time includes its imports.
STARTED = time.perf_counter()

TITLES = {
    "ingest": "Ingest",
    "fit_features": "Fit features",
    "train": "Train",
    "train_ranker": "Train ranker",
    "build_index": "Build index",
    "evaluate": "Evaluate",
    "gate": "Gate",
    "refresh": "Refresh",
    "publish": "Publish",
    "score_in_bulk": "Score in bulk",
}
"""Each step's display name, in running order. A step is the function NAME in the module NAME."""

GPUS_VARIABLE = "TOWERLINE_GPUS"
"""Set in a step that asked for GPUs, so that it fails if it finds none."""

REFUSED = 3
"""The exit status of a step, and of `towerline run`, when the new model may not go live."""
