"""Runs the app, while a thread loads models."""

import logging
import socket
import threading

import uvicorn

from towerline.errors import TowerlineError
from towerline.serving.app import create_app
from towerline.serving.live import LiveModel
from towerline.serving.monitor import Monitor

logger = logging.getLogger(__name__)

# Longer than load balancers keep an idle connection, or they would reuse one as it is closed.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_TO_FINISH_REQUESTS = 20


class Server:
    """Listens at once, as platforms' liveness probes expect, and is ready once a model loads."""

    def __init__(
        self,
        model: str,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        name: str = "towerline",
        token: str | None = None,
        poll: float = 5,
    ) -> None:
        monitor = Monitor()
        self.model, self._poll = LiveModel(model, monitor), poll
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(
                create_app(self.model, monitor, name, token),
                log_level="warning",
                access_log=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
            )
        )
        self._socket = _listen(host, port)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"
        self._stopped = threading.Event()
        self._failure: Exception | None = None

    def run(self) -> None:
        """Serve until `stop` or a signal. Raises what kept the first model from loading."""
        logger.info("listening on %s", self.url)
        threading.Thread(target=self._load_models, daemon=True).start()
        try:
            self._uvicorn.run([self._socket])
        finally:
            self._stopped.set()
            self._socket.close()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def _load_models(self) -> None:
        try:
            self.model.load()
        except Exception as error:
            self._failure = error
            self.stop()
        else:
            self.model.follow(self._stopped, self._poll)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TowerlineError(f"--host {host} --port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
