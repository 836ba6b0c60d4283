"""Cuts a stream of packets into JSON documents. Nothing is decoded until it is whole."""

import re
from codecs import BOM_UTF8

_OTHER_FIELD = re.compile(rb"\n(?!data:|\n)[^\n]+")


class Whole:
    """The body is one document."""

    def __init__(self) -> None:
        self._waiting = bytearray()

    def feed(self, packet: bytes) -> list[bytes]:
        """Return the documents that this packet completes."""
        self._waiting += packet
        return []

    def finish(self) -> list[bytes]:
        """Return the document that the end of the body completes, if any."""
        return [bytes(self._waiting)] if self._waiting else []


class Lines(Whole):
    """Each line is a document."""

    def feed(self, packet: bytes) -> list[bytes]:
        ended, newline, rest = packet.rpartition(b"\n")
        if not newline:
            return super().feed(packet)
        lines = b"".join((self._waiting, ended, newline))
        self._waiting = bytearray(rest)
        return self._documents(lines)

    def finish(self) -> list[bytes]:
        return self.feed(b"\n\n")

    def _documents(self, lines: bytes) -> list[bytes]:
        return list(filter(None, lines.splitlines()))


class Events(Lines):
    """Server-sent events. Only their data matters: each API repeats the event's name in it."""

    def __init__(self) -> None:
        super().__init__()
        self._unfinished: list[bytes] = []
        """The data lines of an event whose end has not come yet."""

    def _documents(self, lines: bytes) -> list[bytes]:
        # A read can hold thousands of events, so each step works on all the lines at once.
        lines = lines.removeprefix(BOM_UTF8)
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data = _OTHER_FIELD.sub(b"", b"\n" + lines).replace(b"\ndata:", b"\n ")
        *events, rest = data.split(b"\n\n")
        if events:
            events[0] = b"".join((*self._unfinished, events[0]))
            self._unfinished.clear()
        self._unfinished.append(b"\n" + rest.strip(b"\n"))
        return list(filter(None, map(bytes.strip, events)))


def choose(content_type: str, first_packet: bytes) -> Whole:
    """Pick the framing by the body first: a gateway may label a stream as JSON, or the reverse."""
    if content_type == "application/x-ndjson":
        return Lines()
    if first_packet.removeprefix(BOM_UTF8).startswith((b"data:", b"event:")):
        return Events()
    if content_type == "application/json" or first_packet.startswith(b"{"):
        return Whole()
    return Events()
