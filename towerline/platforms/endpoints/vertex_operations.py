"""Waiting for Vertex's long-running operations."""

from collections.abc import Callable

from google.api_core.operation import Operation
from google.api_core.operations_v1 import AbstractOperationsClient, OperationsRestTransport
from google.longrunning import operations_pb2

from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError
from towerline.jobs.vertex_api import TIMEOUT_SECONDS, connection, translate_errors
from towerline.platforms.endpoints.base import wait_until

_SECONDS_TO_WAIT = 2 * 3600


class Operations:
    """Polls the documented paths, under /v1. Vertex's own REST clients poll others, under /ui."""

    def __init__(self, platform: PlatformSettings) -> None:
        options = connection(platform)
        transport = OperationsRestTransport(
            host=options["client_options"]["api_endpoint"],
            credentials=options["credentials"],
            scopes=["https://www.googleapis.com/auth/cloud-platform"],
        )
        self._client = AbstractOperationsClient(transport=transport)

    def finish(self, begun: Operation) -> bytes:
        """The serialised response."""
        operation = self._outcome(begun.operation)
        if operation.HasField("error"):
            raise TowerlineError(f"Vertex's operation failed: {operation.error.message}")
        return operation.response.value

    def settle(self, resource: str, say: Callable[[str], None]) -> None:
        """Wait for what an interrupted command had asked for, which goes on without it."""
        for operation in self._client.list_operations(resource, timeout=TIMEOUT_SECONDS):
            if not operation.done:
                say(f"Waiting for {operation.name}, which began earlier.")
                self._outcome(operation)

    def _outcome(self, operation: operations_pb2.Operation) -> operations_pb2.Operation:
        def is_done() -> bool:
            nonlocal operation
            if not operation.done:
                with translate_errors():
                    operation = self._client.get_operation(operation.name, timeout=TIMEOUT_SECONDS)
            return operation.done

        if not wait_until(is_done, _SECONDS_TO_WAIT):
            raise TowerlineError(f"{operation.name} has not ended; run this command again later")
        return operation
