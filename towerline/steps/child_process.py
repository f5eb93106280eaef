"""Calls a function in a child process, whose memory the system gets back when it ends.

TensorFlow never returns what it has allocated. Unlike multiprocessing's, this child does not import
the caller's `__main__`, and it ends when its parent does.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from types import SimpleNamespace

from towerline.errors import TowerlineError
from towerline.process import reduce_garbage_collection
from towerline.steps.context import cause_of


def call_in_child(function: Callable[[], None]) -> None:
    """`function` must be picklable. Its log records and its error arrive here."""
    ours, theirs = Pipe()
    command = [sys.executable, "-m", __name__, str(theirs.fileno())]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()]) as child, ours:
        theirs.close()
        with suppress(EOFError, ConnectionError):
            ours.send(function)
            while isinstance(message := ours.recv(), logging.LogRecord):
                logging.getLogger(message.name).handle(message)
            if message is None:
                return
            raise TowerlineError(message)
    raise TowerlineError(
        f"the training process ended with status {child.returncode}; it may have run out of memory"
    )


def _serve(parent: Connection) -> None:
    reduce_garbage_collection()
    library = logging.getLogger("towerline")
    library.addHandler(QueueHandler(SimpleNamespace(put_nowait=parent.send)))
    library.setLevel(logging.INFO)
    library.propagate = logging.raiseExceptions = False
    # An exception, so that temporary files are removed. Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        function = parent.recv()
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
        function()
        cause = None
    except Exception as error:
        cause = cause_of(error)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(ConnectionError):
        parent.send(cause)


def _end_with(parent: Connection) -> None:
    parent.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
