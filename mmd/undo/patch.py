"""Changes as a patch in git's format."""

import difflib
import re
import stat
from collections.abc import Iterator, Sequence

from mmd.undo.changes import Change, State, is_folder
from mmd.undo.copies import Copies

MAX_PATCH_BYTES = 1 << 20
_MAX_ALIGNED_LINES = 10_000
"""difflib can take quadratic time, so a longer stretch is shown as replaced whole."""
_CONTEXT = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n"}


def quoted(path: bytes) -> str:
    """Return a path as git shows it: in quotes, with escapes, if it has odd characters."""
    text = path.decode(errors="surrogateescape")
    escaped = "".join(map(_escape, text))
    return text if escaped == text else f'"{escaped}"'


def render(changes: Sequence[Change], copies: Copies) -> str:
    parts: list[str] = []
    room = MAX_PATCH_BYTES
    for change in _of_files(changes):
        if room <= 0:
            parts.append("The patch is too long, and the rest of it is left out.\n")
            break
        parts.append(_file_patch(change, copies))
        room -= len(parts[-1])
    return "".join(parts)


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def _of_files(changes: Sequence[Change]) -> Iterator[Change]:
    """Leave out folders, and split a change between a file and a link in two, as git does."""
    for change in changes:
        old, new = (None if is_folder(each) else each for each in (change.before, change.after))
        if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            yield Change(change.path, old, None)
            yield Change(change.path, None, new)
        elif old or new:
            yield Change(change.path, old, new)


def _file_patch(change: Change, copies: Copies) -> str:
    old, new = change.before, change.after
    source, target = quoted(b"a/" + change.path), quoted(b"b/" + change.path)
    header = f"diff --git {source} {target}\n{_mode_lines(old, new)}"
    if old and new and old.digest == new.digest:
        return header
    source, target = source if old else "/dev/null", target if new else "/dev/null"
    if any(state and state.size > MAX_PATCH_BYTES for state in (old, new)):
        return f"{header}Large files {source} and {target} differ\n"
    try:
        hunks = "".join(_hunks(_lines(old, copies), _lines(new, copies)))
    except (ValueError, OSError):
        return f"{header}Binary files {source} and {target} differ\n"
    return f"{header}--- {source}\n+++ {target}\n{hunks}" if hunks else header


def _mode_lines(old: State | None, new: State | None) -> str:
    if old and new:
        return "" if old.mode == new.mode else f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    if old:
        return f"deleted file mode {_mode(old)}\n"
    return f"new file mode {_mode(new)}\n" if new else ""


def _mode(state: State) -> str:
    return f"{stat.S_IFLNK if stat.S_ISLNK(state.mode) else state.mode:o}"


def _lines(state: State | None, copies: Copies) -> list[str]:
    text = copies.get(state.digest).decode() if state else ""
    if "\0" in text:
        raise ValueError("not text")
    return _LINE.findall(text)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        _, old_start, _, new_start, _ = group[0]
        _, _, old_end, _, new_end = group[-1]
        yield f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@\n"
        for tag, old_from, old_to, new_from, new_to in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_from:old_to])
            if tag != "equal":
                yield from _marked("+", new[new_from:new_to])


class _Matcher(difflib.SequenceMatcher[str]):
    """Aligns only the lines between a shared start and a shared end."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old = old
        self._new = new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        start = _shared_length(old, new)
        end = _shared_length(old[start:][::-1], new[start:][::-1])
        old_end, new_end = len(old) - end, len(new) - end
        blocks = [(0, 0, start)]
        if min(old_end, new_end) - start <= _MAX_ALIGNED_LINES:
            middle = difflib.SequenceMatcher(None, old[start:old_end], new[start:new_end])
            found = middle.get_matching_blocks()[:-1]
            blocks += [(start + block.a, start + block.b, block.size) for block in found]
        blocks.append((old_end, new_end, end))
        return [difflib.Match(*block) for block in blocks]


def _shared_length(old: list[str], new: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _range(start: int, end: int) -> str:
    length = end - start
    return str(end) if length == 1 else f"{start + bool(length)},{length}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line
        if not line.endswith("\n"):
            yield "\n\\ No newline at end of file\n"
