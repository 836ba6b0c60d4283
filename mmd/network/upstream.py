"""The user's own proxy, through which a sandbox's connections go on."""

import ssl
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import SplitResult, urlsplit

from mmd.addresses import proxy_for
from mmd.masking import basic_login
from mmd.network import dialing
from mmd.network.http import Request, read_status
from mmd.network.listeners import Connection
from mmd.network.streams import Stream, TlsStream


def upstream_for(request: Request, env: Mapping[str, str]) -> SplitResult | None:
    """Return the proxy that the user's variables name for a request. Raise `MmError` if bad."""
    scheme = "https" if request.is_tunnel and request.target.port != 80 else "http"
    return proxy_for(urlsplit(f"{scheme}://{request.target}"), env)


def send_upstream(
    request: Request, proxy: SplitResult, env: Mapping[str, str], connection: Connection
) -> Stream:
    """Send a request's head to the user's proxy, and return the stream for what follows."""
    try:
        server = _connect(proxy, env, connection)
        login = basic_login(proxy)
        server.write(request.head([("Proxy-Authorization", f"Basic {login}")] if login else []))
        status = read_status(server) if request.is_tunnel else HTTPStatus.OK
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"your proxy {proxy.hostname} failed: {cause}") from None
    if status // 100 != 2:
        raise OSError(f"your proxy {proxy.hostname} answered HTTP {status}")
    return server


def _connect(proxy: SplitResult, env: Mapping[str, str], connection: Connection) -> Stream:
    host = proxy.hostname or ""
    if proxy.scheme == "http":
        return connection.adopt(Stream(dialing.connect(dialing.resolve(host), proxy.port or 80)))
    context = ssl.create_default_context(
        cafile=env.get("SSL_CERT_FILE") or None, capath=env.get("SSL_CERT_DIR") or None
    )
    connected = dialing.connect(dialing.resolve(host), proxy.port or 443)
    server = connection.adopt(TlsStream(connected, context, host))
    server.handshake()
    return server
