"""Draws what a tool call would do, leaving nothing out and nothing unseen."""

import difflib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from rich.cells import chop_cells
from rich.text import Text

from mmclient.connection import working_directory
from mmclient.text import spelt_out

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim cyan", "\\": "dim"}


def exact(source: str, style: str = "") -> Text:
    """One line in which whatever can't be seen is spelt out, in reverse video."""
    text = Text(style=style)
    if source.isascii() and source.isprintable():
        return text.append(source)
    for escape, run in itertools.groupby(source, spelt_out):
        characters = "".join(run)
        text.append(escape * len(characters) if escape else characters, escape and "reverse")
    return text


def framed(lines: list[Text], width: int) -> list[Text]:
    """Lines behind a bar. They are folded by the cell, since wrapping by words drops spaces."""
    rows = []
    for line in lines:
        ends = itertools.accumulate(map(len, chop_cells(line.plain, width - 5)))
        for number, row in enumerate(line.divide(list(ends)[:-1])):
            rows.append(Text.assemble(("  ┆ " if number else "  │ ", "dim"), row))
    return rows


def diffs_of(call: dict[str, Any]) -> list[dict[str, Any]]:
    return [part for part in call.get("content") or () if part["type"] == "diff"]


def diff_lines(diff: dict[str, Any]) -> Iterator[Text]:
    lines = difflib.unified_diff(_lines(diff.get("oldText") or ""), _lines(diff["newText"]))
    for line in itertools.islice(lines, 2, None):
        body = line[1:].removesuffix("\n").replace("\t", "    ")
        yield exact(line[0] + body, _DIFF_STYLES.get(line[0], ""))
        if not line.endswith("\n"):
            yield Text("\\ no newline at the end", "dim")


def call_lines(tool: str, title: str, call: dict[str, Any]) -> Iterator[Text]:
    """A call's diffs and arguments. For mm's own file tools, the diff says it all."""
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


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, this breaks at newlines only."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
