"""A client's blocking connection to the daemon."""

import _socket
import os
import time

from mmclient import contract, platform, wire
from mmclient.failure import Disconnected, Failure, NotRunning
from mmclient.text import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Json = dict[str, Any]
    Listener = Callable[[str, Json], None]

READ_BYTES = 1 << 16
_INVALID_PARAMS = -32602
# A daemon that is on its way out hangs up on new clients. These are the pauses between tries.
_RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5)


class Connection:
    """Requests are numbered, so that several can be under way: `send`, then `wait`."""

    def __init__(self, socket: _socket.socket, on_notification: "Listener | None") -> None:
        self.socket = socket
        self.on_notification = on_notification
        self.requests: list[Json] = []
        """What the daemon has asked of this client, oldest first. See `respond`."""
        self.last_id = 0
        self._responses: dict[int | None, Json] = {}
        self._unread = bytearray()

    def call(self, method: str, params: "Json | None" = None) -> "Any":
        return self.wait(self.send(method, params))

    def send(self, method: str, params: "Json | None" = None) -> int:
        self.last_id += 1
        self._write({"id": self.last_id, "method": method, "params": params or {}})
        return self.last_id

    def notify(self, method: str, params: "Json") -> None:
        self._write({"method": method, "params": params})

    def respond(self, request: "Json", result: "Json") -> None:
        self._write({"id": request["id"], "result": result})

    def is_answered(self, request_id: int) -> bool:
        # An error without an id means that the daemon could not read the request.
        return request_id in self._responses or None in self._responses

    def wait(self, request_id: int) -> "Any":
        """The request's result. An error is raised as a `Failure`."""
        while not self.is_answered(request_id):
            self.receive()
        response = self._responses.pop(request_id, None) or self._responses.pop(None)
        if "error" not in response:
            return response["result"]
        error = response["error"]
        data = error.get("data") or {}
        usual = contract.BAD_USAGE if error["code"] == _INVALID_PARAMS else contract.FAILED
        raise Failure(error["message"], data.get("status", usual), data)

    def receive(self) -> None:
        """Read once, and handle each message that is now whole."""
        try:
            data = self.socket.recv(READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise Disconnected
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._handle(wire.decode(line))

    def close(self) -> None:
        self.socket.close()

    def _handle(self, message: "Json") -> None:
        if "method" not in message:
            self._responses[message.get("id")] = message
        elif "id" in message:
            self.requests.append(message)
        elif self.on_notification:
            self.on_notification(message["method"], message["params"])

    def _write(self, message: "Json") -> None:
        try:
            self.socket.sendall(wire.encode(message), _socket.MSG_NOSIGNAL)
        except ConnectionError:
            return  # The next read reports it, after whatever the daemon said last.


def connect(
    hello: "Json",
    on_notification: "Listener | None" = None,
    *,
    start: bool = True,
    then: "tuple[str, Json] | None" = None,
) -> Connection:
    """Reach the daemon and say hello.

    With `start`, a missing daemon is started and an idle one of another build is replaced.
    The request `then` is sent without waiting, to save a round trip; its id is `last_id`.
    """
    hello = _about_this_process() | {"stopIfStale": start} | hello
    for pause in _RETRY_SECONDS:
        socket, launch = _dial(), None
        if socket is None:
            if not start:
                raise NotRunning
            from mmclient.launch import Launch

            launch = Launch()
            socket = launch.until(_dial)
        connection = Connection(socket, on_notification)
        greeting = connection.send("_mm/hello", hello)
        if then:
            connection.send(*then)
        try:
            daemon = connection.wait(greeting)
            if not daemon["stopping"]:
                _check_version(daemon)
                return connection
            hello["stopIfStale"] = False  # Two installations must not replace each other forever.
            while True:
                connection.receive()
        except Disconnected:
            connection.close()
            if launch:
                launch.explain_hangup()
            time.sleep(pause)
    raise Disconnected


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Failure("the working directory no longer exists", contract.BAD_USAGE) from None


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _about_this_process() -> "Json":
    umask = os.umask(0o077)
    os.umask(umask)
    cwd = working_directory()
    variables = contract.portable_environment().items()
    return {
        # JSON can't carry other bytes, and a variable is better absent than altered.
        "env": {name: value for name, value in variables if _is_unicode(name + value)},
        "cwd": cwd if _is_unicode(cwd) else "/",
        "umask": umask,
        "protocol": contract.PROTOCOL,
        "build": contract.build(),
    }


def _check_version(daemon: "Json") -> None:
    versions = f"(this is mm {contract.VERSION}, the daemon is {daemon['version']})"
    if daemon["protocol"] != contract.PROTOCOL:
        advice = f"try again once it is idle, or end process {daemon['pid']}"
        problem = f"the running daemon speaks another protocol {versions}"
        raise Failure(f"{problem}; {advice}", contract.FAILED, daemon)
    if daemon["build"] != contract.build():
        warn(f"mm: the daemon is from another installation {versions}; it is replaced once idle")


def _dial() -> _socket.socket | None:
    """A socket to this user's daemon, or None if nothing listens."""
    path = contract.socket_path()
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        platform.use_socket_path(socket.connect, path)
    except OSError as error:
        socket.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise Failure(f"cannot connect to {path}: {error.strerror or error}") from None
    if platform.peer_user(socket) != os.geteuid():
        socket.close()
        raise Failure(f"another user is listening on {path}; nothing was sent")
    return socket
