"""A real Kubernetes API server and etcd on loopback, which validate manifests and enforce RBAC.

    from tests.kube import cluster, namespace  # the fixtures

    cluster.apply(manifest, namespace)                  # refuses unknown fields
    client = cluster.client(namespace, "an-account")    # may do only what its Roles allow
    cluster.kubeconfig(namespace, "an-account")         # the same, as a file for KUBECONFIG

There is no node, so no pod runs.
"""

import json
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes import client as api
from kubernetes import config, dynamic
from kubernetes.dynamic.exceptions import ResourceNotFoundError

from tests.programs import free_ports, program, running, wait_for


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.certificate = str(folder / "certificates/apiserver.crt")
        self.admin_token = secrets.token_hex()

    def kubeconfig(self, namespace="default", account=None):
        """A kubeconfig file for the administrator, or for a service account that exists."""
        token = self.admin_token
        if account:
            request = {"spec": {"expirationSeconds": 3600}}
            core = api.CoreV1Api(self.client())
            answer = core.create_namespaced_service_account_token(account, namespace, request)
            token = answer.status.token
        server = {"server": self.url, "certificate-authority": self.certificate}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        file = self.folder / f"kubeconfig-{secrets.token_hex(4)}.json"
        file.write_text(json.dumps(document))
        return file

    def client(self, namespace="default", account=None):
        """A `kubernetes.client.ApiClient`, as for `kubeconfig`."""
        return config.new_client_from_config(str(self.kubeconfig(namespace, account)))

    def apply(self, manifest, namespace=None):
        """As `kubectl apply --server-side --validate=strict`. Returns the stored object."""
        cache = str(self.folder / "discovery.json")
        client = dynamic.DynamicClient(self.client(), cache_file=cache)

        def find_resource():  # a new CustomResourceDefinition is served a moment later
            try:
                return client.resources.get(
                    api_version=manifest["apiVersion"], kind=manifest["kind"]
                )
            except ResourceNotFoundError:
                return None

        stored = client.server_side_apply(
            wait_for(find_resource, seconds=20),
            manifest,
            namespace=manifest["metadata"].get("namespace", namespace),
            field_manager="tests",
            query_params=[("fieldValidation", "Strict")],
        )
        return stored.to_dict()

    def add_account(self, namespace, name):
        self.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, namespace
        )

    def add_namespace(self):
        name = f"shop-{secrets.token_hex(4)}"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self.add_account(name, "default")
        return name

    @contextmanager
    def controllers(self, *names):
        """Run some of Kubernetes' own controllers, such as `job` and `garbagecollector`."""
        command = [
            program("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig()}",
            f"--controllers={','.join(names)}",
            "--secure-port=0",
            "--leader-elect=false",
        ]
        with running(command, self.folder / "controllers.log"):
            yield

    def is_ready(self):
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        with requests.Session() as session:
            session.trust_env = False
            url = f"{self.url}/readyz"
            return session.get(url, headers=headers, verify=self.certificate, timeout=5).ok


@contextmanager
def kubernetes_cluster():
    etcd, apiserver = program("etcd"), program("kube-apiserver")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, *etcd_ports = free_ports(3)
        store, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
        started = Cluster(folder, port)
        (folder / "tokens.csv").write_text(f"{started.admin_token},admin,1,system:masters\n")
        (folder / "accounts.key").write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        etcd_flags = [
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
        ]
        stack.enter_context(running([etcd, *etcd_flags], folder / "etcd.log"))
        flags = [
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # it refuses a loopback address
            f"--secure-port={port}",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            # As on OpenShift, the strictest case for owner references.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]
        log = folder / "apiserver.log"
        stack.enter_context(running([apiserver, *flags], log, started.is_ready))
        yield started


@pytest.fixture(scope="module")
def cluster():
    with kubernetes_cluster() as started:
        yield started


@pytest.fixture
def namespace(cluster):
    return cluster.add_namespace()
