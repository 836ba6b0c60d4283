"""From packets to JSON documents. Nothing is decoded before it is whole, so characters are too."""

from codecs import BOM_UTF8

_DATA = (b"data:", BOM_UTF8 + b"data:")


class Whole:
    """The body is one document."""

    def __init__(self) -> None:
        self._waiting = bytearray()

    def feed(self, packet: bytes) -> list[bytes]:
        """The documents that this packet completes."""
        self._waiting += packet
        return []

    def finish(self) -> list[bytes]:
        """The document that the end of the body completes, if any."""
        return [bytes(self._waiting)] if self._waiting else []


class Lines(Whole):
    """A document a line."""

    def feed(self, packet: bytes) -> list[bytes]:
        ended, newline, rest = packet.rpartition(b"\n")
        if not newline:
            return super().feed(packet)
        lines = b"".join((self._waiting, ended, newline)).splitlines()
        self._waiting = bytearray(rest)
        return self._documents(lines)

    def finish(self) -> list[bytes]:
        return self.feed(b"\n\n")

    def _documents(self, lines: list[bytes]) -> list[bytes]:
        return list(filter(None, lines))


class Events(Lines):
    """Server-sent events. Only their data matters: each API repeats the event's name in it."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []

    def _documents(self, lines: list[bytes]) -> list[bytes]:
        documents = []
        for line in lines:
            if line.startswith(_DATA):
                self._data.append(line.partition(b":")[2])
            elif not line and self._data:
                if document := b"\n".join(self._data).strip():
                    documents.append(document)
                self._data.clear()
        return documents


def choose(content_type: str, first_packet: bytes) -> Whole:
    """A gateway may label a plain reply as a stream, or a stream as JSON."""
    if content_type == "application/x-ndjson":
        return Lines()
    if first_packet.startswith((*_DATA, b"event:")):
        return Events()
    return Whole() if content_type == "application/json" or first_packet[:1] == b"{" else Events()
