"""The part of HTTP/1.1 that a proxy needs. Whatever is passed on is written anew from what was
parsed, so that the next hop can't read it differently. Bad input raises `ValueError`."""

import re
from http import HTTPStatus
from typing import NamedTuple

from mmd.network.hosts import Target, parse_target
from mmd.network.streams import CHUNK_BYTES, Stream, copy

MAX_HEAD_BYTES = 1 << 16
MAX_HEADERS = 200
_MAX_CHUNK_LINE_BYTES = 1024

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_TEXT = r"[\t\x20-\x7e\x80-\xff]*"
_REQUEST_LINE = re.compile(rf"({_TOKEN}) ([\x21-\x7e\x80-\xff]+) (HTTP/1\.[01])")
_STATUS_LINE = re.compile(rf"HTTP/1\.[01] ([0-9]{{3}})(?: {_TEXT})?")
_HEADER = re.compile(rf"({_TOKEN}):({_TEXT})")
_URL = re.compile(r"http://([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_LENGTH = re.compile(r"[0-9]{1,18}")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;.*)?")
_HOP_HEADERS = {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"}
_REWRITTEN_HEADERS = {"host", "content-length", "transfer-encoding"}
_CLOSE = ("Connection", "close")

Headers = list[tuple[str, str]]


class Request(NamedTuple):
    method: str
    target: Target
    path: str = ""
    version: str = "HTTP/1.1"
    headers: tuple[tuple[str, str], ...] = ()
    length: int | None = None
    chunked: bool = False

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    def head(self, proxy_headers: Headers | None = None) -> bytes:
        """Encode the head for the target's server, or with `proxy_headers` for another proxy."""
        if self.is_tunnel:
            headers = [("Host", str(self.target)), *(proxy_headers or [])]
            return _encode(f"CONNECT {self.target} HTTP/1.1", headers)
        host = str(self.target).removesuffix(":80")
        url = self.path if proxy_headers is None else f"http://{host}{self.path}"
        headers = [("Host", host), *self.headers, *(proxy_headers or []), _CLOSE]
        if self.chunked:
            headers.append(("Transfer-Encoding", "chunked"))
        elif self.length is not None:
            headers.append(("Content-Length", str(self.length)))
        return _encode(f"{self.method} {url} {self.version}", headers)

    def send_body(self, client: Stream, server: Stream) -> None:
        """Pass on this request's body and no more: a second request might name another host."""
        if self.chunked:
            _copy_chunks(client, server)
        else:
            _copy_exactly(client, server, self.length or 0)
        while client.read():
            pass
        server.finish()


def read_request(client: Stream) -> Request:
    first, headers = _read_head(client, _REQUEST_LINE)
    method, url, version = first.groups()
    if method.upper() == "CONNECT":
        return Request("CONNECT", parse_target(url))
    parts = _URL.fullmatch(url)
    if not parts:
        raise ValueError("it is neither CONNECT nor a request for an http:// address")
    path = parts[2] if parts[2].startswith("/") else f"/{parts[2]}"
    kept = tuple(_without(headers, _HOP_HEADERS | _REWRITTEN_HEADERS))
    return Request(method, parse_target(parts[1], 80), path, version, kept, *_framing(headers))


def read_status(server: Stream) -> int:
    """Read a response's head, and return its status."""
    first, _ = _read_head(server, _STATUS_LINE)
    return int(first[1])


def relay_response(server: Stream, client: Stream) -> None:
    """Pass on a response, and tell the client not to use the connection again."""
    first, headers = _read_head(server, _STATUS_LINE)
    while int(first[1]) < HTTPStatus.OK:
        client.write(_encode(first[0], headers))
        first, headers = _read_head(server, _STATUS_LINE)
    client.write(_encode(first[0], [*_without(headers, _HOP_HEADERS), _CLOSE]))
    copy(server, client)


def error_response(status: HTTPStatus, message: str) -> bytes:
    body = f"mm sandbox: {message}\n".encode()
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    # Of a refused CONNECT, most programs show the status line alone.
    return _encode(f"HTTP/1.1 {status} {status.phrase} (mm sandbox)", [*headers, _CLOSE]) + body


def _read_head(stream: Stream, first_line: re.Pattern[str]) -> tuple[re.Match[str], Headers]:
    line = stream.read_line(MAX_HEAD_BYTES)
    first = first_line.fullmatch(line.decode("latin-1"))
    if not first:
        raise ValueError("it is not HTTP/1.1")
    return first, _read_headers(stream, MAX_HEAD_BYTES - len(line))


def _read_headers(stream: Stream, room: int) -> Headers:
    headers: Headers = []
    while line := stream.read_line(room):
        room -= len(line)
        header = _HEADER.fullmatch(line.decode("latin-1"))
        if not header:
            raise ValueError("one of its headers is malformed")
        if len(headers) == MAX_HEADERS:
            raise ValueError(f"it has more than {MAX_HEADERS} headers")
        headers.append((header[1], header[2].strip(" \t")))
    return headers


def _framing(headers: Headers) -> tuple[int | None, bool]:
    lengths = [value for name, value in headers if name.lower() == "content-length"]
    codings = [value.lower() for name, value in headers if name.lower() == "transfer-encoding"]
    match lengths, codings:
        case [], []:
            return None, False
        case [], ["chunked"]:
            return None, True
        case [length], [] if _LENGTH.fullmatch(length):
            return int(length), False
    raise ValueError("the length of its body is unclear")


def _copy_exactly(source: Stream, sink: Stream, count: int) -> None:
    while count:
        data = source.read(min(count, CHUNK_BYTES))
        if not data:
            raise ValueError("its body is cut short")
        sink.write(data)
        count -= len(data)


def _copy_chunks(source: Stream, sink: Stream) -> None:
    while size := _read_chunk_size(source):
        sink.write(b"%x\r\n" % size)
        _copy_exactly(source, sink, size)
        if source.read_line(_MAX_CHUNK_LINE_BYTES):
            raise ValueError("a chunk is longer than it says")
        sink.write(b"\r\n")
    sink.write(_encode("0", _read_headers(source, MAX_HEAD_BYTES)))


def _read_chunk_size(source: Stream) -> int:
    size = _CHUNK_SIZE.fullmatch(source.read_line(_MAX_CHUNK_LINE_BYTES))
    if not size:
        raise ValueError("a chunk's size is malformed")
    return int(size[1], 16)


def _without(headers: Headers, names: set[str]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def _encode(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1")
