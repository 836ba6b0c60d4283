"""Blocking byte streams, and copying between two of them. System calls do the work, so the
threads that run this hardly ever hold the interpreter's lock."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

CHUNK_BYTES = 1 << 18
_LINE_READ_BYTES = 1 << 14


class Stream:
    """A connected socket. One thread may read it while another writes."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._unread = b""

    def read(self, limit: int = CHUNK_BYTES) -> bytes:
        """Return up to `limit` bytes, or none at the end of the stream."""
        if not self._unread:
            return self._receive(limit)
        data, self._unread = self._unread[:limit], self._unread[limit:]
        return data

    def read_line(self, limit: int) -> bytes:
        """Return the next line without its end. Raise `ValueError` if it is over the limit."""
        while (end := self._unread.find(b"\n", 0, max(limit, 0))) < 0:
            if len(self._unread) >= limit:
                raise ValueError("its headers are too long")
            if not (more := self._receive(_LINE_READ_BYTES)):
                raise ConnectionAbortedError("the connection was closed")
            self._unread += more
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        return line.removesuffix(b"\r")

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def finish(self) -> None:
        """Tell the peer that nothing more will be written."""
        self.socket.shutdown(socket.SHUT_WR)

    def abort(self) -> None:
        """End both directions, which wakes any thread that waits on this stream."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _receive(self, limit: int) -> bytes:
        return self.socket.recv(limit)


class TlsStream(Stream):
    """TLS over a socket. `ssl.SSLSocket` is not safe for one reader beside one writer."""

    def __init__(self, connection: socket.socket, context: ssl.SSLContext, host: str) -> None:
        super().__init__(connection)
        self._lock = threading.Lock()
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                self.socket.sendall(self._outgoing.read())
                self._feed()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._tls.write(data)
            records = self._outgoing.read()
        self.socket.sendall(records)

    def _receive(self, limit: int) -> bytes:
        while True:
            try:
                with self._lock:
                    return self._tls.read(limit)
            except ssl.SSLWantReadError:
                self._feed()
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
                return b""

    def _feed(self) -> None:
        records = self.socket.recv(CHUNK_BYTES)
        with self._lock:
            if records:
                self._incoming.write(records)
            else:
                self._incoming.write_eof()


def copy(source: Stream, sink: Stream) -> None:
    """Copy a stream to its end, and pass the end on."""
    while data := source.read():
        sink.write(data)
    sink.finish()


def exchange(
    client: Stream,
    server: Stream,
    send: Callable[[Stream, Stream], None] = copy,
    receive: Callable[[Stream, Stream], None] = copy,
) -> None:
    """Run `send` towards the server and `receive` towards the client, until both are done."""

    def abort() -> None:
        client.abort()
        server.abort()

    def run_send() -> None:
        try:
            send(client, server)
        except (BrokenPipeError, ConnectionResetError):
            # A server may answer and hang up before it has read all. The answer must get through.
            server.abort()
        except (OSError, ValueError):
            abort()

    for stream in (client, server):
        stream.socket.settimeout(None)
    sender = threading.Thread(target=run_send, name="network", daemon=True)
    sender.start()
    try:
        receive(server, client)
    except (OSError, ValueError):
        abort()
    sender.join()
