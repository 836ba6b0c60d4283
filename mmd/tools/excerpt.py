"""Cuts output of any size down to what a model can take."""

import re

MAX_OUTPUT_CHARACTERS = 30_000
_KEPT_CHARACTERS = MAX_OUTPUT_CHARACTERS // 2 - 50  # the rest is for the note in between
_KEPT_BYTES = 4 * MAX_OUTPUT_CHARACTERS
_MAX_SHIFT = 4000
_WORD = re.compile(r"[\w+/=.-]*")
# A private key spans lines, and a filter knows it only by its first and last.
_OPENED_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY(?:(?!-----(?:BEGIN|END) ).)*\Z", re.DOTALL)
_CLOSED_KEY = re.compile(r"\A(?:(?!-----BEGIN ).)*?-----END [A-Z ]*PRIVATE KEY.*?-----", re.DOTALL)


def _distance_to_break(kept: str) -> int:
    """Return how far to move a cut so that it splits no line, or at least no word.

    A filter can't recognise half of a secret. `kept` starts at the cut and runs away from it.
    """
    reach = min(_MAX_SHIFT, len(kept) // 2)
    if (line_end := kept.find("\n", 0, reach)) >= 0:
        return line_end
    word = _WORD.match(kept, 0, reach)
    return word.end() if word else 0


def start_of(text: str, size: int) -> str:
    """Return at most `size` characters from the start of a text that is longer."""
    return text[: size - _distance_to_break(text[size - 1 :: -1])]


def end_of(text: str, size: int) -> str:
    """Return at most `size` characters from the end of a text that is longer."""
    end = text[-size:]
    return end[_distance_to_break(end) :]


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace").replace("\0", "\N{SYMBOL FOR NULL}")


class Excerpt:
    """A sink that keeps the head and the tail of what it is given."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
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
        tail = end_of(_decode(self._tail), _KEPT_CHARACTERS).removeprefix("\n")
        note = f"[the middle of {self._size:,} bytes of output is left out]"
        return f"{_OPENED_KEY.sub('', head)}\n{note}\n{_CLOSED_KEY.sub('', tail)}"


def shorten(text: str) -> str:
    """Return `text`, or its head and tail if it is too long for a tool result."""
    excerpt = Excerpt()
    excerpt(text.encode(errors="replace"))
    return str(excerpt)
