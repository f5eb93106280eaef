import os

# Cloud clients probe a metadata address unless told not to, and tests reach loopback only.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
)

from hypothesis import settings

import towerline  # noqa: F401  (chooses Keras 2 before any test imports TensorFlow)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
