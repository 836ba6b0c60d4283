"""A scripted model server on loopback, which speaks OpenAI's, Anthropic's and Ollama's APIs."""

import json
import select
import socket
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.dialects import DIALECTS
from tests.support.official_types import check_requests
from tests.support.replies import Answer, Held, Raw, http_error

_POLL_SECONDS = 0.01


@dataclass
class Request:
    path: str
    headers: Message
    body: dict

    @property
    def api(self):
        """The usual path of the API that it asks for a completion, if it does."""
        return next((p for p in DIALECTS if self.path.endswith(p.removeprefix("/v1"))), None)

    @property
    def model(self):
        return self.body.get("model")

    @property
    def messages(self):
        return self.body["input" if self.api == "/v1/responses" else "messages"]

    @property
    def system(self):
        blocks = self.body.get("system", [])
        texts = [*self.contents("system"), *(block["text"] for block in blocks)]
        return "".join(texts) + self.body.get("instructions", "")

    @property
    def last(self):
        """The content of the last message: the question, or a tool's result."""
        last = self.messages[-1]
        return last["output" if "output" in last else "content"]

    @property
    def tools(self):
        """The tools on offer, by name."""
        offered = [tool.get("function", tool) for tool in self.body.get("tools", [])]
        return {tool["name"]: tool for tool in offered}

    @property
    def text(self):
        """The whole body, to check what did or did not reach the model."""
        return json.dumps(self.body, ensure_ascii=False)

    def contents(self, role):
        return [message["content"] for message in self.messages if message.get("role") == role]


class ModelServer:
    """A reply is a string, `Answer`, `Raw`, `Held`, or a function from a `Request` to a reply.

    `to` is a model's name. `User` gives each agent a model of the agent's own name.
    """

    def __init__(self, tls=None):
        self.requests = []
        """Every request for a completion, in order."""
        self.lookups = []
        """Every other request."""
        self.pages = {}
        """What a lookup gets, by path: JSON data, a `Raw`, or a function that gives a `Raw`."""
        self.closing = threading.Event()
        self._queues = defaultdict(deque)
        self._standing = {}
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.script = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._http.serve_forever, args=[_POLL_SECONDS], daemon=True).start()

    def say(self, *replies, to="agent"):
        """Queue replies, each for one request. A request that finds none gets a 400."""
        self._queues[to].extend(replies)

    def always(self, reply, to=None):
        """The reply whenever the queue is empty: of one model, or by default of all."""
        self._standing[to] = reply

    def forget(self):
        """Drop the replies that are still queued."""
        self._queues.clear()

    def requests_to(self, name):
        return [request for request in self.requests if request.model == name]

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        check_requests(self.requests)

    def reply_to(self, request):
        if not request.api:
            self.lookups.append(request)
            page = self.pages.get(request.path, http_error(404, "no such page"))
            if isinstance(page, Raw) or callable(page):
                return page
            return Raw(json.dumps(page).encode(), headers={"Content-Type": "application/json"})
        self.requests.append(request)
        with suppress(IndexError):
            return self._queues[request.model].popleft()
        unscripted = http_error(400, f"no reply is scripted for {request.model!r}")
        return self._standing.get(request.model, self._standing.get(None, unscripted))


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # mm hangs up when it is cancelled
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(urlsplit(self.path).path, self.headers, json.loads(body or "{}"))
        reply = self.server.script.reply_to(request)
        while not isinstance(reply, Raw):
            if isinstance(reply, Held):
                reply = self._hold(reply)
            elif isinstance(reply, str):
                reply = Answer(reply)
            elif isinstance(reply, Answer):
                reply = DIALECTS[request.api](reply)
            else:
                reply = reply(request)
        self._send(reply)

    do_GET = do_HEAD = do_POST

    def _hold(self, held):
        held.arrived.set()
        while not held.released.wait(_POLL_SECONDS):
            poller = select.poll()
            poller.register(self.connection, select.POLLRDHUP)
            if poller.poll(0) or self.server.script.closing.is_set():
                held.abandoned.set()
                raise ConnectionAbortedError
        return held.reply

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in (raw.headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for packet in filter(None, [raw.body] if isinstance(raw.body, bytes) else raw.body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(packet), packet))
        if raw.broken:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
