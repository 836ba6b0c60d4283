"""The proxy and forwarded ports, between real clients and the test's own loopback servers."""

import asyncio
import hashlib
import http.client
import queue
import random
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
import uvloop

from mmd.errors import MmError
from mmd.network import dialing
from mmd.network.gate import Gate
from mmd.network.hosts import HostPolicy
from mmd.network.listeners import MAX_CONNECTIONS
from mmd.network.proxy import Proxy, proxy_variables
from tests.support import wait_until
from tests.support.servers import free_port, tls_context

LARGE = random.Random(1).randbytes(3 << 20)


class Handler(BaseHTTPRequestHandler):
    """A web server that is a proxy too. Its tunnels echo."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.note()
        self.reply(LARGE if self.path.endswith("/large") else b"hello")

    def do_POST(self):
        self.note()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.reply(hashlib.sha256(body).hexdigest().encode())

    def do_CONNECT(self):
        self.note()
        self.send_response(407 if self.path.startswith("login.") else 200)
        self.end_headers()
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.close_connection = True

    def note(self):
        self.server.seen.append((f"{self.command} {self.path}", dict(self.headers)))

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = not self.server.keeps_alive

    def log_message(self, *_):
        pass


class Network(ExitStack):
    """An event loop with a proxy on it, and a web server."""

    def __init__(self):
        super().__init__()
        self.loop = uvloop.new_event_loop()
        thread = threading.Thread(target=self.loop.run_forever)
        thread.start()
        self.callback(self.loop.close)
        self.callback(thread.join)
        self.callback(self.loop.call_soon_threadsafe, self.loop.stop)
        self.questions, self.looked_up, self.seen = queue.Queue(), [], []
        self.server = self.start_server()
        self.origin = f"localhost:{self.server.server_port}"

    def start_server(self, tls=None):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.keeps_alive = self.seen, False
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.callback(server.shutdown)
        return server

    def start(self, *entries, asks=False, **env):
        async def permit(target):
            if not asks:
                return False
            answer = self.loop.create_future()
            self.questions.put((target.rule, answer))
            return await answer

        self.gate = Gate(HostPolicy(entries), permit)
        self.proxy = self.call(Proxy, self.gate, env, self.resolve)
        self.callback(self.call, self.proxy.close)
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self.call(self.proxy.serve, listener)

    def start_behind_proxy(self, *entries, **options):
        self.start(*entries, ALL_PROXY=f"http://me:dummy-word@{self.origin}", **options)

    def resolve(self, name):
        self.looked_up.append(name)
        return [ip_address("127.0.0.1")] if name.startswith("loopback.") else []

    def call(self, function, *arguments):
        async def run():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(run(), self.loop).result()

    def connect(self, port=None):
        return self.enter_context(socket.create_connection(("127.0.0.1", port or self.port), 30))

    def send(self, data, port=None):
        """Send all, then return all that comes back."""
        with self.connect(port) as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return read_all(client)

    def attempts(self):
        return [(str(a.target), a.allowed, a.remedy) for a in self.call(self.gate.take_attempts)]

    def requests(self):
        return [line for line, _ in self.seen]


def read_all(client):
    with client.makefile("rb") as stream:
        return stream.read()


def get(url):
    return f"GET {url} HTTP/1.1\r\n\r\n".encode()


def tunnel(authority):
    return f"CONNECT {authority} HTTP/1.1\r\n\r\n".encode()


@pytest.fixture
def net():
    with Network() as network:
        yield network


@pytest.mark.parametrize("options", [[], ["--proxytunnel"]])
def test_curl_downloads_and_uploads(net, options):
    net.start(net.origin)
    env = proxy_variables(net.port) | {"no_proxy": "", "NO_PROXY": ""}

    def curl(*arguments, **more):
        command = ["curl", "-q", "-sSf", *options, *arguments]
        return subprocess.check_output(command, env=env, **more)

    assert curl(f"http://{net.origin}/large") == LARGE
    for framing in ([], ["-H", "Transfer-Encoding: chunked"]):
        digest = curl(*framing, "--data-binary", "@-", f"http://{net.origin}/up", input=LARGE)
        assert digest.decode() == hashlib.sha256(LARGE).hexdigest()
    assert net.requests() == ["GET /large", "POST /up", "POST /up"]
    assert net.attempts() == [(net.origin, True, None)]


def test_refusals_say_why_and_are_recorded(net):
    net.start(f"loopback.invalid:{net.server.server_port}")
    alias = f"loopback.invalid:{net.server.server_port}"
    for authority, cause in [
        ("docs.invalid:443", b"is not in `sandbox.network`"),
        (net.origin, b"is this machine"),
        (alias, b"is this machine"),
    ]:
        for request in (tunnel(authority), get(f"http://{authority}/")):
            answer = net.send(request)
            assert answer.startswith(b"HTTP/1.1 403 ") and cause in answer
    assert net.attempts() == [
        ("docs.invalid:443", False, "docs.invalid"),
        (net.origin, False, net.origin),
        (alias, False, net.origin),
    ]
    assert net.seen == []
    assert net.looked_up == ["loopback.invalid"] * 2


def test_a_host_that_cannot_be_reached_is_a_bad_gateway(net):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        closed = f"localhost:{silent.getsockname()[1]}"
        net.start(closed, "docs.invalid")
        assert b"Connection refused" in net.send(tunnel(closed))
    answer = net.send(tunnel("docs.invalid:443"))
    assert answer.startswith(b"HTTP/1.1 502 ") and b"name was not found" in answer


def test_the_next_address_is_tried(net):
    addresses = [ip_address("127.0.0.2"), ip_address("127.0.0.1")]
    with socket.socket() as silent:
        silent.bind(("127.0.0.2", net.server.server_port))
        with dialing.connect(addresses, net.server.server_port) as connection:
            assert connection.getpeername()[0] == "127.0.0.1"


@pytest.mark.parametrize(("answer", "status"), [(True, b"200"), (False, b"403"), (None, b"403")])
def test_connections_are_held_while_a_person_is_asked(net, answer, status):
    net.start_behind_proxy("other.invalid", asks=True)
    client = net.connect()
    client.sendall(get("http://docs.invalid/"))
    rule, question = net.questions.get(timeout=30)
    assert net.send(get("http://other.invalid/")).endswith(b"hello")
    assert (rule, net.looked_up) == ("docs.invalid", ["other.invalid"])
    if answer is None:
        net.call(net.gate.withdraw_questions)
    else:
        net.call(question.set_result, answer)
    assert read_all(client).split()[1] == status


def test_the_users_proxy_gets_allowed_requests_and_its_login(net):
    net.start_behind_proxy("*.example.invalid", "login.invalid")
    request = (
        b"GET http://A.example.invalid?q=1 HTTP/1.1\r\nHost: other.invalid\r\nAccept: a\r\n"
        b"Proxy-Authorization: theirs\r\nProxy-Connection: keep-alive\r\n\r\n"
    )
    assert net.send(request).endswith(b"hello")
    assert net.send(tunnel("b.example.invalid:443") + b"early").endswith(b"\r\n\r\nearly")
    login = {"Proxy-Authorization": "Basic bWU6ZHVtbXktd29yZA=="}
    assert net.seen == [
        (
            "GET http://a.example.invalid/?q=1",
            {"Host": "a.example.invalid", "Accept": "a", "Connection": "close"} | login,
        ),
        ("CONNECT b.example.invalid:443", {"Host": "b.example.invalid:443"} | login),
    ]
    refused = net.send(tunnel("login.invalid:443"))
    assert b"your proxy localhost answered HTTP 407" in refused and b"dummy" not in refused


def test_no_proxy_and_a_proxy_that_mm_cannot_use(net):
    net.start("*.invalid", ALL_PROXY=f"socks5://{net.origin}", NO_PROXY="direct.invalid")
    assert b"ALL_PROXY is not a valid" in net.send(tunnel("docs.invalid:443"))
    assert b"name was not found" in net.send(tunnel("direct.invalid:443"))
    assert net.seen == []


def test_a_proxy_behind_tls(net, tmp_path):
    certificate = tmp_path / "certificate.pem"
    tls = tls_context(certificate)
    url = f"https://localhost:{net.start_server(tls).server_port}"
    net.start("docs.invalid", ALL_PROXY=url)
    assert b"certificate verify failed" in net.send(get("http://docs.invalid/"))
    net.start("docs.invalid", ALL_PROXY=url, SSL_CERT_FILE=str(certificate))
    client = net.connect()
    client.sendall(get("http://docs.invalid/large"))
    assert read_all(client).endswith(LARGE)


def test_a_second_request_does_not_ride_on_the_first(net):
    net.server.keeps_alive = True
    net.start_behind_proxy("docs.invalid")
    answer = net.send(get("http://docs.invalid/") + get("http://other.invalid/"))
    assert b"Connection: close" in answer
    with closing(http.client.HTTPConnection("127.0.0.1", net.port)) as client:
        for host, status in [("docs", 200), ("other", 403), ("docs", 200)]:
            client.request("GET", f"http://{host}.invalid/")
            with client.getresponse() as response:
                assert response.status == status
    assert net.requests() == ["GET http://docs.invalid/"] * 3


def test_bad_requests(net):
    net.start_behind_proxy("docs.invalid")
    start = b"POST http://docs.invalid/ HTTP/1.1\r\n"
    for request in [
        b"\x16\x03\x01\x02\0\n",
        get("/"),
        get("https://docs.invalid/"),
        get("http://docs.invalid@other.invalid/"),
        get("http://docs.invalid/" + "a" * 70_000),
        tunnel("docs.invalid"),
        start + b"A: b\r\n" * 201 + b"\r\n",
        start + (b"A: " + b"b" * 1000 + b"\r\n") * 70 + b"\r\n",
        start + b"A: b\r\n c\r\n\r\n",
        start + b"A: b\rHost: other.invalid\r\n\r\n",
        start + b"Content-Length : 1\r\n\r\n",
        start + b"Content-Length: -1\r\n\r\n",
        start + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        start + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        start + b"Transfer-Encoding: gzip, chunked\r\n\r\n",
    ]:
        assert net.send(request).startswith(b"HTTP/1.1 400 "), request[:80]
    assert net.seen == []


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_fuzzed_requests_reach_only_the_listed_host(net):
    net.start_behind_proxy("docs.invalid")
    second = get("http://other.invalid/")
    seeds = [
        tunnel("docs.invalid:443"),
        get("http://docs.invalid/a?b") + second,
        b"POST http://docs.invalid/ HTTP/1.1\r\nContent-Length: 2\r\n\r\nab" + second,
        b"POST http://docs.invalid/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2;x\r\nab\r\n0\r\nA: b\r\n\r\n" + second,
    ]
    pieces = [b"", b"\r", b"\n", b"\r\n", b"\0", b" ", b"\t", b":", b"@", b"#", b"\\", b"\xff"]
    pieces += [b"/", b".", b"0", b"f" * 20, b"[", b"other.invalid", b"Content-Length: 0\r\n"]
    rng = random.Random(13)
    for _ in range(600):
        request = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(request))
            request[at : at + rng.choice([0, 0, 1, 5])] = rng.choice(pieces)
        with suppress(ConnectionError):
            assert net.send(request)[:5] in (b"", b"HTTP/")
    assert len(net.seen) > 50
    for line, headers in net.seen:
        assert line.split(" ")[1].removeprefix("http://").startswith(headers["Host"])
        assert headers["Host"].partition(":")[0] == "docs.invalid"
    assert set(net.looked_up) == {"docs.invalid"}


def test_a_forwarded_port_carries_any_protocol(net):
    net.start(net.origin)
    inside = socket.create_server(("127.0.0.1", 0))
    net.call(net.proxy.forward, inside, net.server.server_port)
    answer = net.send(tunnel("echo") + bytes(range(256)), inside.getsockname()[1])
    assert answer.endswith(bytes(range(256)))
    assert net.attempts() == [(net.origin, True, None)]


def test_a_published_port(net):
    async def connect_inside(_):
        if net.seen:
            raise ConnectionRefusedError
        return socket.create_connection(net.server.server_address)

    net.start()
    port = free_port()
    net.call(net.proxy.publish, port, connect_inside)
    assert net.send(get("/large"), port).endswith(LARGE)
    assert read_all(net.connect(port)) == b""
    with pytest.raises(MmError, match=f"cannot publish port {port}: it is in use"):
        net.call(net.proxy.publish, port, connect_inside)
    net.call(net.proxy.close)
    net.call(net.proxy.publish, port, connect_inside)


def test_connections_are_bounded_and_closing_ends_them_all(net):
    def threads():
        return sum(thread.name == "network" for thread in threading.enumerate())

    net.start_behind_proxy("docs.invalid", asks=True)
    idle = [net.connect() for _ in range(MAX_CONNECTIONS)]
    waiting = net.connect()
    waiting.sendall(tunnel("docs.invalid:443"))
    wait_until(lambda: threads() == MAX_CONNECTIONS)
    assert net.seen == []
    idle.pop().close()
    assert waiting.recv(100).startswith(b"HTTP/1.1 200 ")
    idle[0].sendall(tunnel("other.invalid:443"))
    _, question = net.questions.get(timeout=30)
    net.call(net.proxy.close)
    wait_until(lambda: not threads())
    wait_until(question.cancelled)
    assert {client.recv(100) for client in [waiting, *idle]} == {b""}
