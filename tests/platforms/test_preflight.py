"""What `submit` and `schedule create` check before they send anything."""

import pytest

from tests.buckets import emulated_gcs_bucket, seaweedfs_url
from tests.platforms.commands import on_kubeflow
from towerline import TowerlineError

both_commands = pytest.mark.parametrize(
    "command", [["submit"], ["schedule", "create", "--cron", "0 3 * * *"]], ids=lambda c: c[0]
)


def nothing_was_made(account):
    return all(method == "GET" for method, *_ in account.server.requests)


@on_kubeflow
@both_commands
@pytest.mark.parametrize("multi_user", [False, True])
@pytest.mark.parametrize("tag", ["2.5.0", "2.14.0", "2.17.1"])
def test_every_supported_server_takes_every_feature(account, command, tag, multi_user):
    account.server.tag, account.server.multi_user = tag, multi_user
    features = ["notify=chat/url", "s3_secret=keys", "labels.a=b", "steps.ingest.disk_gb=200"]
    flags = [f"--set=platform.{feature}" for feature in features]
    result = account(*command, *account.data, "--nodes=2", *flags)
    assert len(account.server.runs) + len(account.server.schedules) == 1
    assert ("may retry no step" in result.stderr) == (tag == "2.5.0")


@on_kubeflow
@pytest.mark.parametrize("behind_ui", [False, True])
@pytest.mark.parametrize(
    ("tag", "flag", "message"),
    [
        ("2.4.1", "--gpus=1", "is at 2.4.1; runs need 2.5"),
        ("2.17.1", "--set=platform.retry_policy=Always", "templateDefaults"),
        ("2.17.1", "--set=platform.namespace=null", "--namespace is missing"),
    ],
)
def test_what_the_server_cannot_do_is_refused(account, tag, flag, message, behind_ui):
    account.server.tag, account.server.behind_ui = tag, behind_ui
    with pytest.raises(TowerlineError, match=message):
        account("submit", *account.data, flag)
    assert nothing_was_made(account)


@on_kubeflow
def test_without_the_check_the_server_refuses_the_retry_policy_itself(account):
    with pytest.raises(TowerlineError, match=r"unknown field RetryPolicy\.policy"):
        account("submit", *account.data, "--set=platform.retry_policy=Always", "--no-check")


@on_kubeflow
def test_a_server_of_unknown_version_is_given_the_run(account):
    account.server.tag = "unknown"
    assert "version as 'unknown'" in account("submit", *account.data).stderr
    assert account.server.runs


@on_kubeflow
def test_a_port_forward_to_a_cluster_with_several_users_is_told_how_to_log_in(account, monkeypatch):
    monkeypatch.delenv("KF_PIPELINES_SA_TOKEN_PATH")
    with pytest.raises(TowerlineError, match=r"(?s)401.*create token default-editor"):
        account("submit", *account.data)
    account.server.multi_user = False
    account("submit", *account.data)


@both_commands
def test_a_missing_input_is_refused(account, command):
    with pytest.raises(TowerlineError, match=r"gs://shop/item\.csv: no such file"):
        account(*command, *account.data, "--items=gs://shop/item.csv")
    assert nothing_was_made(account)
    assert list(account.bucket.objects) == ["events/1.csv"]


@both_commands
def test_a_root_that_ignores_conditional_writes_is_refused(account, command):
    with emulated_gcs_bucket(), pytest.raises(TowerlineError, match="conditional writes"):
        account(*command, *account.data)
    assert nothing_was_made(account)


def test_what_only_the_steps_may_read_is_noted_and_sent(account):
    places = ["--root=gs://private/recs", "--users=gs://private/users.csv"]
    result = account("submit", *account.data, *places)
    assert "The root cannot be checked" in result.stderr
    assert "--users cannot be checked" in result.stderr
    assert account.server.runs


@on_kubeflow
def test_s3_is_checked_at_the_steps_endpoint(account):
    flags = [*account.data, f"--set=platform.s3_endpoint={seaweedfs_url()}"]
    with pytest.raises(TowerlineError, match="NoSuchBucket"):
        account("submit", *flags, "--items=minio://shpo/items.csv")
    assert "cannot be checked" not in account("submit", *flags, "--items=s3://shop/ready").stderr
