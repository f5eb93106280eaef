"""The variables that name an S3 service and its keys.

They are not boto3's AWS_* ones, because Kubeflow's launcher shares a step's container: it would
read those too, and use them for its own artifacts.
"""

S3_ENDPOINT = "TOWERLINE_S3_ENDPOINT"
S3_ACCESS_KEY = "TOWERLINE_S3_ACCESS_KEY_ID"
S3_SECRET_KEY = "TOWERLINE_S3_SECRET_ACCESS_KEY"
