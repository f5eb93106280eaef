"""The program of a supervisor's worker. `worker_process.py` says how the two talk."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from prometheus_client import values

from towerline.errors import TowerlineError
from towerline.process import reduce_garbage_collection
from towerline.serving.lifecycle import log_to_stderr
from towerline.serving.server import Service
from towerline.serving.worker_process import ROOM_FOR_ONE

# A worker that hangs is dealt no more connections than this.
_CONNECTIONS_AT_ONCE = 8


class _DealtServer(uvicorn.Server):
    """Takes its connections from the supervisor instead of a listening socket."""

    def __init__(self, config: uvicorn.Config, channel: socket.socket) -> None:
        super().__init__(config)
        self._channel = channel
        self._adopting: set[asyncio.Task] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._channel, self._receive)
        self._ask_for(_CONNECTIONS_AT_ONCE)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._channel)
        self._channel.close()
        await super().shutdown(sockets)

    def _receive(self) -> None:
        loop, received, descriptors = asyncio.get_running_loop(), b"", list[int]()
        with suppress(ConnectionError):
            received, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not received:
            loop.remove_reader(self._channel)
        for descriptor in descriptors:
            connection = socket.socket(fileno=descriptor)
            task = loop.create_task(loop.connect_accepted_socket(self._protocol, connection))
            self._adopting.add(task)
            task.add_done_callback(self._adopting.discard)
        self._ask_for(len(received))

    def _ask_for(self, connections: int) -> None:
        with suppress(ConnectionError):  # The supervisor has ended.
            self._channel.sendall(ROOM_FOR_ONE * connections)

    def _protocol(self) -> asyncio.Protocol:
        make: Any = self.config.http_protocol_class
        return make(config=self.config, server_state=self.server_state, app_state={})


class _Worker(Service):
    def __init__(self, channel: socket.socket, **options: Any) -> None:
        self._channel = channel
        super().__init__(**options)

    def _http_server(self, config: uvicorn.Config) -> uvicorn.Server:
        return _DealtServer(config, self._channel)

    def _load_models(self) -> None:
        # By now the signal is handled, so that the last worker removes the server's folder.
        threading.Thread(target=_end_with_the_supervisor, daemon=True).start()
        super()._load_models()


def _end_with_the_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    options = json.loads(sys.stdin.readline())
    number, scratch = options["worker"], Path(options.pop("scratch"))
    reduce_garbage_collection()
    log_to_stderr(f"worker {number}: ")
    # A replacement goes on in its predecessor's files of counts, so that they do not pile up.
    values.ValueClass = values.MultiProcessValue(lambda: number)
    channel = socket.socket(fileno=options.pop("channel"))
    try:
        _Worker(channel, scratch=scratch, **options).run()
    except (TowerlineError, OSError) as error:
        with suppress(OSError):
            channel.sendall(str(error).encode())
        sys.exit(1)


if __name__ == "__main__":
    main()
