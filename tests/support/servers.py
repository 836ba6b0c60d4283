"""What a test needs to run a server of its own."""

import os
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import pytest

_FIRST_PORT, _LAST_PORT = 20_000, 32_000  # below those that the kernel hands out


def free_port():
    """A port that stays free. Each of pytest's workers looks in a place of its own."""
    for port in range(_FIRST_PORT + os.getpid() % 1000 * 10, _LAST_PORT):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


def tls_context(pem):
    """A server's context for this machine. Its certificate and its key are written to `pem`."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    command = [*make.split(), "-addext", names, "-out", pem, "-keyout", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    context.load_cert_chain(pem)
    return context
