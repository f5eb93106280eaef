"""Build the image with buildah, and run every step's compiled command in it, as Vertex would.

    python -m tests.image.check [--base IMAGE]

Needs root, buildah and iproute2. Without --base it also needs debootstrap, and makes a Debian base
image, so that no image registry is needed. The steps run in a network namespace that holds only a
storage emulator, and hand on artifacts at gs:// URIs through a folder mounted at /gcs.
Then the server answers from the image.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import requests
import yaml
from kfp import local
from kfp.components import load_component_from_text
from kfp.local.status import Status
from kfp.local.subprocess_task_handler import SubprocessTaskHandler

from tests.buckets import gcs_bucket
from tests.programs import free_ports, running
from towerline.data.example import write_example
from towerline.registry import Registry
from towerline.steps import TITLES
from towerline.storage import open_storage

IMAGE, BASE = "localhost/towerline-check", "localhost/towerline-base"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def debian_base(scratch):
    if f"{BASE}:" not in output_of("buildah", "images", "--format", "{{.Name}}:"):
        packages = "--include=ca-certificates"
        output_of("debootstrap", "--variant=minbase", packages, "bookworm", scratch / "debian")
        container = output_of("buildah", "from", "scratch")
        output_of("buildah", "add", container, scratch / "debian", "/")
        # Debian's Python is too old. This one must be relocatable, as uv's and conda's are.
        output_of("buildah", "add", container, Path(sys.base_prefix).resolve(), "/usr/local")
        output_of("buildah", "commit", "--rm", container, BASE)
    return BASE


def build(base, context):
    """From what `towerline eject` writes, which is what the checkout's .dockerignore lets in."""
    output_of(Path(sys.executable).with_name("towerline"), "eject", context)
    options = ["--layers", "--isolation=chroot", f"--volume={CERTIFICATES}:{CERTIFICATES}:ro"]
    command = ["buildah", "bud", *options, f"--build-arg=BASE_IMAGE={base}", "-t", IMAGE, context]
    subprocess.run(command, check=True)


class Containers:
    """Runs each command in a new container, so that only /gcs and the bucket carry anything on."""

    def __init__(self, mount, emulator):
        self.mount = mount
        self.variables = {"STORAGE_EMULATOR_HOST": emulator, "NO_GCE_CHECK": "true"}

    @contextmanager
    def command(self, command, variables=None):
        container = output_of("buildah", "from", "--pull-never", IMAGE)
        flags = [f"--env={k}={v}" for k, v in (self.variables | (variables or {})).items()]
        flags += ["--isolation=chroot", f"--volume={self.mount}:/gcs"]
        try:
            yield ["buildah", "run", *flags, container, "--", *command]
        finally:
            output_of("buildah", "rm", container)

    def run(self, command, variables=None, check=True):
        with self.command(command, variables) as in_container:
            done = subprocess.run(in_container, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def job(self, *flags):
        """The request that the image's own `towerline` would send to Vertex."""
        place = ["--target=vertex", "--project=shop", "--region=europe-west4", f"--image={IMAGE}"]
        return json.loads(self.run(["towerline", "submit", "--dry-run", *place, *flags]).stdout)

    def run_pipeline(self, job):
        """kfp.local orders the steps and fills in their inputs. Returns each step as it was run."""
        executors = job["pipelineSpec"]["deploymentSpec"]["executors"]
        steps = {}

        def run_step(handler):
            command = [
                part.replace(f'"uri": "{self.mount}/', '"uri": "gs://').replace(
                    str(self.mount), "/gcs"
                )
                for part in handler.full_command
            ]
            name = command[command.index("--function_to_execute") + 1]
            compiled = executors[f"exec-{name.replace('_', '-')}"]["container"]
            assert command[: len(compiled["command"])] == compiled["command"]
            assert '"uri": "/' not in " ".join(command)
            steps[name] = done = self.run(command, handler.env_vars, check=False)
            log = (done.stdout + done.stderr)[-2000:] if done.returncode else ""
            print(f"{log}{name}: exit {done.returncode}", file=sys.stderr)
            return Status.FAILURE if done.returncode else Status.SUCCESS

        pipeline = load_component_from_text(yaml.safe_dump(job["pipelineSpec"]))
        runtime = job["runtimeConfig"]
        artifacts = self.mount / runtime["gcsOutputDirectory"].removeprefix("gs://")
        local.init(local.SubprocessRunner(use_venv=False), str(artifacts), raise_on_error=False)
        with patch.object(SubprocessTaskHandler, "run", run_step), redirect_stdout(io.StringIO()):
            pipeline(**runtime["parameterValues"])
        return steps


def check_image(containers):
    assert containers.run(["id", "-u"]).stdout.strip() == "1000"
    for package in ("towerline", "tensorflow"):
        compiled = f"ls /opt/venv/lib/python3*/site-packages/{package}/__pycache__/__init__.*.pyc"
        containers.run(["sh", "-c", compiled])
    jobs = "towerline.jobs.kubernetes, towerline.jobs.vertex, towerline.steps.worker"
    containers.run(["python", "-c", f"import {jobs}, towerline.steps.notify"])
    # Installed from a wheel, eject still gives the context that the image was built from.
    containers.run(["sh", "-c", "towerline eject mine && diff -r mine /opt/source"])


def check_steps(containers, bucket):
    example = write_example(containers.mount / "example")
    root = f"{bucket}/recs"
    data = [f"--root={root}", f"--schema=/gcs/example/{example.schema.name}"]
    for name in ("events", "users", "items"):
        file = getattr(example, name)
        open_storage(bucket).upload(file, f"data/{file.name}")
        data.append(f"--{name}={bucket}/data/{file.name}")

    print("With a GPU asked for and none here, train must fail:", file=sys.stderr)
    steps = containers.run_pipeline(containers.job(*data, "--set=platform.steps.train.retries=0"))
    assert list(steps)[-1] == "train"
    assert "asked for a GPU" in steps["train"].stdout + steps["train"].stderr
    assert Registry(root).live() is None

    steps = containers.run_pipeline(containers.job(*data, "--gpus=0", "--set=bulk.enabled=true"))
    assert [(name, done.returncode) for name, done in steps.items()] == [(n, 0) for n in TITLES]
    assert list(open_storage(root).keys(f"lists/{Registry(root).live_id()}/"))
    recommend = ["towerline", "recommend", "--model", root, "--all-users", "-k", "3"]
    containers.run([*recommend, "--output", "/gcs/lists.jsonl"])
    assert json.loads((containers.mount / "lists.jsonl").read_text().splitlines()[0])["rank"] == 1


def check_server(containers, root):
    user = json.loads((containers.mount / "lists.jsonl").read_text().splitlines()[0])
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    serve = ["towerline", "serve", f"--model={root}", f"--port={port}", "--workers=2"]
    with (
        containers.command(serve) as command,
        running(command, containers.mount / "server.log", lambda: requests.get(f"{url}/ready").ok),
    ):
        # A history goes through the query tower, which a known user's stored vector does not.
        for query in ({"user": user["user_id"]}, {"history": [user["item_id"]]}):
            answer = requests.post(f"{url}/recommend", json=query | {"k": 3})
            assert answer.ok and len(answer.json()["items"]) == 3, answer.text
            assert "history" in query or user["item_id"] in answer.text


def check_offline(scratch):
    """Runs in a new network namespace."""
    output_of("ip", "link", "set", "lo", "up")
    os.umask(0)  # the image's user writes in folders that are made here
    scratch.chmod(0o777)
    with gcs_bucket() as bucket:
        containers = Containers(scratch, os.environ["STORAGE_EMULATOR_HOST"])
        check_image(containers)
        check_steps(containers, bucket)
        check_server(containers, f"{bucket}/recs")
    print(f"All {len(TITLES)} steps ran in {IMAGE}, and its server answered.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base", help="a base image with Python 3.14")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.offline:
            return check_offline(Path(folder))
        build(options.base or debian_base(Path(folder)), Path(folder) / "context")
    offline = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]  # no server outlives this
    offline += [sys.executable, "-m", "tests.image.check", "--offline"]
    return subprocess.run(offline, env=os.environ | {"NO_GCE_CHECK": "true"}).returncode


if __name__ == "__main__":
    sys.exit(main())
