"""Text that can be changed and saved with its encoding and line ends as they were."""

import codecs
import re
from collections import Counter, defaultdict, deque

from msgspec import Struct

from mmd.errors import ToolError

LEGACY_ENCODING = "latin-1"
"""For what is not Unicode: it gives back every byte, whatever the real encoding is."""

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's mark, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE_END = re.compile(r"(\r\n|\n|\r)")


class Encoding(Struct, frozen=True):
    name: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.name)
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(f"the file is not UTF-8, and cannot hold {character!r}") from error


def decode(data: bytes) -> tuple[str, Encoding]:
    mark = next(filter(data.startswith, _MARKS), b"")
    encoding = Encoding(_MARKS.get(mark, "utf-8"), mark)
    try:
        text = data[len(mark) :].decode(encoding.name)
    except UnicodeDecodeError:
        encoding = Encoding(LEGACY_ENCODING, mark)
        text = data[len(mark) :].decode(encoding.name)
    if "\0" in text:
        raise ToolError("it is a binary file")
    return text, encoding


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_ends(text: str) -> Counter[str]:
    pairs = text.count("\r\n")
    return +Counter({"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs})


def with_line_ends_of(old: str, new: str) -> str:
    """Lines that `old` also has keep their ends, and others get its most common one."""
    if not (ends := _line_ends(old)):
        return new
    usual = ends.most_common(1)[0][0]
    if len(ends) == 1:
        return with_newlines(new).replace("\n", usual)
    known: defaultdict[str, deque[str]] = defaultdict(deque)
    parts = _LINE_END.split(old)
    for line, end in zip(parts[::2], parts[1::2], strict=False):
        known[line].append(end)
    *lines, last = with_newlines(new).split("\n")
    return (
        "".join(line + (known[line].popleft() if known[line] else usual) for line in lines) + last
    )


def replace_once(text: str, old: str, new: str) -> str:
    """Replace the only match of `old`, whatever its line ends are."""
    plain, old = with_newlines(text), with_newlines(old)
    start = plain.find(old)
    if start < 0:
        raise ToolError("`old` is not in the file. Read the file, and copy the text exactly")
    if plain.find(old, start + 1) >= 0:
        raise ToolError("`old` is in the file more than once. Add the lines around it")
    first = _skip(text, 0, start)
    last = _skip(text, first, len(old))
    replaced = text[first:last]
    return text[:first] + with_line_ends_of(replaced if "\n" in old else text, new) + text[last:]


def _skip(text: str, position: int, count: int) -> int:
    """The position `count` characters on, when a CRLF counts as one."""
    end = position + count
    while (pair := text.find("\r\n", position, end + 1)) >= 0:
        position, end = pair + 2, end + 1
    return end
