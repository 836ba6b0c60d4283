"""Git's ignore patterns. A project writes them, so no pattern may take long to match."""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

MAX_PATTERN_FILE_BYTES = 1 << 18

_TOKEN = re.compile(rb"\\.|\*+|\[[!^]?+(?:\\.|\[:\w+:\]|.)(?:\\.|\[:\w+:\]|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_LINE = re.compile(rb"(?:\\.|[^ ]| ++(?!\Z))*+", re.DOTALL)
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"digit": string.digits,
    b"lower": string.ascii_lowercase,
    b"punct": string.punctuation,
    b"space": string.whitespace,
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_NOTHING = b"(?!)"


class _Pattern(NamedTuple):
    rank: int
    expression: bytes
    negated: bool
    anchored: bool


class PatternFile:
    """The patterns of one file. The last that matches a path decides."""

    def __init__(self, text: bytes) -> None:
        lines = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").split(b"\n")
        patterns = [each for each in map(_parse, lines, range(len(lines))) if each][::-1]
        self._by_name = _Alternatives(each for each in patterns if not each.anchored)
        self._by_path = _Alternatives(each for each in patterns if each.anchored)

    def verdict(self, prefix: bytes, name: bytes) -> bool | None:
        """Return whether a name is matched, or None if no pattern speaks of it."""
        found = [self._by_name.first(name), self._by_path.first(prefix + name)]
        last = max(filter(None, found), default=None)
        return not last.negated if last else None


class Patterns(NamedTuple):
    """The pattern files that apply in a folder, the nearest first, each with its own folder."""

    files: tuple[tuple[bytes, PatternFile], ...] = ()

    def plus(self, prefix: bytes, text: bytes) -> "Patterns":
        return Patterns(((prefix, _compiled(text)), *self.files)) if text else self

    def match(self, prefix: bytes, name: bytes) -> bool:
        """Return whether a name in a folder is matched. A folder's name ends with a slash."""
        for base, file in self.files:
            if (verdict := file.verdict(prefix[len(base) :], name)) is not None:
                return verdict
        return False


class _Alternatives:
    def __init__(self, patterns: Iterable[_Pattern]) -> None:
        self._patterns = list(patterns)
        expression = b"|".join(each.expression + rb"\Z()" for each in self._patterns)
        self._match = re.compile(expression or _NOTHING, re.DOTALL).match

    def first(self, subject: bytes) -> _Pattern | None:
        found = self._match(subject)
        return self._patterns[found.lastindex - 1] if found and found.lastindex else None


@lru_cache(maxsize=256)
def _compiled(text: bytes) -> PatternFile:
    return PatternFile(text)


def _parse(line: bytes, rank: int) -> _Pattern | None:
    trimmed = _LINE.match(line)
    if not trimmed or line.startswith(b"#"):
        return None
    glob = trimmed[0].removeprefix(b"!")
    ending = b"/" if glob.endswith(b"/") else b"/?"
    glob = glob.removesuffix(b"/")
    if not glob:
        return None
    expression = _translate_path(glob.removeprefix(b"/")) + ending
    return _Pattern(rank, expression, line.startswith(b"!"), b"/" in glob)


def _translate_path(glob: bytes) -> bytes:
    names = [b""]
    for token in _TOKEN.findall(glob):
        if token in (b"/", b"\\/"):
            names.append(b"")
        else:
            names[-1] += token
    *folders, last = names
    runs = [b""]
    for folder in folders:
        if _is_globstar(folder):
            runs.append(b"")
        else:
            runs[-1] += _translate_name(folder) + b"/"
    if _is_globstar(last):
        runs.append(b"")
    runs[-1] += b"(?=[^/])" + _translate_name(last)
    return _join_runs(runs, b"(?:[^/]++/)*")


def _translate_name(glob: bytes) -> bytes:
    runs = [b""]
    for token in _TOKEN.findall(glob):
        if token.startswith(b"*"):
            runs.append(b"")
        else:
            runs[-1] += _translate_token(token)
    return b"(?>%b(?![^/]))" % _join_runs(runs, b"[^/]*")


def _join_runs(runs: list[bytes], gap: bytes) -> bytes:
    """Join runs by a wildcard. Each but the last takes its first place, and is never retried."""
    first, *rest = runs
    middle = b"".join(b"(?>%b?%b)" % (gap, run) for run in rest[:-1])
    return first + middle + (gap + rest[-1] if rest else b"")


def _translate_token(token: bytes) -> bytes:
    if token == b"?":
        return b"[^/]"
    if token in (b"[", b"\\"):  # git matches nothing with a pattern that is cut short
        return _NOTHING
    return _translate_set(token[1:-1]) if token.startswith(b"[") else re.escape(token[-1:])


def _translate_set(body: bytes) -> bytes:
    negated = body.startswith((b"!", b"^"))
    members: set[int] = set()
    for name, low, high in _MEMBER.findall(body[negated:]):
        if name:
            members.update(_CLASSES.get(name, "").encode())
        else:
            members.update(low, range(ord(low), ord(high or low) + 1))
    listed = b"".join(b"\\x%02x" % member for member in sorted(members - {ord("/")}))
    if negated:
        return b"[^/%b]" % listed
    return b"[%b]" % listed if listed else _NOTHING


def _is_globstar(name: bytes) -> bool:
    return len(name) > 1 and not name.strip(b"*")
