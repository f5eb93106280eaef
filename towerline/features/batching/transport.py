"""How events reach the batch workers, and how batches come back.

These pickles pass only between a process and its children, through a file and sockets with no name.
"""

import functools
import mmap
import pickle
import socket
import struct
from typing import IO, Any

import numpy as np

from towerline.features.batching.flat import FlatBatch

_SIZE, _HEADER = struct.Struct("Q"), struct.Struct("QQ")
_ALIGNMENT = 64
# Lets a worker start on its next batch before the last is read. The system may grant less.
_SEND_BUFFER = 1 << 20
# Nearly all batches have the same shapes.
_pickled, _unpickled = functools.lru_cache(pickle.dumps), functools.lru_cache(pickle.loads)


def share(value: object, file: IO[bytes]) -> None:
    """Write `value` so that every process that opens it maps the same copy of its arrays."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    places = []
    for array in arrays:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        places.append((file.tell(), file.write(array.raw())))
    contents = pickle.dumps((pickled, places))
    file.write(contents + _SIZE.pack(len(contents)))
    file.flush()


def open_shared(descriptor: int) -> Any:
    mapped = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    (size,) = _SIZE.unpack(mapped[-_SIZE.size :])
    pickled, places = pickle.loads(mapped[-_SIZE.size - size : -_SIZE.size])
    return pickle.loads(pickled, buffers=[mapped[start : start + size] for start, size in places])


def channel() -> tuple[socket.socket, socket.socket]:
    """The receiving end, and the sending end."""
    receiving, sending = socket.socketpair()
    receiving.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    sending.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    return receiving, sending


def send(batch: FlatBatch, channel: socket.socket) -> None:
    leaves = _pickled(batch.leaves)
    channel.sendall(_HEADER.pack(len(batch.words), len(leaves)) + leaves)
    channel.sendall(batch.words)


def receive(channel: socket.socket) -> FlatBatch:
    words, size = _HEADER.unpack(_read(channel, _HEADER.size))
    leaves = _unpickled(_read(channel, size))
    return FlatBatch(leaves, np.frombuffer(_read(channel, 4 * words), np.int32))


def _read(channel: socket.socket, size: int) -> bytes:
    """In one call, unless a signal interrupts it."""
    received = b""
    while len(received) < size:
        if not (part := channel.recv(size - len(received), socket.MSG_WAITALL)):
            raise ConnectionError("a worker ended early")
        received += part
    return received
