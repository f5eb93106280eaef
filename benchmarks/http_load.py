"""A closed loop of requests to a server on loopback, light enough to share its cores."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import uvloop

CONNECTIONS = 8
_TIMEOUT_SECONDS = 30
_MOST_REQUESTS = 5_000_000
_LENGTH = re.compile(rb"content-length: (\d+)")
_VERSION = re.compile(rb"x-model-version: (\S+)")


@dataclass
class Tally:
    latencies: list[float] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    """The versions that answered, with an entry for each change."""
    failed: int = 0
    seconds: float = 0

    def figures(self) -> dict[str, Any]:
        median, slow = np.percentile(self.latencies, [50, 99]) * 1000
        return {
            "requests/s": len(self.latencies) / self.seconds,
            "p50 ms": float(median),
            "p99 ms": float(slow),
            "requests": len(self.latencies),
            "failed": self.failed,
        }


def load(
    port: int,
    bodies: Iterable[dict[str, Any]],
    seconds: float,
    done: Callable[[Tally], bool] = lambda tally: False,
) -> Tally:
    """Post the bodies to /recommend in turn, for `seconds` or until `done`."""
    requests = itertools.islice(itertools.cycle([_request(one) for one in bodies]), _MOST_REQUESTS)
    tally, started = Tally(), time.perf_counter()

    def over() -> bool:
        return time.perf_counter() - started > seconds or done(tally)

    async def run() -> None:
        await asyncio.gather(
            *(_connection(port, requests, tally, over) for _ in range(CONNECTIONS))
        )

    uvloop.run(run())
    tally.seconds = time.perf_counter() - started
    return tally


def _request(body: dict[str, Any]) -> bytes:
    content = json.dumps(body).encode()
    head = f"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


async def _connection(
    port: int, requests: Iterator[bytes], tally: Tally, over: Callable[[], bool]
) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        for request in itertools.takewhile(lambda _: not over(), requests):
            started = time.perf_counter()
            writer.write(request)
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(_LENGTH.findall(head)[0]))
            if not head.startswith(b"HTTP/1.1 200") or not body.startswith(b'{"items":["'):
                tally.failed += 1
                continue
            tally.latencies.append(time.perf_counter() - started)
            if [version := _VERSION.findall(head)[0].decode()] != tally.versions[-1:]:
                tally.versions.append(version)
    except OSError, EOFError:
        tally.failed += 1
    finally:
        writer.close()
