"""Decodes and changes text so that a file keeps its encoding and line ends."""

import codecs
import re
from collections import Counter, defaultdict, deque

from msgspec import Struct

from mmd.errors import ToolError

LEGACY_ENCODING = "latin-1"
"""For a file that is not Unicode. It keeps every byte, whatever the real encoding is."""

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's mark, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE_END = re.compile(r"(\r\n|\n|\r)")
_LINE_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}
_NON_ASCII = re.compile(r"[^\0-\x7f]+")

_ACCENTED = "À-ÏÑ-ÖØ-Üß-ïñ-öø-ü"
_WESTERN_WORD = re.compile(f"[A-Za-z][{_ACCENTED}]|[{_ACCENTED}][A-Za-z]")
_NOT_WESTERN = re.compile(
    f"[^\0-\x7f{_ACCENTED}\xa0¡£§©ª«®°µº»¿]"  # a byte that Western text has little use for
    f"|[{_ACCENTED}]{{3}}"  # a word in another script
    "|[Â-ß][\xa0-¿]"  # a character in UTF-8
)


class Encoding(Struct, frozen=True):
    name: str = "utf-8"
    byte_order_mark: bytes = b""

    def encode(self, text: str) -> bytes:
        try:
            return self.byte_order_mark + text.encode(self.name)
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(f"the file is not UTF-8, and cannot hold {character!r}") from error

    def check_change(self, old: str, new: str) -> None:
        """Refuse to add non-ASCII characters to a file whose real encoding is unknown."""
        if self.name != LEGACY_ENCODING:
            return
        if not self.byte_order_mark and _WESTERN_WORD.search(old) and not _NOT_WESTERN.search(old):
            return
        if added := Counter(_NON_ASCII.findall(new)) - Counter(_NON_ASCII.findall(old)):
            raise ToolError(
                "the file is not valid UTF-8 and its encoding is unknown, so mm cannot tell which "
                f"bytes stand for {next(iter(added))[:20]!r}. Add only ASCII, or first convert "
                "the file to UTF-8"
            )


def decode(data: bytes) -> tuple[str, Encoding]:
    """Return a file's text, and the encoding that turns it back into the same bytes."""
    mark = next(filter(data.startswith, _BYTE_ORDER_MARKS), b"")
    encoding = Encoding(_BYTE_ORDER_MARKS.get(mark, "utf-8"), mark)
    try:
        text = data[len(mark) :].decode(encoding.name)
    except UnicodeDecodeError:
        encoding = Encoding(LEGACY_ENCODING, mark)
        text = data[len(mark) :].decode(encoding.name)
    if "\0" in text:
        raise ToolError("it is a binary file")
    return text, encoding


def with_newlines(text: str) -> str:
    """Return `text` with every line end as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _count_line_ends(text: str) -> Counter[str]:
    pairs = text.count("\r\n")
    return +Counter({"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs})


def name_line_ends(text: str) -> str:
    """Return the kinds of line end in `text`, such as `CRLF` or `LF and CRLF`."""
    return " and ".join(_LINE_END_NAMES[end] for end in _count_line_ends(text))


def with_line_ends_of(old: str, new: str) -> str:
    """Give each line of `new` the end that it has in `old`, or else `old`'s most common one."""
    if not (ends := _count_line_ends(old)):
        return new
    usual = ends.most_common(1)[0][0]
    if len(ends) == 1:
        return with_newlines(new).replace("\n", usual)
    known: defaultdict[str, deque[str]] = defaultdict(deque)
    parts = _LINE_END.split(old)
    for line, end in zip(parts[::2], parts[1::2], strict=False):
        known[line].append(end)
    *lines, last = with_newlines(new).split("\n")
    ended = [line + (known[line].popleft() if known[line] else usual) for line in lines]
    return "".join(ended) + last


def replace_whole(text: str, new: str) -> str:
    """Return `new` with the line ends of `text`, unless it is meant to change them.

    `read` shows every line end as LF. So a model that writes a CR means it, and one that
    changes nothing but the line ends can mean nothing else.
    """
    if "\r\n" in new or with_newlines(new) == with_newlines(text):
        return new
    return with_line_ends_of(text, new)


def find_matches(text: str, old: str, *, every: bool) -> list[tuple[int, int]]:
    """Return where `old` starts and ends in `text`, whatever the line ends of either are.

    Unless `every` match is wanted, there must be exactly one.
    """
    plain = with_newlines(text)
    old = with_newlines(old)
    found = plain.find(old)
    if found < 0:
        raise ToolError("`old` is not in the file. Read the file, and copy the text exactly")
    if not every and plain.find(old, found + 1) >= 0:
        raise ToolError(
            "`old` is in the file more than once. Add the lines around it, or set `all` to true"
        )
    matches = []
    end = plain_end = 0
    while found >= 0:
        start = _skip(text, end, found - plain_end)
        end = _skip(text, start, len(old))
        matches.append((start, end))
        plain_end = found + len(old)
        found = plain.find(old, plain_end)
    return matches


def replace_matches(text: str, matches: list[tuple[int, int]], old: str, new: str) -> str:
    """Put `new` in place of each match of `old`, with the line ends that the file has there."""
    changes_line_ends = old != new and with_newlines(old) == with_newlines(new)
    spans_lines = "\n" in with_newlines(old)
    usual = new if changes_line_ends else with_line_ends_of(text, new)
    parts = []
    position = 0
    for start, end in matches:
        parts.append(text[position:start])
        if spans_lines and not changes_line_ends:
            parts.append(with_line_ends_of(text[start:end], new))
        else:
            parts.append(usual)
        position = end
    return "".join(parts) + text[position:]


def _skip(text: str, position: int, count: int) -> int:
    """Return the position `count` characters further on, counting a CRLF as one."""
    end = position + count
    while (pair := text.find("\r\n", position, end + 1)) >= 0:
        position = pair + 2
        end += 1
    return end
