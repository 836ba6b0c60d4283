"""A shell word, and what can be known of its value before the line runs."""

import glob
import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

MAX_BRACE_WORDS = 256
MAX_PATTERN_CHARACTERS = 256

_GLOB = re.compile(r"[*?]|\[[^\[\]]+\]")
_BRACE_SYNTAX = re.compile(r"([{,}])")
_RANGE = re.compile(r"\{(?:-?\d+\.\.-?\d+|[A-Za-z]\.\.[A-Za-z])(?:\.\.-?\d+)?\}")
_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.DOTALL
)
_ESCAPED = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


class Kind(Enum):
    BARE = auto()
    QUOTED = auto()
    VALUE = auto()
    """An expansion that stays within its word."""
    FIELDS = auto()
    """An expansion that may become any number of words."""


class Part(NamedTuple):
    kind: Kind
    text: str


class Word(Struct, frozen=True):
    text: str
    """With quotes removed. An expansion stays as it was written."""
    pattern: str | None = None
    """A glob for the values that it may take. None if `text` is its value."""
    unknown: bool = False
    """Whether it holds an expansion. A file glob alone is not one."""
    splits: bool = False
    """Whether it may become several words."""


ANYTHING = Word("", "*", unknown=True, splits=True)
"""Stands for words that the line does not show, such as those that `xargs` adds."""

_OPEN, _COMMA, _CLOSE = (Part(Kind.BARE, character) for character in "{,}")


def join(parts: Sequence[Part]) -> Word:
    text = "".join(part.text for part in parts)
    kinds = {part.kind for part in parts}
    if Kind.FIELDS in kinds:
        return Word(text, "*", unknown=True, splits=True)
    is_glob = any(part.kind is Kind.BARE and _GLOB.search(part.text) for part in parts)
    if not is_glob and Kind.VALUE not in kinds:
        return Word(text)
    pattern = "".join(map(_as_glob, parts))
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        pattern = "*"
    return Word(text, pattern, unknown=Kind.VALUE in kinds, splits=is_glob)


def _as_glob(part: Part) -> str:
    if part.kind is Kind.VALUE:
        return "*"
    return part.text if part.kind is Kind.BARE else glob.escape(part.text)


def expand_braces(parts: Sequence[Part]) -> list[Word]:
    """Return the words that `a{b,c}` stands for. A range, or too long a list, is left unknown."""
    if not any(part.kind is Kind.BARE and "{" in part.text for part in parts):
        return [join(parts)]
    pending = [[piece for part in parts for piece in _split_at_braces(part)]]
    words: list[Word] = []
    while pending:
        pieces = pending.pop()
        if len(pieces) > MAX_BRACE_WORDS or len(words) + len(pending) > MAX_BRACE_WORDS:
            return [Word(join(parts).text, "*", unknown=True, splits=True)]
        if marks := _find_list(pieces):
            before, after = pieces[: marks[0]], pieces[marks[-1] + 1 :]
            choices = [pieces[start + 1 : end] for start, end in pairwise(marks)]
            pending += ([*before, *choice, *after] for choice in reversed(choices))
        elif pieces:
            words.append(join(pieces))
    return words


def _split_at_braces(part: Part) -> list[Part]:
    if part.kind is not Kind.BARE:
        return [part]
    if _RANGE.search(part.text):
        return [Part(Kind.FIELDS, part.text)]
    return [Part(Kind.BARE, text) for text in _BRACE_SYNTAX.split(part.text) if text]


def _find_list(pieces: Sequence[Part]) -> list[int]:
    """Return the positions of the braces and commas of the leftmost list, if there is one."""
    open_lists: list[list[int]] = []
    closed = []
    for index, piece in enumerate(pieces):
        if piece == _OPEN:
            open_lists.append([index])
        elif open_lists and piece == _COMMA:
            open_lists[-1].append(index)
        elif open_lists and piece == _CLOSE and len(marks := open_lists.pop()) > 1:
            closed.append([*marks, index])
    return min(closed, default=[])


def decode_escapes(text: str) -> str:
    """Return the value of `$'text'`."""
    return _ESCAPE.sub(_decode_escape, text).partition("\0")[0]


def _decode_escape(found: re.Match[str]) -> str:
    if other := found[5]:
        return _ESCAPED.get(other, found[0])
    code = int(found[1], 8) & 0xFF if found[1] else int(found[2] or found[3] or found[4], 16)
    return chr(code) if code < 0xD800 or 0xE000 <= code <= 0x10FFFF else "\ufffd"
