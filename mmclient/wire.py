"""How a client reaches the daemon, and speaks JSON-RPC on its socket.

It uses the C halves of `json`, `socket` and `threading`, since importing those modules takes longer
than a warm question.
"""

import _json
import _socket
import _thread
import os
import time

from mmclient import contract, platform
from mmclient.contract import (
    BAD_USAGE,
    MAX_MESSAGE_BYTES,
    Disconnected,
    Failure,
    Json,
    NotRunning,
    TooBig,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Listener = Callable[[str, Json], None]

READ_BYTES = 1 << 16
_INVALID_PARAMS = -32602
_SILENCE_SECONDS = 1
"""After this long without a byte, the client looks at what the daemon's process is doing."""
_SLOW_GREETING_SECONDS = 10
# A daemon that is on its way out hangs up on new clients. These are the pauses between tries.
_RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5)


class _Dialect:
    strict = True
    parse_int = int
    parse_float = parse_constant = float

    def __getattr__(self, hook: str) -> None:
        """Have none of the scanner's hooks, of which newer Pythons ask for more."""


_scan = _json.make_scanner(_Dialect())  # type: ignore[arg-type]


def dumps(value: object, *, ascii_only: bool = False) -> str:
    quote = _json.encode_basestring_ascii if ascii_only else _json.encode_basestring
    encoder = _json.make_encoder(None, str, quote, None, ":", ",", False, False, False)
    return "".join(encoder(value, 0))


def encode(message: dict[str, object]) -> bytes:
    """Return a message as one line of the protocol."""
    try:
        line = f"{dumps({'jsonrpc': '2.0', **message})}\n".encode()
    except UnicodeEncodeError as error:
        name = error.object[: error.end].rpartition('"')[2]
        raise Failure(f"mm can only use names that are valid UTF-8: {name}", BAD_USAGE) from None
    if len(line) > MAX_MESSAGE_BYTES:
        raise TooBig
    return line


def decode(line: bytes | bytearray) -> Json:
    try:
        message = _scan(line.decode(), 0)[0]
    except (ValueError, StopIteration):
        message = None
    if not isinstance(message, dict):
        raise Failure("what listens on mm's socket does not speak its protocol")
    return message


class Connection:
    """Requests are numbered, so that several can be under way: `send`, then `wait`.

    It blocks on its socket. For an event loop, see `hand_over`, `transmit` and `feed`.
    """

    def __init__(
        self, socket: _socket.socket, path: str, on_notification: "Listener | None"
    ) -> None:
        _limit_waits(socket, _SILENCE_SECONDS)
        self.socket = socket
        self.on_notification = on_notification
        self.transmit: Callable[[bytes], object] | None = None
        """If set, it is given each line in place of the socket."""
        self.requests: list[Json] = []
        """What the daemon has asked of this client, oldest first. See `respond`."""
        self.last_id = 0
        self._path = path
        self._responses: dict[int | None, Json] = {}
        self._unread = bytearray()
        self._unsent: list[bytes] = []
        self._sending = _thread.allocate_lock()
        self._is_greeted = False
        self._heard_at = time.monotonic()
        self._silent_seconds = 0
        self._last_suspension: str | None = None

    def call(self, method: str, params: Json | None = None) -> "Any":
        return self.wait(self.send(method, params))

    def send(self, method: str, params: Json | None = None) -> int:
        self.last_id += 1
        self._write({"id": self.last_id, "method": method, "params": params or {}})
        return self.last_id

    def notify(self, method: str, params: Json) -> None:
        self._write({"method": method, "params": params})

    def respond(self, request: Json, result: Json) -> None:
        self._write({"id": request["id"], "result": result})

    def is_answered(self, request_id: int) -> bool:
        # An error without an id means that the daemon could not read the request.
        return request_id in self._responses or None in self._responses

    def wait(self, request_id: int) -> "Any":
        """Return the request's result, or raise its error as a `Failure`."""
        while not self.is_answered(request_id):
            self.receive()
        response = self._responses.pop(request_id, None) or self._responses.pop(None)
        if "error" not in response:
            return response["result"]
        error = response["error"]
        data = error.get("data") or {}
        usual = BAD_USAGE if error["code"] == _INVALID_PARAMS else contract.FAILED
        raise Failure(error["message"], data.get("status", usual), data)

    def receive(self) -> None:
        """Read once, and handle each message that is now whole. Give up after a short silence."""
        try:
            data = self.socket.recv(READ_BYTES)
        except BlockingIOError:
            self._explain_silence()
            return
        except ConnectionError:
            data = b""
        self.feed(data)

    def feed(self, data: bytes) -> None:
        """Handle bytes from the daemon. No bytes mean that it has hung up."""
        if not data:
            raise Disconnected
        self._is_greeted = True
        self._heard_at = time.monotonic()
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._handle(decode(line))

    def notice(self, text: str) -> None:
        """Tell the user something, as if it were a notice from the daemon."""
        if self.on_notification:
            self.on_notification("_mm/event", {"type": "notice", "text": text})

    def check_silence(self) -> None:
        """Report a suspended daemon, for a caller that waits on the socket by itself."""
        if time.monotonic() - self._heard_at >= _SILENCE_SECONDS:
            self._heard_at = time.monotonic()
            self._explain_silence()

    def hand_over(self) -> _socket.socket:
        """Return the socket, for a caller that reads and writes it by itself from now on."""
        _limit_waits(self.socket, 0)
        return self.socket

    def close(self) -> None:
        self.socket.close()

    def _explain_silence(self) -> None:
        """Say, once, that the daemon is suspended. Give up on one that has not said hello."""
        from mmclient.locks import describe_suspension

        suspension = describe_suspension(self._path)
        if self._is_greeted:
            if suspension and suspension != self._last_suspension:
                self.notice(suspension)
            self._last_suspension = suspension
            return
        if suspension:
            raise Failure(suspension)
        self._silent_seconds += _SILENCE_SECONDS
        if self._silent_seconds == _SLOW_GREETING_SECONDS:
            self.notice("the daemon does not answer yet; still waiting")
        elif self._silent_seconds >= contract.START_SECONDS:
            raise Failure("the daemon does not answer; `mmctl stop` ends it")

    def _handle(self, message: Json) -> None:
        if "method" not in message:
            self._responses[message.get("id")] = message
        elif "id" in message:
            self.requests.append(message)
        elif self.on_notification:
            self.on_notification(message["method"], message["params"])

    def _write(self, message: Json) -> None:
        # A signal handler or another thread may get here in the middle of a line. It leaves its
        # own line for whoever is sending.
        self._unsent.append(encode(message))
        while self._unsent and self._sending.acquire(blocking=False):
            try:
                while self._unsent:
                    (self.transmit or self._send_all)(self._unsent.pop(0))
            finally:
                self._sending.release()

    def _send_all(self, line: bytes) -> None:
        rest = memoryview(line)
        while rest:
            try:
                rest = rest[self.socket.send(rest, _socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self._explain_silence()
            except ConnectionError:
                return  # The next read reports it, after whatever the daemon said last.


def connect(
    hello: Json,
    on_notification: "Listener | None" = None,
    *,
    env: "Mapping[str, str]" = os.environ,
    start: bool = True,
    then: tuple[str, Json] | None = None,
) -> Connection:
    """Reach the daemon of the environment `env`, and say hello.

    With `start`, a missing daemon is started and an idle one of another build is replaced. If the
    daemon cannot run commands as this process would, a private one is used. The request `then` is
    sent without waiting, to save a round trip; its id is `last_id`.
    """
    env = contract.portable_environment(env)
    start = start and not env.get(contract.SANDBOXED_VARIABLE)
    hello = {"cwd": hello.get("cwd") or _sendable_directory(), "stopIfStale": start} | hello
    if connection := _greet(hello, on_notification, env, then, start=start, private=False):
        return connection
    from mmclient.locks import private_socket_path

    env["MM_SOCKET"] = private_socket_path(env, platform.describe_process())
    if connection := _greet(hello, on_notification, env, then, start=start, private=True):
        return connection
    raise Failure("no daemon can be started with the same rights and limits as this process")


def _greet(
    hello: Json,
    on_notification: "Listener | None",
    env: dict[str, str],
    then: tuple[str, Json] | None,
    *,
    start: bool,
    private: bool,
) -> Connection | None:
    """Return a greeted connection, or None if this daemon does not serve such a process."""
    path = contract.socket_path(env)
    hello = dict(hello)
    for pause in _RETRY_SECONDS:
        launch = None
        socket = _dial(path)
        if socket is None:
            if not start:
                raise NotRunning
            from mmclient.launch import Launch

            launch = Launch(env, private=private)
            socket = launch.until(_dial)
        connection = Connection(socket, path, on_notification)
        try:
            # Only now, so that the daemon accepts the connection meanwhile.
            greeting = connection.send("_mm/hello", _describe_client(env) | hello)
            if then:
                connection.send(*then)
            daemon = connection.wait(greeting)
            if daemon["stopping"]:
                hello["stopIfStale"] = False  # Two installations must not swap forever.
                while True:
                    connection.receive()
            if not daemon.get("serves", True):  # an older daemon does not say
                connection.close()
                return None
            _check_version(daemon, connection)
            return connection
        except Disconnected:
            connection.close()
            if launch:
                launch.explain_hangup()
            time.sleep(pause)
        except BaseException:
            connection.close()
            raise
    raise Disconnected


def _describe_client(env: dict[str, str]) -> Json:
    return {
        # JSON can't carry other bytes, and a variable is better absent than altered.
        "env": {name: text for name, text in env.items() if _is_unicode(name + text)},
        "umask": platform.umask(),
        "process": platform.describe_process(),
        "protocol": contract.PROTOCOL,
        "build": contract.build(),
    }


def _limit_waits(socket: _socket.socket, seconds: int) -> None:
    """Have a read or write raise `BlockingIOError` after this long. Zero means never.

    `settimeout` would cost a system call each time, and raises what a caller's alarm raises too.
    """
    timeval = memoryview(bytearray(16)).cast("l")
    timeval[0] = seconds
    for option in (_socket.SO_RCVTIMEO, _socket.SO_SNDTIMEO):
        socket.setsockopt(_socket.SOL_SOCKET, option, timeval.tobytes())


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _sendable_directory() -> str:
    cwd = contract.working_directory()
    return cwd if _is_unicode(cwd) else "/"


def _check_version(daemon: Json, connection: Connection) -> None:
    versions = f"(this is mm {contract.VERSION}, the daemon is {daemon['version']})"
    if daemon["protocol"] != contract.PROTOCOL:
        advice = f"try again once it is idle, or end process {daemon['pid']}"
        problem = f"the running daemon speaks another protocol {versions}"
        raise Failure(f"{problem}; {advice}", contract.FAILED, daemon)
    if daemon["build"] != contract.build():
        connection.notice(
            f"the daemon is from another installation {versions}; it is replaced once idle"
        )


def _dial(path: str) -> _socket.socket | None:
    """Return a socket to this user's daemon, or None if nothing listens."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    socket.setblocking(True)  # whatever default a program has set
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
