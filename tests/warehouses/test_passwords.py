"""A password stays in the environment or a secret store, whatever the user does with it."""

import base64
import json
import os
import traceback
from contextlib import closing

import pytest
from google.auth.credentials import AnonymousCredentials

from tests.platforms.commands import account, on_vertex, towerline  # noqa: F401
from tests.platforms.servers import Platform
from tests.steps.running import SCHEMA, last_record, run_ingest
from tests.warehouses.logs import arrow, visits
from towerline import TowerlineError
from towerline.config.inputs import Table, parse_input

PASSWORD = "hunter2"
SECRETS = {"kfp": "shop-db/password", "vertex": "projects/shop/secrets/db"}
ITEMS = {"uri": "postgresql://reader@db/shop", "query": "SELECT 1", "password_env": "DB_PASSWORD"}


@pytest.mark.parametrize(
    "inputs",
    [
        "events: postgresql://reader:hunter2@db/shop?table=events",
        "events: postgresql://reader:a/b?c@hunter2@db/shop?table=events",
        "events: postgresql://db/shop?table=events&password=hunter2",
        "events: host=db password=hunter2",
        "events: jdbc:postgresql://db/shop?password=hunter2",
        "events: {uri: 'postgresql://reader:hunter2@db/shop', tabel: events}",
        "events: {uri: 'postgresql://db/shop', table: events, password: hunter2}",
        "events: {uri: 'postgresql://db/shop', table: events, password_env: hunter2}",
        "events: ['postgresql://reader:hunter2@db/shop']",
        "events: 'postgresql://reader:hunter2@db/shop",
        "postgresql://reader:hunter2@db/shop",
    ],
)
def test_one_in_a_settings_file_is_refused_and_not_repeated(inputs, tmp_path):
    (tmp_path / "run.yaml").write_text(f"inputs:\n  {inputs}")
    with pytest.raises(TowerlineError) as refusal:
        towerline("run", "--config", tmp_path / "run.yaml", "--root", tmp_path / "root")
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))
    assert not (tmp_path / "root").exists()


@pytest.mark.parametrize("command", ["init", "run"])
@pytest.mark.parametrize("flag", ["--events=", "--set=", "--set=inputs.events="])
def test_one_in_a_flag_is_refused_and_not_repeated(command, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TowerlineError) as refusal:
        towerline(command, f"{flag}postgresql://reader:{PASSWORD}@db/shop?table=events")
    assert PASSWORD not in str(refusal.value)


def test_one_typed_into_a_platforms_form_reaches_no_record_or_log(tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_ingest(tmp_path, tmp_path / "root", f"postgresql://reader:{PASSWORD}@db/shop?table=a")
    record = last_record(tmp_path / "root")
    assert "password_env" in record.reason
    assert PASSWORD not in record.model_dump_json() + capsys.readouterr().out


@pytest.mark.parametrize("command", [["submit"], ["schedule", "create"]])
def test_a_settings_file_is_enough_and_only_ingest_gets_the_secret(
    command,
    account,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    config, secret = json.loads(account.config.read_text()), SECRETS[account.target]
    config["inputs"] = {"schema": "schema.json", "events": "bq://shop.web.events", "items": ITEMS}
    config["platform"]["cron"] = "0 3 * * *"
    account.config.write_text(json.dumps(config))
    with pytest.raises(TowerlineError, match=r"platform\.secrets\.DB_PASSWORD"):
        account(*command)
    config["platform"]["secrets"] = {"DB_PASSWORD": secret}
    account.config.write_text(json.dumps(config))

    account(*command)

    (sent,) = [*account.server.runs, *account.server.schedules.values()]
    job = sent.get("createPipelineJobRequest", {}).get("pipelineJob", sent)
    parameters = account.parameters(job)
    assert parse_input(parameters["items"], "items") == Table(**ITEMS)
    assert str(parse_input(parameters["events"], "events")) == "bq://shop.web.events"
    assert secret.removesuffix("/password") in json.dumps(sent)
    assert json.dumps(sent).count("DB_PASSWORD") == 2  # In a parameter, and in one step.
    assert PASSWORD not in str(account.server.requests)


@on_vertex
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        (f"--set=platform.secrets.PGPASSWORD={PASSWORD}", "the place of its secret"),
        ("--set=platform.secrets.PGPASSWORD=shop-db/password", "projects/PROJECT/secrets/NAME"),
        ("--items=sqlite:///shop.db?table=items", "is on this machine"),
    ],
)
def test_what_the_steps_could_not_use_is_refused(flag, cause, account):  # noqa: F811
    with pytest.raises(TowerlineError, match=cause) as refusal:
        account("submit", *account.data, flag)
    assert PASSWORD not in str(refusal.value)


class SecretManager(Platform):
    def access(self, body, query, name):
        r"GET /v1/projects/shop/secrets/(\w+)/versions/latest:access"
        if name != "db":
            return 403
        return {"payload": {"data": base64.b64encode(f"{self.password}\n".encode()).decode()}}


def test_on_vertex_ingest_fetches_it_from_secret_manager(server, tmp_path, monkeypatch):
    server.load("events", arrow(visits(days=10)))
    events, root = f"{server.uri}?table=events", tmp_path / "root"
    monkeypatch.setattr("google.auth.default", lambda _: (AnonymousCredentials(), None))
    monkeypatch.setenv("PGPASSWORD", "wrong")
    with closing(SecretManager()) as store:
        store.password = server.password
        monkeypatch.setattr("towerline.steps.secrets.SECRET_MANAGER", store.url)
        monkeypatch.setenv("TOWERLINE_SECRET_PGPASSWORD", "projects/shop/secrets/other")
        with pytest.raises(SystemExit):
            run_ingest(tmp_path, root, events, SCHEMA)
        assert "secretAccessor" in last_record(root).reason
        os.environ["TOWERLINE_SECRET_PGPASSWORD"] = SECRETS["vertex"]
        assert run_ingest(tmp_path, root, events, SCHEMA)
