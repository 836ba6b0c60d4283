"""A bare JSON-RPC client for the daemon's socket."""

import itertools
import json
import socket

from mmclient import platform
from tests.support.waiting import PATIENCE_SECONDS


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


class Client:
    def __init__(self, path, cwd):
        self.cwd = str(cwd)
        self.received = []
        """Every message from the daemon, in order."""
        self.on_request = lambda method, params: {"outcome": {"outcome": "cancelled"}}
        """Gives the result for a request from the daemon, or None to leave it unanswered."""
        self._ids = itertools.count(1)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_SECONDS)
        platform.use_socket_path(self.socket.connect, str(path))
        self._lines = self.socket.makefile("rb")

    def send(self, message):
        """Send bytes as they are, and anything else as a line of JSON."""
        line = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
        self.socket.sendall(line)

    def receive(self):
        """The next message."""
        if not (line := self._lines.readline()):
            raise EOFError("the daemon closed the connection")
        message = json.loads(line)
        self.received.append(message)
        if "method" in message and "id" in message:
            result = self.on_request(message["method"], message.get("params"))
            if result is not None:
                self.send({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return message

    def wait_for(self, condition):
        """The first message, old or new, that meets the condition."""
        return next(filter(condition, itertools.chain(self.received, iter(self.receive, None))))

    def notify(self, method, /, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def start(self, method, /, **params):
        """Send a request and return its id, for `result`."""
        number = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return number

    def result(self, number):
        """Wait for a request's result, or raise `RpcError`."""
        response = self.wait_for(lambda m: "method" not in m and m.get("id") == number)
        if "error" in response:
            raise RpcError(response["error"])
        return response["result"]

    def call(self, method, /, **params):
        return self.result(self.start(method, **params))

    def new_session(self):
        return self.call("session/new", cwd=self.cwd, mcpServers=[])["sessionId"]

    def start_prompt(self, session, text):
        return self.start(
            "session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}]
        )

    def prompt(self, session, text):
        """Ask, and return mm's result (`answer`, `status`, `usage`…) with the `stopReason`."""
        result = self.result(self.start_prompt(session, text))
        return result["_meta"]["mm"] | {"stopReason": result["stopReason"]}

    def approve(self, option="once"):
        """From now on, answer every permission request with `once`, `session` or `no`."""
        self.on_request = lambda *_: {"outcome": {"outcome": "selected", "optionId": option}}

    def params_of(self, method):
        """The parameters of each notification or request of this method so far."""
        return [m["params"] for m in self.received if "method" in m and m["method"] == method]

    def updates(self, kind):
        updates = (params["update"] for params in self.params_of("session/update"))
        return [update for update in updates if update["sessionUpdate"] == kind]

    def streamed(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def close(self):
        self._lines.close()
        self.socket.close()
