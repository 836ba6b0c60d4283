"""Cuts a file's text into pages that fit a tool result."""

import io
from itertools import islice

from msgspec import Struct

from mmd.errors import ToolError
from mmd.tools.excerpt import MAX_OUTPUT_CHARACTERS, end_of, start_of

_LINE_END_CHARACTERS = 2000


class Page(Struct, frozen=True):
    text: str
    """What the model reads, with a note on how to go on."""
    start: int
    end: int
    """The page shows every character of the file from `start` up to here."""


def cut_page(text: str, offset: int, limit: int, column: int) -> Page:
    """Return `limit` lines of LF text, from line `offset` and character `column`.

    Both count from 1. A zero stands for the start, or for no limit.
    """
    total = text.count("\n") + (not text.endswith("\n"))
    first = max(offset, 1)
    if first > total:
        raise ToolError(f"`offset` is past its last line, {total}")
    if not text:
        return Page("[the file is empty]", 0, 0)

    lines = io.StringIO(text)
    line_start = sum(map(len, islice(lines, first - 1)))
    line = lines.readline()
    skipped = max(column - 1, 0)
    if skipped >= len(line):
        raise ToolError(f"`column` is past the end of line {first}, at {len(line)}")
    start = line_start + skipped
    if len(line) - skipped > MAX_OUTPUT_CHARACTERS:
        return _cut_long_line(line, first, skipped, start)

    end = line_start + len(line)
    last = first
    for line in islice(lines, min(limit or total, total) - 1):
        if end + len(line) - start > MAX_OUTPUT_CHARACTERS:
            break
        end += len(line)
        last += 1
    note = f"[lines {first}-{last} of {total}; go on with offset {last + 1}]"
    return Page(text[start:end] + (note if last < total else ""), start, end)


def _cut_long_line(line: str, number: int, skipped: int, start: int) -> Page:
    """Show as much of the line as fits, and how it ends."""
    head = start_of(line[skipped:], MAX_OUTPUT_CHARACTERS - _LINE_END_CHARACTERS)
    tail = end_of(line.removesuffix("\n"), _LINE_END_CHARACTERS)
    note = (
        f"[line {number} has {len(line):,} characters; go on with offset {number} and "
        f"column {skipped + len(head) + 1}. It ends with:]"
    )
    return Page(f"{head}\n{note}\n{tail}", start, start + len(head))
