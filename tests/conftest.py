import inspect
import os
import sys
from types import SimpleNamespace

# Cloud clients probe a metadata address unless told not to, and tests reach loopback only.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
)

from hypothesis import settings
from kfp.dsl import pipeline_task

import towerline  # noqa: F401  (chooses Keras 2 before any test imports TensorFlow)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def _callers():
    frames = (sys._getframe(depth) for depth in (1, 2))
    return [(frame, None, None, frame.f_code.co_name) for frame in frames]


# Each of kfp's setters takes its own name from `inspect.stack()`, which scans every loaded module.
# Late in a test run, that makes one compilation take ten seconds.
pipeline_task.inspect = SimpleNamespace(**vars(inspect) | {"stack": _callers})
