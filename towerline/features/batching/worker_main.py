"""A batch worker. It ends after its last batch, or when its parent's end of the channel closes."""

import socket
import sys
from contextlib import suppress

from towerline.features.batching import transport
from towerline.features.batching.flat import FlatBatch


def main(shared: int, channel: int, turn: int) -> None:
    batches, shares = transport.open_shared(shared)
    with socket.socket(fileno=channel) as parent, suppress(ConnectionError):
        parent.setblocking(True)
        for number in shares[turn]:
            transport.send(FlatBatch.of(batches[number]), parent)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
