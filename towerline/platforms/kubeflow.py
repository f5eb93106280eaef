"""Runs and schedules on Kubeflow Pipelines, through kfp.Client."""

import io
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import kfp
import kfp_server_api as api
import urllib3
import yaml
from kfp.client import ServiceAccountTokenVolumeCredentials

from towerline.errors import TowerlineError, UnreachableError
from towerline.platforms.cron import Cron
from towerline.platforms.remote import (
    RemotePlatform,
    RemoteRun,
    Schedule,
    Submission,
)

# kfp's own wait does not know CANCELED, and would follow such a run for ever.
FINAL_STATES = ("succeeded", "failed", "skipped", "canceled")
TEMPORARY_STATUSES = (429, 500, 502, 503, 504)
OLDEST_SERVER = (2, 5)
_LOGIN = (
    "A cluster with several users needs a login, which a port-forward does not give. Run "
    "`kubectl -n NAMESPACE create token default-editor --audience pipelines.kubeflow.org > token` "
    "and set KF_PIPELINES_SA_TOKEN_PATH=token"
)


class _Health(NamedTuple):
    multi_user: bool
    tag: str

    @property
    def version(self) -> tuple[int, int] | None:
        match = re.match(r"v?(\d+)\.(\d+)\.", self.tag)
        return (int(match[1]), int(match[2])) if match else None


class _Client(kfp.Client):
    health: _Health

    def get_kfp_healthz(self, sleep_duration: int = 0) -> _Health:
        """One attempt. kfp's own retries a refusal with tracebacks, and accepts a login page."""
        answer = self._healthz_api.healthz_service_get_healthz(
            _preload_content=False, _request_timeout=30
        )
        try:
            fields = json.loads(answer.data)
        except ValueError:
            raise TowerlineError(
                "--host answers with a page, not as the pipelines API: it may want a login, "
                "or the URL may lack /pipeline"
            ) from None
        # The UI answers this path itself, with other names than the API server's.
        self.health = _Health(
            bool(fields.get("multi_user") or fields.get("apiServerMultiUser")),
            fields.get("tag_name") or fields.get("apiServerTagName") or "unknown",
        )
        return self.health


class Kubeflow(RemotePlatform):
    root_schemes = ("gs://", "s3://", "minio://")

    def check_server(self) -> list[str]:
        with self._client() as client:
            health, namespace = client.health, self._namespace
        version, notes = health.version, []
        if version is None:
            notes.append(f"Kubeflow gives its version as '{health.tag}'. Runs need 2.5 or later.")
        elif version < OLDEST_SERVER:
            raise TowerlineError(f"Kubeflow Pipelines is at {health.tag}; runs need 2.5 or later")
        elif version <= (2, 17) and self.platform.retry_policy:
            raise TowerlineError(
                f"platform.retry_policy: Kubeflow Pipelines {health.tag} refuses it. Leave it out, "
                "and set retryStrategy.retryPolicy in Argo's templateDefaults"
            )
        elif version < (2, 14):
            notes.append(f"Kubeflow {health.tag} may retry no step but ingest; 2.14 retries all.")
        if self.platform.namespace and not namespace:
            notes.append(
                f"This cluster has one user, so the steps run, and look for Secrets, in Kubeflow's "
                f"own namespace and not in '{self.platform.namespace}'."
            )
        return notes

    def run_request(self, submission: Submission) -> dict[str, Any]:
        return api.ApiClient().sanitize_for_serialization(
            api.V2beta1Run(**self._shared_fields(submission))
        )

    def schedule_request(self, submission: Submission, cron: Cron) -> dict[str, Any]:
        schedule = api.V2beta1RecurringRun(
            **self._shared_fields(submission),
            trigger=api.V2beta1Trigger(api.V2beta1CronSchedule(cron=_with_seconds(cron))),
            namespace=self.platform.namespace,
            mode=api.RecurringRunMode.ENABLE,
            max_concurrency=1,
            no_catchup=True,
        )
        return api.ApiClient().sanitize_for_serialization(schedule)

    def submit(self, submission: Submission) -> RemoteRun:
        with self._client() as client, self._arguments(submission) as arguments:
            return self._run(client.run_pipeline(**arguments))

    def poll(self, run: RemoteRun) -> RemoteRun:
        with self._client() as client:
            return self._run(client.get_run(run.id))

    def schedules(self) -> list[Schedule]:
        found: list[Schedule] = []
        token = ""
        with self._client() as client:
            while True:
                page = client.list_recurring_runs(token, page_size=100, namespace=self._namespace)
                found += map(_parse_schedule, page.recurring_runs or ())
                if not (token := page.next_page_token):
                    return found

    def add_schedule(self, submission: Submission, cron: Cron, *, paused: bool) -> Schedule:
        with self._client() as client, self._arguments(submission) as arguments:
            created = client.create_recurring_run(
                **arguments,
                cron_expression=_with_seconds(cron),
                namespace=self._namespace,
                enabled=not paused,
                max_concurrency=1,
                no_catchup=True,
            )
        return _parse_schedule(created)

    def pause(self, schedule: Schedule) -> None:
        with self._client() as client:
            client.disable_recurring_run(schedule.id)

    def resume(self, schedule: Schedule) -> None:
        with self._client() as client:
            client.enable_recurring_run(schedule.id)

    def delete(self, schedule: Schedule) -> None:
        with self._client() as client:
            client.delete_recurring_run(schedule.id)

    def _shared_fields(self, submission: Submission) -> dict[str, Any]:
        spec, *kubernetes = yaml.safe_load_all(submission.spec)
        if kubernetes:
            spec = {"pipeline_spec": spec, "platform_spec": kubernetes[0]}
        return {
            "display_name": self.platform.name,
            "pipeline_spec": spec,
            "runtime_config": api.V2beta1RuntimeConfig(
                parameters=submission.parameters, pipeline_root=self.platform.artifacts
            ),
            "service_account": self.platform.service_account,
        }

    @contextmanager
    def _arguments(self, submission: Submission) -> Iterator[dict[str, Any]]:
        """Arguments of both runs and schedules. `enable_caching` would override each step's."""
        platform = self.platform
        experiment = self._connection.create_experiment(
            platform.experiment or platform.name, namespace=self._namespace
        )
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch) / "pipeline.yaml"
            file.write_text(submission.spec)
            yield {
                "experiment_id": experiment.experiment_id,
                "job_name": platform.name,
                "pipeline_package_path": str(file),
                "params": submission.parameters,
                "pipeline_root": platform.artifacts,
                "service_account": platform.service_account,
            }

    def _run(self, run: api.V2beta1Run) -> RemoteRun:
        pages = os.environ.get("KF_PIPELINES_UI_ENDPOINT", self._host).rstrip("/")
        state = (run.state or "pending").lower()
        link = f"{pages}/#/runs/details/{run.run_id}"
        error = run.error.message if run.error else ""
        return RemoteRun(run.run_id, link, state, state in FINAL_STATES, error)

    @property
    def _namespace(self) -> str | None:
        """A standalone server refuses schedules that name one; any other needs one."""
        client = self._connection
        if not client.health.multi_user:
            return None
        if namespace := self.platform.namespace or client.get_user_namespace():
            return namespace
        raise TowerlineError("--namespace is missing: this cluster has several users")

    @property
    def _host(self) -> str:
        from_environment = os.environ.get("KF_PIPELINES_ENDPOINT")
        return self.platform.host or from_environment or self.platform.required("host")

    @cached_property
    def _connection(self) -> _Client:
        # Given a host, kfp reads a pod's token only when it is handed these credentials.
        token_file = os.environ.get("KF_PIPELINES_SA_TOKEN_PATH")
        credentials = ServiceAccountTokenVolumeCredentials(token_file) if token_file else None
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            client = _Client(host=self._host, credentials=credentials)
        client.get_kfp_healthz()  # the constructor calls this only without a namespace
        return client

    @contextmanager
    def _client(self) -> Iterator[_Client]:
        """The client, with its output silenced and its errors reported without HTTP headers."""
        try:
            with redirect_stdout(io.StringIO()):
                yield self._connection
        except api.ApiException as error:
            # A login that worked before has expired. Connecting again renews it.
            expired = error.status == 401 and vars(self).pop("_connection", None)
            temporary = expired or error.status in TEMPORARY_STATUSES
            kind = UnreachableError if temporary else TowerlineError
            body = error.body.decode() if isinstance(error.body, bytes) else error.body or ""
            detail = " ".join(body.split())[:400]
            if error.status == 401:
                detail += f"\n{_LOGIN}"
            raise kind(f"Kubeflow answered {error.status} {error.reason}: {detail}") from None
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise UnreachableError(f"--host: Kubeflow cannot be reached: {cause}") from None


def _with_seconds(cron: Cron) -> str:
    """Kubeflow reads seconds first: it would run `0 3 * * *` every hour."""
    return f"0 {cron.expression}"


def _parse_schedule(recurring: api.V2beta1RecurringRun) -> Schedule:
    by_cron = recurring.trigger and recurring.trigger.cron_schedule
    cron = by_cron.cron if by_cron else ""
    if cron.startswith("0 ") and len(cron.split()) == 6:
        cron = cron.removeprefix("0 ")
    state = "active" if recurring.status == api.V2beta1RecurringRunStatus.ENABLED else "paused"
    return Schedule(recurring.recurring_run_id, recurring.display_name, cron, state)
