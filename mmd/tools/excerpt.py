"""Output of any size, cut down to what a model can take."""

import re

MAX_OUTPUT_CHARACTERS = 30_000
_KEPT_CHARACTERS = MAX_OUTPUT_CHARACTERS // 2 - 50  # the rest is for the note in between
_KEPT_BYTES = 4 * MAX_OUTPUT_CHARACTERS
_MAX_RETREAT = 4000
_WORD = re.compile(r"[\w+/=.-]*")
# A private key spans lines, and a filter knows it only by its first and last.
_OPENED_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY(?:(?!-----(?:BEGIN|END) ).)*\Z", re.DOTALL)
_CLOSED_KEY = re.compile(r"\A(?:(?!-----BEGIN ).)*?-----END [A-Z ]*PRIVATE KEY.*?-----", re.DOTALL)


def _retreat(backwards: str) -> int:
    """How far to move a cut so that it splits no line, or at least no word.

    Half of a secret is no longer one to a filter. `backwards` runs away from the cut.
    """
    if (line_end := backwards.find("\n", 0, _MAX_RETREAT)) >= 0:
        return line_end
    word = _WORD.match(backwards, 0, _MAX_RETREAT)
    return word.end() if word else 0


def start_of(text: str, size: int) -> str:
    """At most `size` characters from the start of a text that is longer."""
    return text[: size - _retreat(text[size - 1 :: -1])]


def _end_of(text: str, size: int) -> str:
    end = text[-size:]
    return end[_retreat(end) :]


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace").replace("\0", "\N{SYMBOL FOR NULL}")


class Excerpt:
    """A sink that keeps the head and the tail of what it is given."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0

    def __call__(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._head += chunk[: _KEPT_BYTES - len(self._head)]
        self._tail += chunk[-_KEPT_BYTES:]
        del self._tail[:-_KEPT_BYTES]

    def __str__(self) -> str:
        text = _decode(self._head)
        if self._size == len(self._head) and len(text) <= MAX_OUTPUT_CHARACTERS:
            return text
        head = start_of(text, _KEPT_CHARACTERS).removesuffix("\n")
        tail = _end_of(_decode(self._tail), _KEPT_CHARACTERS).removeprefix("\n")
        head, tail = _OPENED_KEY.sub("", head), _CLOSED_KEY.sub("", tail)
        return f"{head}\n[the middle of {self._size:,} bytes of output is left out]\n{tail}"


def shorten(text: str) -> str:
    excerpt = Excerpt()
    excerpt(text.encode(errors="replace"))
    return str(excerpt)
