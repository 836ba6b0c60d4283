"""Connections to a distant server: kept, replaced when dead, and opened ahead."""

import select
import socket
import socketserver
import threading
import time
from contextlib import closing, suppress

import pytest

from tests.support import wait_until
from tests.support.model_server import ModelServer


class Link(socketserver.ThreadingTCPServer):
    """A proxy that can lose its connections without telling either end."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Carrier)
        self.target = ("127.0.0.1", port)
        self.connections = []
        self.lost = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Carrier(socketserver.BaseRequestHandler):
    def handle(self):
        near = self.request
        self.server.connections.append(near)
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (packet := source.recv(1 << 16)):
                    return
                if near not in self.server.lost:
                    (far if source is near else near).sendall(packet)


@pytest.fixture
def far(mm, talk, tls):
    """A conversation with a TLS server behind a `Link`."""
    with closing(ModelServer(tls)) as server:
        server.always("Done.")
        with closing(Link(int(server.origin.rpartition(":")[2]))) as link:
            url = f"https://127.0.0.1:{link.server_address[1]}/v1"
            env = {"SSL_CERT_FILE": mm.cwd / "cert.pem", "KEY": "sk-mine"}
            yield talk(model={"baseUrl": url, "apiKeyEnv": "KEY"}, env=env), server, link


def test_a_connection_is_kept_and_replaced_when_it_goes_silent(far):
    chat, server, link = far
    chat.ask()
    chat.ask()
    assert len(link.connections) == 1
    link.lost += link.connections
    assert chat.ask()["answer"] == "Done."
    chat.ask()
    assert (len(link.connections), len(server.requests)) == (2, 4)


def test_typing_opens_the_connection_that_the_question_uses(far):
    chat, server, link = far
    for _ in range(3):
        chat.client.notify("_mm/typing", sessionId=chat.id)
    wait_until(lambda: server.lookups)
    time.sleep(1)  # the user is still typing
    chat.ask()
    assert len(link.connections) == 1
    assert [probe.headers["Authorization"] for probe in server.lookups] == [None]
