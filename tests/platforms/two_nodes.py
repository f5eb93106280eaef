"""A whole run on two nodes, one of which is killed, and the same run on one node.

    python -m tests.platforms.two_nodes FOLDER [--seed N]

The pipeline is compiled for Kubeflow. Its root is on SeaweedFS, and its jobs go to a real
Kubernetes control plane. TensorFlow's workers listen on every interface, so start this in a network
namespace that has only loopback. It prints what happened as JSON.
"""

import argparse
import json
import os
from pathlib import Path

import tests.conftest  # noqa: F401

# isort: split
import yaml
from kfp.components import load_component_from_text

from tests.buckets import seaweedfs_url
from tests.kube import kubernetes_cluster
from tests.platforms import nodes
from tests.steps.running import SCHEMA, last_record, run_step, shop_events
from towerline import Retriever
from towerline.config.platform import PlatformSettings
from towerline.platforms.local import execute
from towerline.platforms.remote import compile_spec
from towerline.registry import resolve_model
from towerline.storage import open_storage

ROOT = "s3://shop/recs"


def parameters(folder, seed):
    shop_events().to_csv(folder / "events.csv", index=False)
    settings = {
        "seed": seed,
        "model": {"hidden_dims": [64, 32], "embedding_dim": 16, "history_length": 8},
        "training": {"epochs": 5, "batch_size": 512, "checkpoint_seconds": 0.01},
    }
    inputs = {"events": str(folder / "events.csv"), "schema": json.dumps(SCHEMA)}
    return inputs | {"settings": json.dumps(settings)}


def on_two_nodes(folder, given):
    endpoint = os.environ["AWS_ENDPOINT_URL"] = seaweedfs_url()
    platform = PlatformSettings(
        target="kfp",
        image="towerline:1",
        nodes=2,
        gpus=0,
        s3_endpoint=endpoint,
        s3_secret="keys",
    )
    spec = yaml.safe_dump(next(yaml.safe_load_all(compile_spec(platform))))
    pipeline = load_component_from_text(spec)
    storage, killed = open_storage(ROOT), []

    def kill_a_worker_midway():
        last = max(machines.processes, default=None)
        if last and not killed and (folder / f"{last}.log").read_text().count("validation") > 1:
            killed.append(last)
            machines.stop(last)

    with kubernetes_cluster() as cluster, cluster.controllers("job"):
        namespace = cluster.add_namespace()
        os.environ.update(nodes.prepare_namespace(cluster, namespace))
        keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        nodes.add_secret(cluster, namespace, "keys", **keys)
        with (
            nodes.kubelet(cluster, namespace, folder) as machines,
            nodes.repeating(kill_a_worker_midway),
        ):
            succeeded = execute(pipeline, given | {"root": ROOT}, folder / "work", folder / "logs")
    record = last_record(ROOT)
    assert succeeded, record.why
    served = Retriever.load(resolve_model(ROOT))
    return figures(record) | {
        "outcome": record.outcome,
        "killed": killed,
        "workers": {name: (folder / f"{name}.log").read_text() for name in machines.processes},
        "left": list(storage.keys("checkpoints/")),
        "listed": len(served.recommend(served.user_ids[0], k=5).items),
    }


def on_one_node(folder, given):
    run_step("ingest", folder, root=str(folder / "root"), **given)
    for name in ("fit_features", "train", "build_index", "evaluate"):
        run_step(name, folder)
    return figures(last_record(folder / "root"))


def figures(record):
    """NDCG@10: of the towers alone on the validation events, and of whole lists on the test's."""
    return {
        "towers": max(point.get("ndcg@10", 0) for point in record.training["curve"]),
        "test": record.evaluation.intervals["model"]["ndcg@10"].model_dump(),
        "popular": record.evaluation.baselines["popular"]["ndcg@10"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    given = parameters(options.folder, options.seed)
    two = on_two_nodes(options.folder, given)
    print(json.dumps({"two": two, "one": on_one_node(options.folder / "alone", given)}))


if __name__ == "__main__":
    main()
