"""A lean ACP client, since its own time counts against mm."""

import itertools
import time
from collections import defaultdict

import msgspec

from benchmarks.figures import Wrong, check

PATIENCE_SECONDS = 300
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Client:
    def __init__(self, socket, cwd):
        socket.settimeout(PATIENCE_SECONDS)
        self._socket, self._lines = socket, socket.makefile("rb", 1 << 16)
        self._opening = {"cwd": str(cwd), "mcpServers": []}
        self._ids = itertools.count(1)
        self._streamed = defaultdict(list)
        self.first_chunk_at = None
        """When the latest answer began to arrive."""

    def start(self, method, **params):
        number = next(self._ids)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        self._socket.sendall(_encode(request) + b"\n")
        return number

    def notify(self, method):
        self._socket.sendall(_encode({"jsonrpc": "2.0", "method": method}) + b"\n")

    def response(self):
        """The id and the result of the next response."""
        for line in self._lines:
            message = _decode(line)
            if "result" in message:
                return message["id"], message["result"]
            if "error" in message:
                raise Wrong(message["error"]["message"])
            if message["method"] == "session/update":
                self._note(message["params"])
        raise Wrong("the connection was closed")

    def _note(self, params):
        if params["update"]["sessionUpdate"] == "agent_message_chunk":
            if params["sessionId"] not in self._streamed:
                self.first_chunk_at = time.perf_counter()
            self._streamed[params["sessionId"]].append(params["update"]["content"]["text"])

    def call(self, method, **params):
        self.start(method, **params)
        return self.response()[1]

    def open(self, **changes):
        return self.call("session/new", **self._opening | changes)["sessionId"]

    def start_prompt(self, session, question="ping", **more):
        prompt = [{"type": "text", "text": question}]
        return self.start("session/prompt", sessionId=session, prompt=prompt, **more)

    def prompt(self, session, question="ping"):
        """The streamed answer, and the response's result."""
        self.start_prompt(session, question)
        _, result = self.response()
        return self.answer_of(session), result

    def answer_of(self, session):
        return "".join(self._streamed.pop(session, ()))

    def many_turns(self, count, at_once):
        """Open a session, ask and close it, `count` times, with `at_once` of them under way."""
        under_way = {}

        def advance(work, result=None):
            if number := work.send(result):
                under_way[number] = work

        def share():
            for _ in range(count // at_once):
                session = (yield self.start("session/new", **self._opening))["sessionId"]
                yield self.start_prompt(session)
                check("the answer", self.answer_of(session), "pong")
                yield self.start("session/close", sessionId=session)
            yield None

        for _ in range(at_once):
            advance(share())
        while under_way:
            number, result = self.response()
            advance(under_way.pop(number), result)

    def close(self):
        self._lines.close()
        self._socket.close()
