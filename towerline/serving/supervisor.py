"""Several serving processes on one port.

The supervisor accepts connections and deals them out in turn. Were the workers to accept them, the
first to wake would take a whole pool of a client's lasting connections.
"""

import logging
import select
import time
from collections import deque
from typing import Any

from towerline.errors import TowerlineError
from towerline.serving.lifecycle import SECONDS_TO_FINISH_REQUESTS, stopping_on_signals
from towerline.serving.listener import Listener
from towerline.serving.roster import Roster
from towerline.serving.scratch import server_folder
from towerline.serving.worker_process import WorkerProcess

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKS = 0.1
_SECONDS_AFTER_A_FAILED_START = 5
_SECONDS_TO_EXIT = SECONDS_TO_FINISH_REQUESTS + 5


class Supervisor:
    """Runs like a `Server`, and takes its `options`, which must be JSON values."""

    def __init__(
        self, model: str, workers: int, *, host: str = "127.0.0.1", port: int = 8080, **options: Any
    ) -> None:
        self._listener, self._scratch = Listener(host, port), server_folder()
        self.url = self._listener.url
        self._options, self._count = {"model": model, **options}, workers
        self._workers: deque[WorkerProcess] = deque()
        self._start_at = dict.fromkeys(range(workers), 0.0)
        self._is_open = self._is_stopping = False

    def run(self) -> None:
        """Serve until `stop` or a signal. Raises what kept the first model from loading."""
        with stopping_on_signals(self.stop):
            try:
                while not self._is_stopping:
                    self._keep_workers()
                    self._handle_sockets()
            finally:
                self._close()

    def stop(self) -> None:
        self._is_stopping = True

    def _keep_workers(self) -> None:
        for worker in [worker for worker in self._workers if worker.has_ended()]:
            self._retire(worker)
        for number in [n for n, moment in self._start_at.items() if moment <= time.monotonic()]:
            del self._start_at[number]
            worker = WorkerProcess(number, self._count, self._scratch.folder, self._options)
            self._workers.append(worker)
        if not self._is_open and sum(worker.is_ready for worker in self._workers) == self._count:
            self._listener.open()
            self._listener.socket.setblocking(False)
            self._is_open = True

    def _retire(self, worker: WorkerProcess) -> None:
        self._workers.remove(worker)
        Roster(self._scratch.folder).remove(worker.number)
        can_answer = self._is_open and any(other.is_ready for other in self._workers)
        if not worker.is_ready and not can_answer:
            raise TowerlineError(worker.cause_of_end())
        logger.error("%s; starting another worker", worker.cause_of_end())
        delay = 0 if worker.is_ready else _SECONDS_AFTER_A_FAILED_START
        self._start_at[worker.number] = time.monotonic() + delay

    def _handle_sockets(self) -> None:
        watched: list[Any] = [worker for worker in self._workers if worker.is_connected]
        if self._is_open and any(worker.room for worker in self._workers):
            watched.append(self._listener.socket)
        for source in select.select(watched, [], [], _SECONDS_BETWEEN_CHECKS)[0]:
            if source is self._listener.socket:
                self._deal_connection()
            else:
                source.receive()

    def _deal_connection(self) -> None:
        try:
            connection, _ = self._listener.socket.accept()
        except BlockingIOError, ConnectionError:  # The client has already left.
            return
        with connection:
            for _ in range(len(self._workers)):
                self._workers.rotate()
                if self._workers[0].hand_over(connection):
                    return

    def _close(self) -> None:
        self._listener.socket.close()
        for worker in self._workers:
            worker.terminate()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        for worker in self._workers:
            worker.wait_or_kill(deadline - time.monotonic())
        self._scratch.release()
