"""This process's place among the nodes that train together, from TensorFlow's `TF_CONFIG`."""

import json
import os
from typing import Any


def node_count() -> int:
    return sum(map(len, _config()["cluster"].values())) if _config() else 1


def is_chief() -> bool:
    """Whether this process is the one that writes artifacts."""
    config = _config()
    if not config:
        return True
    leader = "chief" if "chief" in config["cluster"] else "worker"
    return (config["task"]["type"], int(config["task"]["index"])) == (leader, 0)


def _config() -> dict[str, Any]:
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    return config if config.get("cluster") else {}
