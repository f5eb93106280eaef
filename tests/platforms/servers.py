"""Loopback stand-ins for both platforms.

Each refuses what the platform refuses, and also what it would accept and then fail to run.
"""

import itertools
import json
import re
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api
from google.cloud import aiplatform_v1
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig, PipelineSpec, PlatformSpec

# From the protos of kfp-pipeline-spec and kfp-kubernetes, as released with 2.5, 2.14 and 2.17.
UNKNOWN_UP_TO = {
    "PipelineConfig.workspace": (2, 5),
    "PipelineConfig.semaphore_key": (2, 5),
    "PipelineConfig.mutex_name": (2, 5),
    "NodeAffinityTerm.node_affinity_json": (2, 5),
    "ParameterSpec.literals": (2, 14),
    "ComponentSpec.task_config_passthroughs": (2, 14),
    "PipelineConfig.active_deadline_seconds": (2, 14),
    "SecretAsEnv.optional": (2, 14),
    "ConfigMapAsEnv.optional": (2, 14),
    "KubernetesExecutorConfig.security_context": (2, 14),
    "RetryPolicy.policy": (2, 17),
    "KubernetesExecutorConfig.init_containers": (2, 17),
}
TOKEN = "made-up-token"


class Platform:
    """Routes are methods, and their docstrings are the patterns that they answer."""

    def __init__(self):
        self.runs, self.schedules, self.requests = [], {}, []
        self.states = []
        """What polls of a run are told, in turn. A number is an HTTP error."""
        self.refusal = None
        """If set, the status and body that answer every request with `refused_method`."""
        self.refused_method = "GET|POST"
        self.ids = itertools.count(1)
        platform = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                text = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                platform.requests.append((self.command, self.path, dict(self.headers), text))
                status, reply = platform.refused_login(self.path, self.headers) or platform.answer(
                    self.command, self.path, json.loads(text or "{}")
                )
                content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_DELETE = answer

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def refused_login(self, path, headers):
        return None

    def answer(self, method, path, body):
        if self.refusal and re.fullmatch(self.refused_method, method):
            return self.refusal
        url = urlsplit(path)
        for route in (route for kind in type(self).__mro__[:-2] for route in vars(kind).values()):
            pattern = (route.__doc__ or "") if callable(route) else ""
            if match := re.fullmatch(pattern, f"{method} {url.path}"):
                try:
                    reply = route(self, body, dict(parse_qsl(url.query)), *match.groups())
                except (AssertionError, KeyError, ParseError) as error:
                    return 400, {"error": {"code": 400, "message": repr(error)}}
                return (reply, {}) if isinstance(reply, int) else (200, reply)
        return 404, {}

    def page(self, token):
        """Two schedules at a time, whatever the client asked for."""
        start, schedules = int(token or 0), list(self.schedules.values())
        return schedules[start : start + 2], str(start + 2) if schedules[start + 2 :] else ""


def check_spec(spec, parameters):
    parsed = ParseDict(spec, PipelineSpec())
    ParseDict(spec["deploymentSpec"], PipelineDeploymentConfig())
    declared = parsed.root.input_definitions.parameters
    assert set(parameters) <= set(declared), "unknown parameters"
    assert all(name in parameters or declared[name].is_optional for name in declared)
    assert all(isinstance(value, str) for value in parameters.values())
    check_wiring(spec, lambda key, task: key)
    return parsed


def tasks_of(spec):
    """Each task, with its key and the DAG component that holds it."""
    for component in [spec["root"], *spec["components"].values()]:
        for key, task in component.get("dag", {}).get("tasks", {}).items():
            yield key, task, component


def check_wiring(spec, name_of):
    """Each input comes from the enclosing DAG, or from a task that `name_of` finds there."""
    for key, task, dag in tasks_of(spec):
        known = {name_of(*each) for each in dag["dag"]["tasks"].items()}
        for kind, inputs in task.get("inputs", {}).items():
            for given in inputs.values():
                for field, source in given.items():
                    if field.startswith("taskOutput"):
                        assert source["producerTask"] in known, f"{key}: cannot find its producer"
                    elif field.startswith("componentInput"):
                        assert source in dag["inputDefinitions"][kind], f"{key}: no {source}"


def check_fields(message, version):
    """Kubeflow parses strictly, so a field that a later version added is an error."""
    for field, value in message.ListFields():
        name = f"{message.DESCRIPTOR.name}.{field.name}"
        assert version > UNKNOWN_UP_TO.get(name, ()), f"unknown field {name}"
        if field.message_type and not field.message_type.full_name.startswith("google."):
            parts = value.values() if isinstance(value, Mapping) else value
            for part in [value] if isinstance(value, Message) else parts:
                if isinstance(part, Message):
                    check_fields(part, version)


def check_retry_window(spec, kubernetes):
    """Argo ends all attempts of a task once `backoffMaxDuration` has passed since the first."""
    for key, task, _ in tasks_of(spec):
        if retries := task.get("retryPolicy"):
            attempt = int(kubernetes[f"exec-{key}"]["activeDeadlineSeconds"])
            window = int(retries["backoffMaxDuration"].removesuffix("s"))
            assert window >= attempt * (retries["maxRetryCount"] + 1), f"{key}: retries are cut off"


def check_launchers_variables(spec, kubernetes):
    """Kubeflow's launcher runs in the step's container, and reads AWS_* for its own store."""
    for name, executor in spec["deploymentSpec"]["executors"].items():
        names = [variable["name"] for variable in executor["container"].get("env", ())]
        for secret in kubernetes.get(name, {}).get("secretAsEnv", ()):
            names += [each["envVar"] for each in secret["keyToEnv"]]
        assert not any(each.startswith("AWS_") for each in names), f"{name}: artifacts go astray"


def check_model(body, name):
    """kfp's generated models ignore unknown keys, so walk their declared types."""
    model = getattr(kfp_server_api.models, name)
    for key, value in body.items():
        kind = model.openapi_types[key]
        if hasattr(getattr(kfp_server_api.models, kind, None), "allowable_values"):
            assert value in getattr(kfp_server_api.models, kind).allowable_values, key
        elif hasattr(kfp_server_api.models, kind):
            check_model(value, kind)
        else:
            assert isinstance(value, {"str": str | int, "bool": bool}.get(kind, dict)), key


class Kubeflow(Platform):
    def __init__(self):
        super().__init__()
        self.experiments = {}
        self.tag, self.multi_user, self.behind_ui = "2.17.1", True, False

    def refused_login(self, path, headers):
        known = headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.multi_user and not known and not path.endswith("/healthz"):
            return 401, {"message": "there is no user identity header"}
        return None

    def namespace(self, given):
        assert given or not self.multi_user, "a namespace is required in multi-user mode"
        return given if self.multi_user else ""

    def check_job(self, body, model):
        check_model(body, model)
        assert body["experiment_id"] in self.experiments
        version = tuple(map(int, re.findall(r"\d+", self.tag)[:2])) or (2, 17)
        spec, platform = (body["pipeline_spec"][key] for key in ("pipeline_spec", "platform_spec"))
        check_fields(check_spec(spec, body["runtime_config"]["parameters"]), version)
        check_fields(ParseDict(platform, PlatformSpec()), version)
        kubernetes = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        for executor in kubernetes.values():
            check_fields(ParseDict(executor, KubernetesExecutorConfig()), version)
        if version < (2, 14):
            check_wiring(spec, lambda key, task: task["taskInfo"]["name"])
        check_retry_window(spec, kubernetes)
        check_launchers_variables(spec, kubernetes)

    def health(self, body, query):
        """GET /apis/v2beta1/healthz"""
        if self.behind_ui:
            return {"apiServerTagName": self.tag, "apiServerMultiUser": self.multi_user}
        return {"tag_name": self.tag, "multi_user": self.multi_user}

    def find_experiments(self, body, query):
        """GET /apis/v2beta1/experiments"""
        wanted = (
            json.loads(query["filter"])["predicates"][0]["stringValue"],
            self.namespace(query.get("namespace")),
        )
        found = self.experiments.values()
        return {"experiments": [e for e in found if (e["display_name"], e["namespace"]) == wanted]}

    def create_experiment(self, body, query):
        """POST /apis/v2beta1/experiments"""
        check_model(body, "V2beta1Experiment")
        key = f"experiment-{next(self.ids)}"
        stored = body | {"experiment_id": key, "namespace": self.namespace(body.get("namespace"))}
        return self.experiments.setdefault(key, stored)

    def create_run(self, body, query):
        """POST /apis/v2beta1/runs"""
        self.check_job(body, "V2beta1Run")
        self.runs.append(body)
        return body | {"run_id": "run-1", "state": "PENDING"}

    def get_run(self, body, query):
        """GET /apis/v2beta1/runs/run-1"""
        state = self.states.pop(0)
        state = {"CANCELLED": "CANCELED"}.get(state, state)
        return state if isinstance(state, int) else {"run_id": "run-1", "state": state}

    def create_schedule(self, body, query):
        """POST /apis/v2beta1/recurringruns"""
        self.check_job(body, "V2beta1RecurringRun")
        assert len(body["trigger"]["cron_schedule"]["cron"].split()) == 6
        namespace = self.experiments[body["experiment_id"]]["namespace"]
        assert body.get("namespace", namespace) == namespace, "not the experiment's namespace"
        key = f"schedule-{next(self.ids)}"
        stored = body | {"recurring_run_id": key, "status": body["mode"] + "D"}
        stored["namespace"] = namespace
        return self.schedules.setdefault(key, stored)

    def list_schedules(self, body, query):
        """GET /apis/v2beta1/recurringruns"""
        found, token = self.page(query.get("page_token"))
        namespace = self.namespace(query.get("namespace"))
        found = [each for each in found if each["namespace"] == namespace]
        return {"recurringRuns": found, "next_page_token": token}

    def switch_schedule(self, body, query, key, verb):
        """POST /apis/v2beta1/recurringruns/(.+):(enable|disable)"""
        self.schedules[key]["status"] = f"{verb.upper()}D"
        return {}

    def delete_schedule(self, body, query, key):
        """DELETE /apis/v2beta1/recurringruns/(.+)"""
        del self.schedules[key]
        return {}


class Vertex(Platform):
    def check_job(self, job):
        ParseDict(job, aiplatform_v1.PipelineJob.pb()())
        check_spec(job["pipelineSpec"], job["runtimeConfig"]["parameterValues"])
        assert job["runtimeConfig"]["gcsOutputDirectory"].startswith("gs://")
        assert all(re.fullmatch(r"[a-z0-9_-]{0,63}", label) for label in job["labels"].values())

    def create_run(self, body, query, parent):
        """POST /v1/(projects/[^/]+/locations/[^/]+)/pipelineJobs"""
        self.check_job(body)
        assert re.fullmatch(r"[a-z][-a-z0-9]{0,127}", query["pipelineJobId"])
        self.runs.append(body)
        name = f"{parent}/pipelineJobs/{query['pipelineJobId']}"
        return body | {"name": name, "state": "PIPELINE_STATE_PENDING"}

    def get_run(self, body, query, name):
        """GET /v1/(.+/pipelineJobs/.+)"""
        state = self.states.pop(0)
        return (
            state if isinstance(state, int) else {"name": name, "state": f"PIPELINE_STATE_{state}"}
        )

    def create_schedule(self, body, query, parent):
        """POST /v1/(projects/[^/]+/locations/[^/]+)/schedules"""
        ParseDict(body, aiplatform_v1.Schedule.pb()())
        self.check_job(body["createPipelineJobRequest"]["pipelineJob"])
        assert body["createPipelineJobRequest"]["parent"] == parent
        assert re.fullmatch(r"TZ=\S+( \S+){5}", body["cron"])
        name = f"{parent}/schedules/{next(self.ids)}"
        return self.schedules.setdefault(name, body | {"name": name, "state": "ACTIVE"})

    def list_schedules(self, body, query):
        """GET /v1/.+/schedules"""
        found, token = self.page(query.get("pageToken"))
        return {"schedules": found, "nextPageToken": token}

    def switch_schedule(self, body, query, name, verb):
        """POST /v1/(.+):(pause|resume)"""
        state = {"pause": "PAUSED", "resume": "ACTIVE"}[verb]
        assert self.schedules[name]["state"] != state
        assert not body.get("catchUp")
        self.schedules[name]["state"] = state
        return {}

    def delete_schedule(self, body, query, name):
        """DELETE /v1/(.+)"""
        del self.schedules[name]
        empty = {"@type": "type.googleapis.com/google.protobuf.Empty"}
        return {"name": f"{name}/operations/1", "done": True, "response": empty}
