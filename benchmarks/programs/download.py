"""Both ends of a download on loopback.

download.py             print a port, and answer each `GET /N` on it with N megabytes
download.py PORT N      fetch that through HTTP_PROXY, and print the bytes and the seconds
"""

import os
import socket
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

MEGABYTE = 1_000_000


def serve():
    listener, block = socket.create_server(("127.0.0.1", 0)), bytes(MEGABYTE)
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as connection, suppress(ConnectionError):
            for _ in range(int(connection.recv(4096).split()[1][1:])):
                connection.sendall(block)


def fetch(port, megabytes):
    proxy = urlsplit(os.environ["HTTP_PROXY"])
    began, buffer = time.perf_counter(), bytearray(MEGABYTE)
    with socket.create_connection((proxy.hostname, proxy.port)) as tunnel:
        tunnel.sendall(f"CONNECT localhost:{port} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert b" 200 " in (reply := tunnel.recv(4096)), reply
        tunnel.sendall(f"GET /{megabytes} HTTP/1.1\r\n\r\n".encode())
        received = sum(iter(lambda: tunnel.recv_into(buffer), 0))
    print(received, time.perf_counter() - began)


fetch(*sys.argv[1:]) if sys.argv[1:] else serve()
