"""Cuts a stream of packets into JSON documents. Nothing is decoded until it is whole."""

import re
from codecs import BOM_UTF8

_FROM_DATA_TO_BLANK_LINE = re.compile(rb"\ndata: ?([^\n]*+(?:\n[^\n]++)*+)")
_DATA_LINE = re.compile(rb"\ndata:([^\n]*)")
_NEWLINE = ord("\n")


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
        self._unfinished = bytearray(b"\n")
        """A line end, and then the lines of an event that has not ended yet."""

    def _documents(self, lines: bytes) -> list[bytes]:
        # A read can hold thousands of events, so each step works on all the lines at once.
        lines = lines.removeprefix(BOM_UTF8)
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        start = len(self._unfinished) - 1
        self._unfinished += lines
        end = self._unfinished.rfind(b"\n\n", start) + 1
        events = _FROM_DATA_TO_BLANK_LINE.findall(self._unfinished, 0, end)
        del self._unfinished[:end]
        documents = [_joined(event) if _NEWLINE in event else event for event in events]
        return list(filter(None, map(bytes.strip, documents)))


def _joined(event: bytes) -> bytes:
    """Return the data of an event that goes on after its first data line."""
    return b"\n".join(_DATA_LINE.findall(b"\ndata:" + event))


def choose(content_type: str, first_packet: bytes) -> Whole:
    """Pick the framing by the body first: a gateway may label a stream as JSON, or the reverse."""
    if content_type == "application/x-ndjson":
        return Lines()
    if first_packet.removeprefix(BOM_UTF8).startswith((b"data:", b"event:")):
        return Events()
    if content_type == "application/json" or first_packet.startswith(b"{"):
        return Whole()
    return Events()
