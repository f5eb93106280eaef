"""Buckets on loopback, for the real storage clients to talk to."""

import atexit
import base64
import email
import functools
import itertools
import json
import logging
import socket
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
import pytest

from tests.programs import free_ports, program, running


@contextmanager
def _environment(**variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@contextmanager
def moto_bucket():
    """moto's S3 server, which honours conditional writes."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    application, lock = server._server.app, threading.Lock()

    def one_at_a_time(*arguments):  # moto checks a condition and writes in two steps
        with lock:
            return application(*arguments)

    server._server.app = one_at_a_time
    try:
        with _environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}"):
            boto3.client("s3").create_bucket(Bucket="shop")
            yield "s3://shop"
    finally:
        server.stop()


@contextmanager
def _seaweedfs_server():
    """The URL of a real S3 server with the bucket `shop`. It checks each request's signature."""
    import boto3
    from botocore.config import Config

    weed, ports = program("weed"), iter(free_ports(8))
    ports = {
        f"{service}.{kind}": next(ports)
        for service in ("master", "volume", "filer", "s3")
        for kind in ("port", "port.grpc")
    }
    url = f"http://127.0.0.1:{ports['s3.port']}"
    client = boto3.client("s3", endpoint_url=url, config=Config(retries={"total_max_attempts": 1}))

    def takes_writes():
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="shop")
        return client.put_object(Bucket="shop", Key="ready", Body=b"x")

    with tempfile.TemporaryDirectory() as folder:
        # It takes its one user's keys from the AWS_* variables.
        command = [weed, "server", "-s3", "-ip=127.0.0.1", "-dir=.", "-master.peers=none"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=100"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"-{flag}={port}" for flag, port in ports.items()]
        with running(command, Path(folder, "weed.log"), takes_writes):
            yield url


@functools.cache
def seaweedfs_url():
    """One server for all tests of a process: a new one delays its first conditional write."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(_seaweedfs_server())


@contextmanager
def seaweedfs_bucket():
    with _environment(AWS_ENDPOINT_URL=seaweedfs_url()):
        yield "s3://shop"


@contextmanager
def emulated_gcs_bucket():
    """gcp-storage-emulator, which ignores conditions on writes. Runs refuse it as a root."""
    from gcp_storage_emulator.server import create_server

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="shop")
    server.start()
    try:
        with _environment(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"):
            yield "gs://shop"
    finally:
        server.stop()


@contextmanager
def strict_gcs_server():
    """Serves gs://shop. It honours generations, pages by three, and can fail on demand."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _StrictGcs)
    server.objects, server.generations, server.lock = {}, itertools.count(1), threading.Lock()
    server.outages, server.lost_answers = 0, 0
    server.page_size, server.drops_later_pages = 3, False
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        with _environment(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{server.server_port}"):
            yield server
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def gcs_bucket():
    with strict_gcs_server():
        yield "gs://shop"


class _StrictGcs(BaseHTTPRequestHandler):
    def _handle(self):
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            objects = self.server.objects
            if self.server.outages:
                self.server.outages -= 1
                self._answer(503)
            elif "/b/shop" not in url.path:
                self._answer(403)
            elif self.command == "POST":
                self._upload(query, body)
            elif not name:
                self._list(query)
            elif name not in objects:
                self._answer(404)
            elif self.command == "DELETE":
                del objects[name]
                self._answer(200)
            else:
                self._answer(200, *objects[name])

    do_GET = do_POST = do_DELETE = _handle

    def _upload(self, query, body):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        described, content = (
            part.get_payload(decode=True)
            for part in email.message_from_bytes(head + body).get_payload()
        )
        name = json.loads(described)["name"]
        current = self.server.objects.get(name, (b"", 0))[1]
        if int(query.get("ifGenerationMatch", current)) != current:
            return self._answer(412)
        self.server.objects[name] = content, next(self.server.generations)
        if self.server.lost_answers:
            self.server.lost_answers -= 1
            return self._answer(503)
        checksum = base64.b64encode(google_crc32c.Checksum(content).digest()).decode()
        return self._answer(200, json.dumps({"name": name, "crc32c": checksum}).encode())

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), set()
        for name in self.server.objects:
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                is_folder = bool(slash and "delimiter" in query)
                entries.add((f"{prefix}{first}/" if is_folder else name, is_folder))
        start = int(query.get("pageToken", 0))
        end = start + min(int(query.get("maxResults", 1000)), self.server.page_size)
        page = sorted(entries)[start:end]
        listing = {
            "items": [{"name": name} for name, is_folder in page if not is_folder],
            "prefixes": [name for name, is_folder in page if is_folder],
        }
        if end < len(entries) and not self.server.drops_later_pages:
            listing["nextPageToken"] = str(end)
        self._answer(200, json.dumps(listing).encode())

    def _answer(self, status, content=b"{}", generation=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Goog-Generation", str(generation))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
