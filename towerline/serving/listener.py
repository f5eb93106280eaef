"""The server's port, which opens once there is a model to answer with."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from towerline.errors import TowerlineError

logger = logging.getLogger(__name__)

_BACKLOG = 2048


class Listener:
    """KServe sends traffic to a container as soon as its port accepts a connection."""

    def __init__(self, host: str, port: int) -> None:
        self._flags, is_ipv6 = f"--host {host} --port {port}", ":" in host
        self.socket = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if is_ipv6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        with self._naming_the_flags():
            self.socket.bind((host, port))
            # Vertex AI restarts a container whose port stays shut, and sends traffic only once the
            # health route answers. Its connections wait in the backlog until then.
            if os.environ.get("AIP_HEALTH_ROUTE"):
                self.socket.listen(_BACKLOG)
        self.url = f"http://{f'[{host}]' if is_ipv6 else host}:{self.socket.getsockname()[1]}"

    def open(self) -> None:
        with self._naming_the_flags():
            self.socket.listen(_BACKLOG)
        logger.info("listening on %s", self.url)

    @contextmanager
    def _naming_the_flags(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.socket.close()
            raise TowerlineError(f"{self._flags}: {error.strerror}") from None
