import json
import shlex

import pytest

from tests.platforms.commands import SCHEMA, on_kubeflow, on_vertex
from towerline import Schema, Settings, TowerlineError


def test_schema_and_settings_travel_inside_the_request(account):
    seed = 2**53 + 1
    account("submit", *account.data, "--set", f"seed={seed}", "--set", "model.hidden_dims=[64,32]")
    (job,) = account.server.runs
    parameters = account.parameters(job)
    settings = Settings.model_validate_json(parameters["settings"])
    assert (settings.seed, list(settings.model.hidden_dims)) == (seed, [64, 32])
    assert Schema.model_validate_json(parameters["schema"]) == Schema(**SCHEMA)
    assert (parameters["events"], parameters["root"]) == (
        "gs://shop/events/*.csv",
        "gs://shop/recs",
    )
    assert "enableCache" not in json.dumps(job)


def test_dry_run_prints_what_submit_sends_and_contacts_nothing(account):
    flags = [*account.data, "--service-account", "trainer", "--set", "platform.artifacts=gs://a/b"]
    printed = json.loads(account("submit", *flags, "--dry-run").stdout)
    assert account.server.requests == []
    account("submit", *flags)
    (sent,) = account.server.runs
    sent.pop("experiment_id", None)
    assert printed == sent
    assert "trainer" in sent.values()


def test_wait_follows_a_run_through_an_outage(account):
    account.server.states = ["RUNNING", 503, "RUNNING", "SUCCEEDED"]
    result = account("submit", *account.data, "--wait", "--json")
    run = json.loads(result.stdout)
    assert (run["state"], account.server.states) == ("succeeded", [])
    assert run["link"] in result.stderr
    assert run["link"].startswith(
        f"{account.server.url}/#/runs/details/run-1"
        if account.target == "kfp"
        else "https://console.cloud.google.com/vertex-ai/locations/europe-west4/pipelines/runs/tow"
    )


@pytest.mark.parametrize(
    ("states", "message"),
    [(["FAILED"], "ended as failed"), (["CANCELLED"], "ended as cancel"), ([503] * 12, "503")],
)
def test_wait_fails_unless_the_run_succeeds(account, states, message):
    account.server.states = list(states)
    with pytest.raises(TowerlineError, match=message):
        account("submit", *account.data, "--wait")


@on_kubeflow
def test_wait_connects_again_when_the_login_expires(account):
    account.server.states = ["RUNNING", 401, "SUCCEEDED"]
    assert "succeeded" in account("submit", *account.data, "--wait").stderr


@on_kubeflow
def test_the_experiment_is_made_once_in_the_namespace(account):
    for _ in range(2):
        account("submit", *account.data, "--experiment", "Nightly runs", "--namespace", "team")
    (experiment,) = account.server.experiments.values()
    assert (experiment["display_name"], experiment["namespace"]) == ("Nightly runs", "team")
    assert len(account.server.runs) == 2


@on_vertex
def test_vertex_gets_network_label_and_region_and_no_bucket_is_touched(account):
    network = "projects/1/global/networks/private"
    account(
        "submit",
        *account.data,
        "--experiment",
        "Nightly runs",
        "--network",
        network,
        "--region",
        "us-east1",
    )
    ((_, path, _, _),), (job,) = account.server.requests, account.server.runs
    assert path.startswith("/v1/projects/shop/locations/us-east1/pipelineJobs")
    assert (job["network"], job["labels"]["experiment"]) == (network, "nightly-runs")
    assert job["runtimeConfig"]["gcsOutputDirectory"] == "gs://shop/recs/artifacts"


@on_vertex
def test_vertex_gets_labels_and_the_encryption_key_of_its_region(account):
    key = "projects/shop/locations/europe-west4/keyRings/ring/cryptoKeys/recs"
    flags = [*account.data, f"--set=platform.encryption_key={key}", "--set=platform.labels.team=7"]
    account("submit", *flags)
    (job,) = account.server.runs
    assert (job["encryptionSpec"], job["labels"]["team"]) == ({"kmsKeyName": key}, "7")
    with pytest.raises(TowerlineError, match="locations/us-east1/keyRings"):
        account("submit", *flags, "--region=us-east1")


@on_kubeflow
def test_a_token_reaches_the_header_and_nothing_else(account, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-key")
    flags = ["--root=s3://shop/recs", "--set=platform.s3_secret=minio", "--no-check"]
    result = account("submit", *account.data, *flags)
    _, _, headers, body = account.server.requests[-1]
    assert headers["authorization"] == "Bearer made-up-token"
    assert "made-up" not in result.output + body.decode()


@on_kubeflow
def test_a_password_in_the_host_is_refused_and_not_repeated(account):
    with pytest.raises(TowerlineError, match="no credentials") as refusal:
        account("submit", "--host", account.server.url.replace("//", "//me:made-up@"))
    assert "made-up" not in str(refusal.value)


def test_the_platforms_refusal_is_one_message(account):
    account.server.refusal = 403, {"error": {"code": 403, "message": "you may not create runs"}}
    with pytest.raises(TowerlineError, match=r"403.*you may not create runs"):
        account("submit", *account.data)


@on_kubeflow
def test_a_login_page_is_not_taken_for_the_api(account):
    account.server.refusal = 200, "<html>Log in</html>"
    with pytest.raises(TowerlineError, match="login"):
        account("schedule", "list")


@on_kubeflow
@pytest.mark.parametrize(
    ("root", "path", "command", "then"),
    [
        (
            "gs://b/r",
            "my shop/a.csv",
            "gcloud storage cp 'my shop/a.csv' gs://b/r/data/a.csv",
            "a.csv",
        ),
        ("s3://b/r", "my shop", "aws s3 sync 'my shop' 's3://b/r/data/my shop'", "my shop"),
        ("gs://b/r", "my shop/*.csv", "rsync --recursive 'my shop' 'gs://b/r/", "my shop/*.csv"),
    ],
)
def test_a_local_path_is_refused_with_the_command_that_copies_it(
    account, tmp_path, monkeypatch, root, path, command, then
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my shop").mkdir()
    (tmp_path / "my shop" / "a.csv").touch()
    with pytest.raises(TowerlineError) as refusal:
        account("submit", *account.data, "--items", path, "--root", root)
    assert command in str(refusal.value)
    assert str(refusal.value).endswith(f"--items {shlex.quote(f'{root}/data/{then}')}")
    assert account.server.requests == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--root", "towerline-runs"], "--root.*bucket"),
        (["--set", "platform.root=null"], "--root is missing"),
        (["--set", "platform.image=null"], "--image is missing"),
        (["--set", "model.dropuot=0.1"], "nearest is 'dropout'"),
        (["--schema", "absent.json"], "absent.json"),
        (["--name", "My Shop"], "name"),
        (["--root", "minio://mlpipeline/recs"], "minio:// needs platform.s3_endpoint"),
    ],
)
@on_kubeflow
def test_mistakes_are_refused_before_anything_is_sent(account, flags, message):
    with pytest.raises(TowerlineError, match=message):
        account("submit", *account.data, *flags)
    assert account.server.requests == []


@on_kubeflow
@pytest.mark.parametrize("command", [["submit"], ["schedule", "create", "--cron", "0 3 * * *"]])
def test_forgotten_data_never_means_the_example_shop(account, command):
    with pytest.raises(TowerlineError, match="--events are missing"):
        account(*command)
