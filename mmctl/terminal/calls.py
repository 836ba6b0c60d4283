"""Draws what a tool call would do, leaving nothing out and nothing unseen."""

import difflib
import itertools
import json
from collections.abc import Iterator

from rich.cells import chop_cells
from rich.text import Text

from mmclient.contract import Json, working_directory

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim cyan", "\\": "dim"}
_PATCH_HEADERS = ("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")
# Unicode calls these printable, yet they draw nothing: fillers and variation selectors.
_BLANKS = (
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x2800, 0x2800),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFFA0, 0xFFA0),
    (0xE0100, 0xE01EF),
)


def exact(source: str, style: str = "") -> Text:
    """Return one line in which invisible characters are spelt out, in reverse video."""
    text = Text(style=style)
    if source.isascii() and source.isprintable():
        return text.append(source)
    for escape, run in itertools.groupby(source, _spelt_out):
        characters = "".join(run)
        text.append(escape * len(characters) if escape else characters, escape and "reverse")
    return text


def framed(lines: list[Text], width: int) -> list[Text]:
    """Put lines behind a bar. Fold them by the cell, since wrapping by words drops spaces."""
    rows = []
    for line in lines:
        ends = itertools.accumulate(map(len, chop_cells(line.plain, width - 5)))
        for number, row in enumerate(line.divide(list(ends)[:-1])):
            rows.append(Text.assemble(("  ┆ " if number else "  │ ", "dim"), row))
    return rows


def diffs_of(call: Json) -> list[Json]:
    return [part for part in call.get("content") or () if part["type"] == "diff"]


def diff_lines(diff: Json) -> Iterator[Text]:
    lines = difflib.unified_diff(_lines(diff.get("oldText") or ""), _lines(diff["newText"]))
    for line in itertools.islice(lines, 2, None):
        body = line[1:].removesuffix("\n").replace("\t", "    ")
        yield exact(line[0] + body, _DIFF_STYLES.get(line[0], ""))
        if not line.endswith("\n"):
            yield Text("\\ no newline at the end", "dim")


def patch_line(line: str) -> Text:
    """Colour one line of a patch in git's format."""
    if line.startswith("diff "):
        return Text(line, "bold")
    if line.startswith(_PATCH_HEADERS):
        return Text(line, "dim")
    return Text(line, _DIFF_STYLES.get(line[:1], ""))


def call_lines(tool: str, title: str, call: Json) -> Iterator[Text]:
    """Yield a call's diffs and arguments. For mm's own file tools, yield only the diff."""
    if diffs := diffs_of(call):
        for diff in diffs:
            yield exact(diff["path"].removeprefix(f"{working_directory()}/"), "bold")
            yield from diff_lines(diff)
        if tool in ("write", "edit"):
            return
    arguments = call.get("rawInput") or {}
    if not isinstance(arguments, dict):
        arguments = {"input": arguments}
    if title not in arguments.values():
        yield from map(exact, title.split("\n"))
    for name, value in arguments.items():
        source = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = [exact(line, "bold") for line in source.split("\n")]
        if (tool, name) != ("bash", "command"):
            lines[0] = Text.assemble(exact(f"{name}: ", "dim"), lines[0])
        yield from lines


def _spelt_out(character: str) -> str | None:
    """Return the escape that stands for an invisible character, or None for a visible one."""
    code = ord(character)
    is_blank = code > 0x7F and any(first <= code <= last for first, last in _BLANKS)
    return ascii(character)[1:-1] if is_blank or not character.isprintable() else None


def _lines(text: str) -> list[str]:
    """Split at newlines only. `splitlines` also splits at form feeds and the like."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
