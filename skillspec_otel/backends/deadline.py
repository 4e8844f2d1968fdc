"""A deadline for a whole answer. A socket's own timeout starts afresh with each byte, so a drip would never meet it."""

import http.client
import io
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

_SLOWEST_BYTES_A_SECOND = 2**17  # a large answer earns more time for as long as it comes at least this fast

_limits: ContextVar[tuple[float, float]] = ContextVar("skillspec_otel.deadline")


@contextmanager
def answer_within(seconds: float, give_up_at: float) -> Iterator[None]:
    """For the requests that this thread makes in the block. No amount of progress goes past the time `give_up_at`."""
    token = _limits.set((time.time() + seconds, give_up_at))
    try:
        yield
    finally:
        _limits.reset(token)


class _UntilDeadline(io.RawIOBase):
    def __init__(self, stream: Any, connection: socket.socket) -> None:
        self._stream, self._connection = stream, connection
        self._deadline, self._give_up_at = _limits.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left_s = min(self._deadline, self._give_up_at) - time.time()
        if left_s <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(min(left_s, self._connection.gettimeout() or left_s))
        count: int = self._stream.readinto(buffer)
        self._deadline += count / _SLOWEST_BYTES_A_SECOND
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_UntilDeadline(self.fp.detach(), sock))


class _Connection(HTTPConnection):
    response_class = _Response


class _SecureConnection(HTTPSConnection):
    response_class = _Response


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


POOLS_WITH_DEADLINES = {"http": _Pool, "https": _SecurePool}
