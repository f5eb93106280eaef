"""One process that answers requests, while a thread loads models."""

import threading
from pathlib import Path
from typing import Any

import uvicorn

from towerline.serving.app import create_app
from towerline.serving.lifecycle import SECONDS_TO_FINISH_REQUESTS, stopping_on_signals
from towerline.serving.listener import Listener
from towerline.serving.live import LiveModel
from towerline.serving.monitor import Monitor
from towerline.serving.scratch import server_folder

# Longer than load balancers keep an idle connection, or they would reuse one as it is closed.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_BETWEEN_CHECKS = 0.02


class Service:
    """Loads a model, and then serves it. A subclass says where connections come from."""

    def __init__(
        self,
        model: str,
        *,
        name: str = "towerline",
        token: str | None = None,
        poll: float = 5,
        lists: dict[str, Any] | None = None,
        scratch: Path | None = None,
        worker: int | None = None,
    ) -> None:
        """`lists` replace those of every version.

        `scratch` and `worker` are a supervisor's folder, and this process's number under it.
        """
        self._scratch, self._poll = server_folder(scratch), poll
        monitor = Monitor(self._scratch.folder, worker)
        self.model = LiveModel(model, monitor, self._scratch.folder, worker is not None, lists)
        self._uvicorn = self._http_server(
            uvicorn.Config(
                create_app(self.model, monitor, name, token),
                log_level="warning",
                access_log=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=SECONDS_TO_FINISH_REQUESTS,
            )
        )
        self._loaded, self._ended = threading.Event(), threading.Event()
        self._failure: Exception | None = None

    def run(self) -> None:
        """Serve until `stop` or a signal. Raises what kept the first model from loading."""
        with stopping_on_signals(self.stop):
            threading.Thread(target=self._load_models, daemon=True).start()
            try:
                while not self._uvicorn.should_exit:
                    if self._loaded.wait(_SECONDS_BETWEEN_CHECKS):
                        self._serve()
                        break
            finally:
                self._close()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def _http_server(self, config: uvicorn.Config) -> uvicorn.Server:
        return uvicorn.Server(config)

    def _serve(self) -> None:
        self._uvicorn.run([])

    def _close(self) -> None:
        self._ended.set()
        self._scratch.release()

    def _load_models(self) -> None:
        try:
            self.model.load()
        except Exception as error:
            self._failure = error
            self.stop()
        else:
            self._loaded.set()
            self.model.follow(self._ended, self._poll)


class Server(Service):
    """A whole server in this process. `Supervisor` runs one in several."""

    def __init__(
        self, model: str, *, host: str = "127.0.0.1", port: int = 8080, **options: Any
    ) -> None:
        self._listener = Listener(host, port)
        self.url = self._listener.url
        super().__init__(model, **options)

    def _serve(self) -> None:
        self._listener.open()
        self._uvicorn.run([self._listener.socket])

    def _close(self) -> None:
        self._listener.socket.close()
        super()._close()
