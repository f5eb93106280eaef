"""Fixtures for a root on each kind of storage."""

import uuid

import pytest

from tests.buckets import moto_bucket, seaweedfs_url, strict_gcs_server


@pytest.fixture(scope="module")
def s3():
    with moto_bucket() as bucket:
        yield bucket


@pytest.fixture
def gcs():
    with strict_gcs_server() as server:
        yield server


@pytest.fixture(params=["local", "gcs", "s3", "seaweedfs"])
def root(request, tmp_path, monkeypatch):
    """An empty root on each kind of storage."""
    if request.param == "local":
        return str(tmp_path / "root")
    if request.param == "seaweedfs":
        monkeypatch.setenv("TOWERLINE_S3_ENDPOINT", seaweedfs_url())
    else:
        request.getfixturevalue(request.param)
    return f"{'gs' if request.param == 'gcs' else 's3'}://shop/{uuid.uuid4().hex}/root"
