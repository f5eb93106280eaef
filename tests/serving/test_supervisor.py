"""`towerline serve --workers`, as real processes."""

import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.buckets import strict_gcs_server
from tests.serving.asking import connect, metric, wait_until
from towerline.registry import Registry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class CountingReads(dict):
    def __init__(self):
        self.reads = Counter()

    def __getitem__(self, name):
        self.reads[name] += 1
        return super().__getitem__(name)


@contextmanager
def supervisor(model, temporary, **variables):
    temporary.mkdir()
    options = "--model", str(model), "--port", "0", "--poll", "0.1", "--workers", "2"
    with subprocess.Popen(
        [Path(sys.executable).with_name("towerline"), "serve", *options],
        env=os.environ | {"TMPDIR": str(temporary)} | variables,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def url_of(process):
    return next(line for line in process.stderr if "listening on" in line).split()[-1]


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [int(pid) for pid in children.split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def mapped_files(pid, folder):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if f"{folder}/" in line}


def test_workers_share_one_download_follow_the_pointer_and_are_replaced(shop, tmp_path):
    temporary = tmp_path / "temporary"
    wanted = shop.retriever.recommend("u20").as_dict()

    def downloads():
        return [path.name for path in temporary.glob("*/versions/*")]

    def ask_each(url, stack):
        """Connections are dealt in turn, so two in a row reach both workers."""
        clients = [stack.enter_context(connect(url)) for _ in range(2)]
        responses = [client.post("/recommend", json={"user": "u20"}) for client in clients]
        assert [response.json() for response in responses] == [wanted, wanted]
        return clients, {response.headers["x-model-version"] for response in responses}

    with ExitStack() as stack:
        bucket = stack.enter_context(strict_gcs_server())
        bucket.objects = CountingReads()
        root = shop.publish("gs://shop/root", "v1")
        process = stack.enter_context(supervisor(root, temporary))
        url, workers = url_of(process), workers_of(process)
        clients, versions = ask_each(url, stack)
        assert versions == {"v1"}
        for client in clients:
            assert metric(client, "towerline_request_seconds_count", route="recommend") == 2
            assert metric(client, "towerline_request_seconds_bucket", le="+Inf") == 2
            assert metric(client, "towerline_lists_total", kind="personal") == 2
            assert metric(client, "towerline_model_info", version="v1") == 1
            assert metric(client, "towerline_workers") == 2
            assert metric(client, "towerline_data_age_seconds") > 0
        resident = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in workers]
        pages = metric(client, "process_resident_memory_bytes") / os.sysconf("SC_PAGE_SIZE")
        assert pages > max(resident)
        first, second = (mapped_files(pid, "versions") for pid in workers)
        assert first == second
        stems = {Path(name).stem for name in first}
        assert "vectors" in stems
        assert any(map(str.isdigit, stems)), "the items' vectors are not shared"

        shop.publish(root, "v2")
        wait_until(lambda: downloads() == ["v-v2"])
        assert ask_each(url, stack)[1] == {"v2"}
        assert metric(client, "towerline_model_info") == 1
        served = [count for name, count in bucket.objects.reads.items() if "/serving/" in name]
        assert set(served) == {1}

        # A replacement serves what the others do, though the live version cannot be loaded.
        Registry(root).storage.write("live.json", b'{"format": 1, "version": "lost"}')
        wait_until(lambda: metric(client, "towerline_failed_loads_total") == 2)
        cpu = metric(client, "process_cpu_seconds_total")
        os.kill(workers[0], signal.SIGKILL)
        wait_until(lambda: workers[0] not in workers_of(process))
        client = stack.enter_context(connect(url))
        assert metric(client, "process_cpu_seconds_total") >= cpu - 0.05
        wait_until(lambda: metric(client, "towerline_workers") == 2)
        assert ask_each(url, stack)[1] == {"v2"}
        assert metric(client, "towerline_lists_total") == 6

        # A request that has begun is finished.
        workers = workers_of(process)
        caller = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
        head = b"POST /recommend HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2"
        caller.sendall(head + b"\r\n\r\n")
        assert b" 100 " in caller.recv(1000)
        process.terminate()
        wait_until(lambda: not all(map(is_running, workers)))
        caller.sendall(b"{}")
        assert b" 200 " in caller.recv(1000)
        assert process.wait(60) == -signal.SIGTERM
        assert not any(map(is_running, workers))
        assert not list(temporary.iterdir())
        assert "Traceback" not in process.stderr.read()


def test_workers_need_the_token_pass_over_one_that_hangs_and_end_with_their_supervisor(
    shop, tmp_path
):
    temporary, root = tmp_path / "temporary", shop.publish(tmp_path / "root", "v1")
    with (
        supervisor(root, temporary, TOWERLINE_TOKEN="open sesame") as process,
        ExitStack() as stack,
    ):
        url, workers = url_of(process), workers_of(process)
        for _ in workers:
            with connect(url) as client:
                assert client.post("/recommend", json={}).status_code == 401
        assert all(b"sesame" not in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in workers)

        os.kill(workers[0], signal.SIGSTOP)
        try:
            for _ in range(20):
                stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
            for _ in range(4):
                with connect(url) as client:
                    assert client.get("/ready").status_code == 200
        finally:
            os.kill(workers[0], signal.SIGCONT)

        process.kill()
        wait_until(lambda: not any(map(is_running, workers)))
        assert not list(temporary.iterdir())


def test_a_first_model_that_cannot_load_ends_the_server_with_one_message(shop, tmp_path):
    root = shop.publish(tmp_path / "root", "v1")
    (root / "versions/v1/serving/index/flat.faiss").write_bytes(b"cut")
    with supervisor(root, tmp_path / "temporary") as process:
        [message] = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 1
    assert message.endswith("flat.faiss: wrong checksum; the version is damaged")
    assert not list((tmp_path / "temporary").iterdir())
