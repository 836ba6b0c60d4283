"""Draws Markdown as it streams in.

A finished line is drawn once, and only a bounded tail is ever drawn again. The cost is therefore
linear in the answer's length, whatever its shape.
"""

import functools
import re
from collections.abc import Callable

from rich.syntax import Syntax
from rich.text import Text

from mmclient.text import inert
from mmctl.terminal.calls import patch_line
from mmctl.terminal.inline import styled
from mmctl.terminal.screen import Screen
from mmctl.terminal.table import Table

MAX_TAIL_CHARACTERS = 1000
MAX_TABLE_ROWS = 100
MAX_PREVIEW_TABLE_ROWS = 8

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^`]*)")
_RULE = re.compile(r"\s*([-*_])(\s*\1){2,}\s*")
_LEAD = re.compile(r"(?P<indent> *)(?:(?P<mark>#{1,6}|[-*+>]|\d{1,9}[.)]) +)?")
_MARKS = {"-": "• ", "*": "• ", "+": "• ", ">": "│ "}


class MarkdownStream:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._tail = ""
        self._fence = ""
        self._highlight: Callable[[str], Text] = Text
        self._table = Table(screen)
        self._carried: tuple[Text, Text] | None = None
        """The margin and the last row of an overlong line whose start is already drawn."""

    def feed(self, text: str) -> None:
        *lines, tail = (self._tail + text).split("\n")
        for line in lines:
            self._finish_line(self._shorten(line.removesuffix("\r")))
        self._tail = self._shorten(tail)

    def preview(self) -> list[Text]:
        """Return the rows that have arrived but may still change."""
        if self._table:
            return self._table.rows(last=MAX_PREVIEW_TABLE_ROWS)
        return self._rows(inert(self._tail)) if self._tail or self._carried else []

    def finish(self) -> None:
        if self._tail or self._carried:
            self._finish_line(self._tail)
        self._finish_table()
        self._tail = ""
        self._fence = ""

    def _finish_line(self, source: str) -> None:
        line = inert(source)
        whole = self._carried is None
        if whole and not self._fence and line.lstrip().startswith("|"):
            self._table.add(line)
            if len(self._table) >= MAX_TABLE_ROWS:
                self._finish_table()
            return
        self._finish_table()
        fence = _FENCE.fullmatch(line) if whole else None
        if fence and not self._fence:
            self._open_code(fence[1], fence[2].strip())
        elif fence and fence[1].startswith(self._fence) and not fence[2]:
            self._fence = ""
            self._screen.gap()
        elif whole and not self._fence and not line.strip():
            self._screen.gap()
        elif whole and not self._fence and _RULE.fullmatch(line):
            self._screen.add([Text("─" * min(self._screen.width - 1, 40), "dim")])
        else:
            self._screen.add(self._rows(line))
        self._carried = None

    def _shorten(self, line: str) -> str:
        """Draw the start of an overlong line for good, and return the rest."""
        start = 0
        while len(line) - start > MAX_TAIL_CHARACTERS:
            piece = _first_piece(line[start : start + MAX_TAIL_CHARACTERS])
            start += len(piece)
            self._finish_table()
            margin, _, text = self._parse(inert(piece))
            *rows, last = self._rows(inert(piece), fold=True)
            self._screen.add(rows)
            last = last[len(margin) :]
            last.rstrip()
            spaces = len(text) - len(text.plain.rstrip(" "))
            self._carried = margin, last + " " * spaces
        return line[start:]

    def _open_code(self, fence: str, language: str) -> None:
        self._fence = fence
        self._highlight = _highlighter(language.partition(" ")[0])
        self._screen.gap()

    def _parse(self, line: str) -> tuple[Text, Text, Text]:
        """Return the margin of later rows, the margin of the first row, and the text."""
        if self._carried:
            margin, start = self._carried
            return margin, margin, start + (self._highlight(line) if self._fence else styled(line))
        if self._fence:
            return Text("  "), Text("  "), self._highlight(line)
        line = line.expandtabs(4)
        lead = _LEAD.match(line)
        assert lead
        indent = lead["indent"][: self._screen.width // 3]
        mark = lead["mark"] or ""
        text = styled(line[lead.end() :])
        if mark.startswith("#"):
            text.stylize("bold magenta" if len(mark) < 3 else "bold")
            return Text(), Text(), text
        first = Text.assemble(indent, (_MARKS.get(mark, mark and f"{mark} "), "dim"))
        return first if mark == ">" else Text(" " * len(first)), first, text

    def _rows(self, line: str, *, fold: bool = False) -> list[Text]:
        margin, first, text = self._parse(line)
        if self._fence and not fold:
            return [first + text]  # Left for the terminal to fold, so that it can be copied whole.
        rows = self._screen.wrap(text, self._screen.width - 1 - len(margin))
        return [(margin if number else first) + row for number, row in enumerate(rows)]

    def _finish_table(self) -> None:
        if self._table:
            self._screen.add(self._table.rows())
            self._table = Table(self._screen)


@functools.lru_cache(maxsize=32)
def _highlighter(language: str) -> Callable[[str], Text]:
    """Return the function that colours one line of code in this language."""
    if language in ("diff", "patch"):
        return patch_line
    lexer = Syntax("", language).lexer if language else None
    if lexer is None:
        return Text
    syntax = Syntax("", lexer, theme="ansi_dark", background_color="default")

    def highlight(line: str) -> Text:
        text = syntax.highlight(line)
        text.remove_suffix("\n")
        return Text.assemble(text)

    return highlight


def _first_piece(text: str) -> str:
    """Return most of `text`, if possible up to a space that lies outside code and bold."""
    end = len(text)
    while (end := text.rfind(" ", len(text) * 3 // 4, end)) > 0:
        if text.count("`", 0, end) % 2 == text.count("**", 0, end) % 2 == 0:
            return text[: end + 1]
    return text
