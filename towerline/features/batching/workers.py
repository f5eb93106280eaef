"""Builds batches in other processes. `worker_main.py` is the other end.

A batch is hundreds of short NumPy calls, so threads would queue for the interpreter lock, which the
training step needs too. A worker is a new interpreter: a fork would inherit the locks of
TensorFlow's threads, and `multiprocessing` would run the user's script again.
"""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from typing import IO, Self

from joblib import cpu_count

from towerline.features.batching import transport
from towerline.features.batching.batches import Batch, TrainingBatches
from towerline.features.batching.flat import FlatBatch

logger = logging.getLogger(__name__)

# More would build batches faster than the training loop can take them.
MOST_WORKERS = 4


def worker_count(has_gpu: bool) -> int:
    """A step on CPUs is slow enough for one thread to feed.

    No core is kept for the training loop: it needs part of one, and workers wait when ahead.
    """
    cores = cpu_count()
    return min(cores, MOST_WORKERS) if has_gpu and cores > 1 else 0


class BatchWorkers:
    """`batches`, of which `count` processes take turns to build those with `numbers` in advance.

    A batch that is asked for out of turn, or after a worker has failed, is built by the caller.
    """

    def __init__(self, batches: TrainingBatches, numbers: range, count: int) -> None:
        self.per_epoch, self._batches = batches.per_epoch, batches
        # The caller builds the first, so the step is compiled while the workers start.
        self._numbers, self._count = numbers[1:], min(count, len(numbers[1:]))
        self._channels: list[socket.socket] = []
        self._received = 0
        self._running, self._lock = ExitStack(), threading.RLock()

    def __enter__(self) -> Self:
        if self._count:
            shares = [self._numbers[turn :: self._count] for turn in range(self._count)]
            try:
                with tempfile.TemporaryFile() as shared:
                    transport.share((self._batches, shares), shared)
                    self._channels = [self._start(shared, turn) for turn in range(self._count)]
            except OSError as error:
                self._give_up(error)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._channels = []
            self._running.close()

    def __getitem__(self, number: int) -> Batch:
        built = self._receive(number)
        return built.nested() if built else self._batches[number]

    def flat(self, number: int) -> FlatBatch:
        return self._receive(number) or FlatBatch.of(self._batches[number])

    def _receive(self, number: int) -> FlatBatch | None:
        with self._lock:
            if self._channels and number in self._numbers[self._received : self._received + 1]:
                channel = self._channels[self._received % self._count]
                self._received += 1
                try:
                    return transport.receive(channel)
                except OSError as error:
                    self._give_up(error)
        return None

    def _start(self, shared: IO[bytes], turn: int) -> socket.socket:
        ours, theirs = transport.channel()
        self._running.enter_context(ours)
        with theirs:
            descriptors = [shared.fileno(), theirs.fileno()]
            module = "towerline.features.batching.worker_main"
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, [*descriptors, turn])],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent to act on.
            )
        self._running.callback(process.wait)
        self._running.callback(process.kill)
        return ours

    def _give_up(self, error: OSError) -> None:
        logger.warning("batch workers failed (%s); one thread builds the batches instead", error)
        self.__exit__()
