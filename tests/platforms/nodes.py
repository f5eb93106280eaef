"""Stand-ins for the machines of a job: each worker is a local process.

On Kubernetes only the kubelet is replaced. The API server and the controllers are real.
"""

import base64
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from google.cloud import aiplatform_v1
from google.protobuf.json_format import ParseDict
from kubernetes import client as api

import towerline.jobs
from tests.platforms import servers
from tests.programs import free_ports

MANIFESTS = Path(towerline.jobs.__file__).with_name("workers.yaml")
ACCOUNT = "trainer"


def expanded(text, variables):
    """As both platforms read a variable's value. A reference that they would leave is an error."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables[m[1]] if m[1] else "$", text)


class Machines:
    def __init__(self, logs):
        self.logs, self.processes, self._addresses = logs, {}, {}

    def address(self, host):
        """Local workers cannot share a port, as those on their own machines do."""
        return self._addresses.setdefault(host, f"127.0.0.1:{free_ports(1)[0]}")

    def start(self, name, command, variables):
        """The worker inherits nothing that tells it where to find its peers, a bucket or a key."""
        assert command[0] == "python"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TOWERLINE", "AWS_"))}
        inherited |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
        with (self.logs / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, *command[1:]], env=inherited | variables, stdout=log, stderr=log
            )

    def running(self):
        return [each for each in list(self.processes.values()) if each.poll() is None]

    def stop(self, prefix=""):
        for name, process in list(self.processes.items()):
            if name.startswith(prefix):
                process.kill()
                process.wait()


class Kubelet(Machines):
    def __init__(self, cluster, namespace, logs):
        super().__init__(logs)
        self.core, self.namespace = api.CoreV1Api(cluster.client()), namespace

    def sync(self):
        pods = self.core.list_namespaced_pod(self.namespace, label_selector="towerline-job").items
        listed = {pod.metadata.name: pod for pod in pods}
        for name in self.processes.keys() - listed.keys():
            self.stop(name)
        for name, pod in listed.items():
            if name not in self.processes:
                if not pod.metadata.deletion_timestamp and (hosts := self._hosts(pods)):
                    self._start(pod, hosts)
                continue
            if pod.metadata.deletion_timestamp:
                self.stop(name)
            if (code := self.processes[name].poll()) is not None and pod.status.phase == "Pending":
                self._report(pod, 128 - code if code < 0 else code)

    def _hosts(self, pods):
        """The names that the cluster's DNS would resolve."""
        return {
            f"{pod.spec.hostname}.{service.metadata.name}"
            for service in self.core.list_namespaced_service(self.namespace).items
            for pod in pods
            if service.spec.cluster_ip == "None"
            and service.metadata.name == pod.spec.subdomain
            and service.spec.selector.items() <= pod.metadata.labels.items()
        }

    def _start(self, pod, hosts):
        (container,), variables = pod.spec.containers, {}
        for each in container.env:
            if each.value_from:
                variables[each.name] = self._referenced(each.value_from, pod)
            else:
                variables[each.name] = expanded(each.value, variables)
        config = json.loads(variables["TF_CONFIG"])
        workers = config["cluster"]["worker"]
        if all(worker.partition(":")[0] in hosts for worker in workers):
            assert workers[config["task"]["index"]].startswith(f"{pod.spec.hostname}.")
            config["cluster"]["worker"] = list(map(self.address, workers))
            variables["TF_CONFIG"] = json.dumps(config)
            self.start(pod.metadata.name, container.command, variables)

    def _referenced(self, source, pod):
        if secret := source.secret_key_ref:
            stored = self.core.read_namespaced_secret(secret.name, self.namespace).data
            return base64.b64decode(stored[secret.key]).decode()
        field, key, _ = source.field_ref.field_path.split("'")
        return getattr(pod.metadata, field.removeprefix("metadata.").rstrip("["))[key]

    def _report(self, pod, code):
        state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}
        status = {
            "phase": "Failed" if code else "Succeeded",
            "containerStatuses": [
                {"name": "worker", "state": state, "ready": False, "restartCount": 0}
                | {"image": "image", "imageID": "image"}
            ],
        }
        with suppress(api.ApiException):  # the pod has just been deleted
            self.core.patch_namespaced_pod_status(
                pod.metadata.name, self.namespace, {"status": status}
            )


def prepare_namespace(cluster, namespace, *, bind=True):
    """What the manual asks for, and a step's pod. Returns the variables that the step would get."""
    strictest = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.add_account(namespace, ACCOUNT)
    for manifest in yaml.safe_load_all(MANIFESTS.read_text()):
        cluster.apply(manifest, namespace)
    if bind:
        group = "rbac.authorization.k8s.io"
        binding = {
            "apiVersion": f"{group}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "towerline-workers"},
            "roleRef": {"apiGroup": group, "kind": "Role", "name": "towerline-workers"},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT}],
        }
        cluster.apply(binding, namespace)
    # A ConfigMap stands in for Argo's Workflow, which owns the pods of a run.
    owner = {"apiVersion": "v1", "kind": "ConfigMap"}
    uid = cluster.apply(owner | {"metadata": {"name": "run"}}, namespace)["metadata"]["uid"]
    metadata = {"name": "step", "ownerReferences": [owner | {"name": "run", "uid": uid}]}
    pod = {"serviceAccountName": ACCOUNT, "containers": [{"name": "main", "image": "towerline"}]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}, namespace)
    labelled = {"name": namespace, "labels": strictest}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": labelled})
    return {
        "KUBECONFIG": str(cluster.kubeconfig(namespace, ACCOUNT)),
        "TOWERLINE_POD": "step",
        "TOWERLINE_NAMESPACE": namespace,
    }


def add_secret(cluster, namespace, name, **values):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    cluster.apply(secret | {"stringData": values}, namespace)


@contextmanager
def repeating(function):
    """Call `function` again and again in another thread, and raise here what it raises."""
    done = threading.Event()

    def repeat():
        while not done.wait(0.2):
            function()

    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
            thread.result()


@contextmanager
def kubelet(cluster, namespace, logs):
    machines = Kubelet(cluster, namespace, logs)
    try:
        with repeating(machines.sync):
            yield machines
    finally:
        machines.stop()


class VertexTraining(servers.Platform):
    """Vertex's CustomJob service. A job fails when any worker does, and ends with its chief."""

    def __init__(self, logs):
        super().__init__()
        self.machines, self.jobs = Machines(logs), {}

    def close(self):
        super().close()
        self.machines.stop()

    def sync(self):
        for number, job in list(self.jobs.items()):
            processes = list(self.machines.processes.items())
            codes = [each.poll() for name, each in processes if name.startswith(f"{number}-")]
            if job["state"] == "JOB_STATE_RUNNING" and (any(codes) or codes[0] == 0):
                self._end(number, "FAILED" if any(codes) else "SUCCEEDED")

    def _end(self, number, state):
        self.machines.stop(f"{number}-")
        error = {"message": "A replica exited with a non-zero status."} if state == "FAILED" else {}
        self.jobs[number] |= {"state": f"JOB_STATE_{state}", "error": error}

    def create(self, body, query, parent):
        """POST /v1/(projects/[^/]+/locations/[^/]+)/customJobs"""
        job, number = ParseDict(body, aiplatform_v1.CustomJob.pb()()), str(next(self.ids))
        assert all(re.fullmatch(r"[a-z0-9_-]{0,63}", label) for label in job.labels.values())
        pools = dict(zip(("chief", "worker"), job.job_spec.worker_pool_specs, strict=False))
        assert pools["chief"].replica_count == 1
        cluster = {
            role: [self.machines.address((number, role, n)) for n in range(pool.replica_count)]
            for role, pool in pools.items()
        }
        for role, pool in pools.items():
            machine, container = pool.machine_spec, pool.container_spec
            is_l4 = machine.accelerator_type == aiplatform_v1.AcceleratorType.NVIDIA_L4
            assert is_l4 == machine.machine_type.startswith("g2-")
            for index in range(pool.replica_count):
                config = {"cluster": cluster, "task": {"type": role, "index": index}}
                variables = {each.name: expanded(each.value, {}) for each in container.env}
                variables["TF_CONFIG"] = json.dumps(config)
                self.machines.start(f"{number}-{role}-{index}", container.command, variables)
        stored = {"name": f"{parent}/customJobs/{number}", "state": "JOB_STATE_RUNNING"}
        return self.jobs.setdefault(number, body | stored)

    def find(self, body, query):
        """GET /v1/.+/customJobs"""
        key, value = query["filter"].removeprefix("labels.").split("=")
        return {"customJobs": [job for job in self.jobs.values() if job["labels"][key] == value]}

    def get(self, body, query, number):
        r"""GET /v1/.+/customJobs/(\d+)"""
        return self.states.pop(0) if self.states else self.jobs[number]

    def cancel(self, body, query, number):
        r"""POST /v1/.+/customJobs/(\d+):cancel"""
        assert self.jobs[number]["state"] == "JOB_STATE_RUNNING"
        self._end(number, "CANCELLED")
        return {}
