from tests.storage.roots import gcs, root, s3  # noqa: F401
