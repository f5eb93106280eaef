"""Buckets on loopback, for the real storage clients to talk to."""

import base64
import email
import itertools
import json
import logging
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
import pytest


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
    try:
        with _environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}"):
            boto3.client("s3").create_bucket(Bucket="shop")
            yield "s3://shop"
    finally:
        server.stop()


@contextmanager
def emulated_gcs_bucket():
    """gcp-storage-emulator, which ignores conditions on writes."""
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
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        with _environment(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{server.server_port}"):
            yield server
    finally:
        server.shutdown()
        server.server_close()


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
        page = sorted(entries)[start : start + 3]
        listing = {
            "items": [{"name": name} for name, is_folder in page if not is_folder],
            "prefixes": [name for name, is_folder in page if is_folder],
        }
        if start + 3 < len(entries):
            listing["nextPageToken"] = str(start + 3)
        self._answer(200, json.dumps(listing).encode())

    def _answer(self, status, content=b"{}", generation=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Goog-Generation", str(generation))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
