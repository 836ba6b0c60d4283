"""Accepts connections on the event loop, and serves each in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar

from mmd.network.dialing import prepare
from mmd.network.streams import Stream

MAX_CONNECTIONS = 256
"""For one sandbox. Further ones wait in the listener's queue."""
_RETRY_SECONDS = 0.1

T = TypeVar("T")
S = TypeVar("S", bound=Stream)


class Connection:
    """An accepted connection, and the streams that were opened to serve it."""

    def __init__(self, accepted: socket.socket) -> None:
        self.client = Stream(prepare(accepted))
        self._loop = asyncio.get_running_loop()
        self._streams = [self.client]
        self._lock = threading.Lock()
        self._aborted = False

    def adopt(self, stream: S) -> S:
        """Have a stream end with this connection."""
        with self._lock:
            self._streams.append(stream)
            if self._aborted:
                raise ConnectionAbortedError("the sandbox was closed")
        return stream

    def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the event loop, and wait for its result."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            for stream in self._streams:
                stream.abort()

    def close(self) -> None:
        with self._lock:
            for stream in self._streams:
                stream.socket.close()


Handler = Callable[[Connection], None]


class Listeners:
    """Owns listening sockets and their connections. Call its methods on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._handlers: dict[socket.socket, Handler] = {}
        self._connections: set[Connection] = set()

    def add(self, listener: socket.socket, handler: Handler) -> None:
        listener.setblocking(False)
        self._handlers[listener] = handler
        self._listen(listener)

    def close(self) -> None:
        for listener in self._handlers:
            self._loop.remove_reader(listener.fileno())
            listener.close()
        self._handlers.clear()
        for connection in self._connections:
            connection.abort()

    def _listen(self, listener: socket.socket) -> None:
        if listener in self._handlers:
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def _pause(self, listener: socket.socket) -> None:
        self._loop.remove_reader(listener.fileno())
        self._loop.call_later(_RETRY_SECONDS, self._listen, listener)

    def _accept(self, listener: socket.socket) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            self._pause(listener)
            return
        try:
            accepted, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors, or the sandbox shut its listener down
            self._pause(listener)
            return
        connection = Connection(accepted)
        arguments = (self._handlers[listener], connection)
        threading.Thread(target=self._serve, args=arguments, name="network", daemon=True).start()
        self._connections.add(connection)

    def _serve(self, handler: Handler, connection: Connection) -> None:
        try:
            with suppress(OSError, CancelledError):
                handler(connection)
        finally:
            connection.close()
            with suppress(RuntimeError):  # the daemon has stopped
                self._loop.call_soon_threadsafe(self._connections.discard, connection)
