"""The HTTP proxy and the forwarded ports of one sandbox."""

import errno
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack
from http import HTTPStatus
from typing import Any

from mmd.errors import MmError
from mmd.network import dialing, http
from mmd.network.gate import Gate, HostRefused
from mmd.network.hosts import LOCALHOST, Address, Target
from mmd.network.listeners import Connection, Listeners
from mmd.network.streams import Stream, exchange
from mmd.network.upstream import send_upstream, upstream_for

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_LINGER_SECONDS = 1
_MAX_LINGER_READS = 64
_MAX_UPSTREAM_NAMES = 256
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)

Resolver = Callable[[str], list[Address]]
ConnectInside = Callable[[int], Coroutine[Any, Any, socket.socket]]
"""Connects to a port of the sandbox's own loopback. Raises `OSError` if nothing listens."""


def proxy_variables(port: int) -> dict[str, str]:
    """Return the variables that send a command's requests to the proxy on this port."""
    url = f"http://127.0.0.1:{port}"
    settings = {
        "http_proxy": url,
        "https_proxy": url,
        "all_proxy": url,
        "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0,.localhost",
    }
    upper = {name.upper(): value for name, value in settings.items()}
    return {**settings, **upper, "NODE_USE_ENV_PROXY": "1"}


class Proxy:
    """Serves the sockets that one sandbox passes out. `env` has the user's proxy settings."""

    def __init__(
        self, gate: Gate, env: Mapping[str, str], resolve: Resolver = dialing.resolve
    ) -> None:
        self._gate = gate
        self._env = env
        self._resolve = resolve
        self._listeners = Listeners()
        self._upstream_names: set[Target] = set()
        """Hosts that only the user's proxy resolves. Looking them up again could take seconds."""

    def serve(self, listener: socket.socket) -> None:
        """Take over a socket that listens in the sandbox, and answer it as an HTTP proxy."""
        self._listeners.add(listener, self._serve_request)

    def forward(self, listener: socket.socket, port: int) -> None:
        """Take over a socket that listens in the sandbox, and join it to this machine's port."""

        def join(connection: Connection) -> None:
            addresses = self._admit(Target(LOCALHOST, port), connection)
            server = connection.adopt(Stream(dialing.connect(addresses, port)))
            exchange(connection.client, server)

        self._listeners.add(listener, join)

    def publish(self, port: int, connect_inside: ConnectInside) -> None:
        """Join this machine's `localhost:PORT` to the sandbox's. Raise `MmError` if it is taken."""

        def join(connection: Connection) -> None:
            inside = dialing.prepare(connection.on_loop(connect_inside(port)))
            exchange(connection.client, connection.adopt(Stream(inside)))

        for listener in _listen_on_loopback(port):
            self._listeners.add(listener, join)

    def close(self) -> None:
        """Close the listeners, end every connection, and withdraw open questions."""
        self._listeners.close()
        self._gate.withdraw_questions()

    def _serve_request(self, connection: Connection) -> None:
        client = connection.client
        try:
            request = http.read_request(client)
        except ValueError as error:
            _reject(client, HTTPStatus.BAD_REQUEST, f"bad proxy request: {error}")
            return
        try:
            server = self._open(request, connection)
        except HostRefused as refusal:
            _reject(client, HTTPStatus.FORBIDDEN, str(refusal))
            return
        except (OSError, MmError) as error:
            cause = getattr(error, "strerror", None) or error
            _reject(client, HTTPStatus.BAD_GATEWAY, f"cannot reach {request.target}: {cause}")
            return
        if request.is_tunnel:
            client.write(_ESTABLISHED)
            exchange(client, server)
        else:
            exchange(client, server, request.send_body, http.relay_response)

    def _open(self, request: http.Request, connection: Connection) -> Stream:
        addresses = self._admit(request.target, connection)
        if upstream := upstream_for(request, self._env):
            if not addresses and len(self._upstream_names) < _MAX_UPSTREAM_NAMES:
                self._upstream_names.add(request.target)
            return send_upstream(request, upstream, self._env, connection)
        server = connection.adopt(Stream(dialing.connect(addresses, request.target.port)))
        if not request.is_tunnel:
            server.write(request.head())
        return server

    def _admit(self, target: Target, connection: Connection) -> list[Address]:
        """Check the name, look it up once, and return the addresses that passed their check."""
        connection.on_loop(self._gate.check_name(target))
        zones = {address: dialing.locate(address) for address in self._addresses_of(target)}
        return connection.on_loop(self._gate.choose_addresses(target, zones))

    def _addresses_of(self, target: Target) -> list[Address]:
        if target.host == LOCALHOST:
            return list(dialing.LOOPBACK)
        if target in self._upstream_names:
            return []
        return [target.address] if target.address else self._resolve(target.host)


def _reject(client: Stream, status: HTTPStatus, message: str) -> None:
    client.write(http.error_response(status, message))
    client.finish()
    # Closing a socket with unread data resets it, and the client might miss the answer.
    client.socket.settimeout(_LINGER_SECONDS)
    for _ in range(_MAX_LINGER_READS):
        if not client.read():
            break


def _listen_on_loopback(port: int) -> list[socket.socket]:
    listeners = []
    with ExitStack() as opened:
        for address in dialing.LOOPBACK:
            try:
                listener = socket.create_server(
                    (str(address), port), family=dialing.family_of(address)
                )
            except OSError as error:
                if address.version == 6 and error.errno in _NO_IPV6:
                    continue
                cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
                raise MmError(f"cannot publish port {port}: {cause}") from None
            listeners.append(opened.enter_context(listener))
        opened.pop_all()
    return listeners
