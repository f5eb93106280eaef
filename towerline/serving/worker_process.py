"""A worker, as its supervisor sees it. `worker_main.py` is the other end.

A worker is a new interpreter: a fork would inherit the locks of native libraries' threads. It reads
its options from stdin, which keeps the token off its command line, and ends when stdin closes.
Over a socket it asks for connections, with one byte for each, or says why it has no model.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOM_FOR_ONE = b"\0"


class WorkerProcess:
    def __init__(self, number: int, workers: int, scratch: Path, options: dict[str, Any]) -> None:
        self.number, self.room = number, 0
        self.is_ready, self.is_connected = False, True
        self._message = b""
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "towerline.serving.worker_main"],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_environment(workers, scratch),
                start_new_session=True,  # Ctrl-C is for the supervisor to act on.
            )
            place = {"worker": number, "scratch": str(scratch), "channel": theirs.fileno()}
        assert self._process.stdin
        self._stdin = self._process.stdin
        with suppress(BrokenPipeError):
            self._stdin.write(json.dumps(options | place).encode() + b"\n")

    def fileno(self) -> int:
        return self._channel.fileno()

    def receive(self) -> None:
        received = b""
        with suppress(ConnectionError):
            received = self._channel.recv(4096)
        if not received:
            self.is_connected, self.room = False, 0
        elif received.startswith(ROOM_FOR_ONE):
            self.is_ready, self.room = True, self.room + len(received)
        else:
            self._message += received

    def hand_over(self, connection: socket.socket) -> bool:
        if self.room:
            with suppress(OSError):
                socket.send_fds(self._channel, [ROOM_FOR_ONE], [connection.fileno()])
                self.room -= 1
                return True
        return False

    def has_ended(self) -> bool:
        if self.is_connected or self._process.poll() is None:
            return False
        self._close()
        return True

    def cause_of_end(self) -> str:
        status = self._process.returncode
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        when = "" if self.is_ready else " before it had a model"
        return self._message.decode(errors="replace") or f"worker {self.number} ended {how}{when}"

    def terminate(self) -> None:
        self._process.terminate()

    def wait_or_kill(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()
        self._close()

    def _close(self) -> None:
        self._channel.close()
        self._stdin.close()


def _environment(workers: int, scratch: Path) -> dict[str, str]:
    (counts := scratch / "metrics").mkdir(exist_ok=True)
    threads = max((os.process_cpu_count() or 1) // workers, 1)
    return {
        "OMP_NUM_THREADS": str(threads),  # OpenBLAS reads it too.
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PROMETHEUS_MULTIPROC_DIR": str(counts),
        "TMPDIR": str(scratch),
    }
