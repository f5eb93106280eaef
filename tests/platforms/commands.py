"""The command line, aimed at a stand-in platform."""

import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.buckets import strict_gcs_server
from tests.platforms import servers
from towerline.cli import app
from towerline.platforms.remote import compile_spec

SPECS = {}
NOT_COMPILED = {"host", "api_endpoint", "name", "namespace", "root", "cron", "time_zone"}
SCHEMA = {"user": {"who": "id"}, "item": {"what": "id", "größe": "number"}, "timestamp": "when"}


def towerline(*arguments):
    """Run a command in this process. A user's mistake comes out as its TowerlineError."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


class Account:
    """A config file that names the stand-in, and data flags that it accepts."""

    def __init__(self, target, server, folder, bucket=None):
        self.target, self.server, self.bucket = target, server, bucket
        place = {
            "kfp": {"host": server.url, "namespace": "shop"},
            "vertex": {"api_endpoint": server.url, "project": "shop", "region": "europe-west4"},
        }
        platform = {
            "target": target,
            "image": "registry.test/towerline:1",
            "root": "gs://shop/recs",
        }
        self.config = folder / "config.json"
        self.config.write_text(json.dumps({"platform": platform | place[target]}))
        (folder / "schema.json").write_text(json.dumps(SCHEMA))
        self.data = ["--schema", folder / "schema.json", "--events", "gs://shop/events/*.csv"]

    def __call__(self, *arguments):
        return towerline(*arguments, "--config", self.config)

    def parameters(self, job):
        if self.target == "kfp":
            return job["runtime_config"]["parameters"]
        return job["runtimeConfig"]["parameterValues"]


def compile_once(platform, pipeline_file):
    """Compiling takes most of a command's time, and these settings do not vary it here."""
    key = platform.model_dump_json(exclude=NOT_COMPILED)
    if key not in SPECS:
        SPECS[key] = compile_spec(platform, pipeline_file)
    return SPECS[key]


@pytest.fixture(params=["kfp", "vertex"])
def account(request, tmp_path, monkeypatch):
    monkeypatch.setattr("towerline.platforms.remote.POLL_SECONDS", 0)
    monkeypatch.setattr("towerline.platforms.remote.compile_spec", compile_once)
    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(tmp_path / "no-context.json"))
    (tmp_path / "token").write_text(servers.TOKEN)
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # never Amazon
    with (
        closing(servers.Kubeflow() if request.param == "kfp" else servers.Vertex()) as server,
        strict_gcs_server() as bucket,
    ):
        bucket.objects["events/1.csv"] = b"", 1
        yield Account(request.param, server, tmp_path, bucket)


on_kubeflow = pytest.mark.parametrize("account", ["kfp"], indirect=True)
on_vertex = pytest.mark.parametrize("account", ["vertex"], indirect=True)
