"""Trains on planted events, and prints how well it went. Started by test_devices.py."""

import json
import sys

from tests import planted


def main(logical_devices):
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * logical_devices
    )
    from towerline.model import devices

    print(json.dumps({**quality(), "replicas": devices.strategy().num_replicas_in_sync}))


def quality():
    events = planted.grouped_events(users=1000, items=200, groups=10)
    settings = planted.settings(training={"epochs": 5, "batch_size": 512})
    model, log = planted.trained(planted.schema(order="at"), events, settings)
    return {
        "in_group": planted.share_in_own_group(model, log, groups=10),
        "ndcg": model.record.curve[-1]["ndcg@10"],
    }


if __name__ == "__main__":
    main(int(sys.argv[1]))
