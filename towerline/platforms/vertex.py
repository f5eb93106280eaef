"""Runs and schedules on Vertex AI Pipelines, through google-cloud-aiplatform.

This uses the package's service clients. Its `PipelineJob` class would create a missing bucket and
edit that bucket's IAM policy, and cannot build a request without credentials.
"""

import re
import secrets
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import yaml
from google.cloud import aiplatform_v1 as api
from google.protobuf.json_format import MessageToDict

from towerline.errors import TowerlineError
from towerline.jobs.vertex_api import (
    TIMEOUT_SECONDS,
    connection,
    encryption_spec,
    parent_of,
    translate_errors,
)
from towerline.platforms.cron import Cron
from towerline.platforms.remote import (
    RemotePlatform,
    RemoteRun,
    Schedule,
    Submission,
)

FINAL_STATES = ("succeeded", "failed", "cancelled")


class Vertex(RemotePlatform):
    root_schemes = ("gs://",)

    def run_request(self, submission: Submission) -> dict[str, Any]:
        return MessageToDict(api.PipelineJob.pb(self._job(submission)))

    def schedule_request(self, submission: Submission, cron: Cron) -> dict[str, Any]:
        return MessageToDict(api.Schedule.pb(self._schedule(submission, cron)))

    def submit(self, submission: Submission) -> RemoteRun:
        job_id = f"{self.platform.name}-{datetime.now(UTC):%Y%m%d%H%M%S}-{secrets.token_hex(2)}"
        with translate_errors():
            job = self._jobs.create_pipeline_job(
                parent=self._parent,
                pipeline_job=self._job(submission),
                pipeline_job_id=job_id,
                timeout=TIMEOUT_SECONDS,
            )
        return self._run(job)

    def poll(self, run: RemoteRun) -> RemoteRun:
        with translate_errors():
            return self._run(self._jobs.get_pipeline_job(name=run.id, timeout=TIMEOUT_SECONDS))

    def schedules(self) -> list[Schedule]:
        request = {"parent": self._parent, "filter": "create_pipeline_job_request:*"}
        with translate_errors():
            found = self._schedules.list_schedules(request, timeout=TIMEOUT_SECONDS)
            return [_parse_schedule(schedule) for schedule in found]

    def add_schedule(self, submission: Submission, cron: Cron, *, paused: bool) -> Schedule:
        with translate_errors():
            created = self._schedules.create_schedule(
                parent=self._parent,
                schedule=self._schedule(submission, cron),
                timeout=TIMEOUT_SECONDS,
            )
        if paused:
            self.pause(_parse_schedule(created))
            return replace(_parse_schedule(created), state="paused")
        return _parse_schedule(created)

    def pause(self, schedule: Schedule) -> None:
        with translate_errors():
            self._schedules.pause_schedule(name=schedule.id, timeout=TIMEOUT_SECONDS)

    def resume(self, schedule: Schedule) -> None:
        with translate_errors():
            self._schedules.resume_schedule(
                name=schedule.id, catch_up=False, timeout=TIMEOUT_SECONDS
            )

    def delete(self, schedule: Schedule) -> None:
        with translate_errors():
            deletion = self._schedules.delete_schedule(name=schedule.id, timeout=TIMEOUT_SECONDS)
            deletion.result(timeout=TIMEOUT_SECONDS)

    def _job(self, submission: Submission) -> api.PipelineJob:
        platform = self.platform
        spec, *kubernetes = yaml.safe_load_all(submission.spec)
        if kubernetes:
            raise TowerlineError("--pipeline: it uses kfp.kubernetes, which Vertex cannot run")
        labels = platform.labels | {"towerline": platform.name}
        if platform.experiment:
            labels["experiment"] = re.sub(r"[^a-z0-9_-]", "-", platform.experiment.lower())[:63]
        artifacts = platform.artifacts or f"{submission.parameters['root'].rstrip('/')}/artifacts"
        job = api.PipelineJob(
            display_name=platform.name,
            pipeline_spec=spec,
            runtime_config={"gcs_output_directory": artifacts},
            labels=labels,
            service_account=platform.service_account,
            network=platform.network,
            encryption_spec=encryption_spec(platform),
        )
        job.runtime_config.parameter_values.update(submission.parameters)
        return job

    def _schedule(self, submission: Submission, cron: Cron) -> api.Schedule:
        job = api.CreatePipelineJobRequest(parent=self._parent, pipeline_job=self._job(submission))
        return api.Schedule(
            display_name=self.platform.name,
            cron=f"TZ={cron.time_zone} {cron.expression}",
            create_pipeline_job_request=job,
            # The first limits runs being started; only the second keeps runs from overlapping.
            max_concurrent_run_count=1,
            max_concurrent_active_run_count=1,
            allow_queueing=False,
        )

    def _run(self, job: api.PipelineJob) -> RemoteRun:
        link = (
            f"https://console.cloud.google.com/vertex-ai/locations/{self.platform.region}"
            f"/pipelines/runs/{job.name.rpartition('/')[2]}?project={self.platform.project}"
        )
        state = job.state.name.removeprefix("PIPELINE_STATE_").lower()
        return RemoteRun(job.name, link, state, state in FINAL_STATES, job.error.message)

    @property
    def _parent(self) -> str:
        return parent_of(self.platform)

    @cached_property
    def _jobs(self) -> api.PipelineServiceClient:
        return api.PipelineServiceClient(**connection(self.platform))

    @cached_property
    def _schedules(self) -> api.ScheduleServiceClient:
        return api.ScheduleServiceClient(**connection(self.platform))


def _parse_schedule(schedule: api.Schedule) -> Schedule:
    cron = schedule.cron.removeprefix("TZ=UTC ")
    return Schedule(schedule.name, schedule.display_name, cron, schedule.state.name.lower())
