"""Lays out a Markdown table. Each row is parsed once, however often the table is drawn."""

import itertools
import re

from rich.text import Text

from mmctl.terminal.inline import styled
from mmctl.terminal.screen import Screen

MIN_COLUMN_WIDTH = 8
_GUTTER = "   "
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_HEADER_RULE = re.compile(r"[\s|:]*-[\s|:-]*")


class Table:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._lines: list[str] = []
        self._cells: list[list[Text]] = []
        self._widths: list[int] = []
        self._has_header = False

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, line: str) -> None:
        self._lines.append(line)
        if len(self._lines) == 2 and _HEADER_RULE.fullmatch(line):
            self._has_header = True
            for title in self._cells[0]:
                title.stylize("bold")
            return
        inner = line.strip().removeprefix("|").removesuffix("|").expandtabs(1)
        cells = [styled(cell.strip()) for cell in _CELL_BORDER.split(inner)]
        self._cells.append(cells)
        widths = itertools.zip_longest(self._widths, (cell.cell_len for cell in cells), fillvalue=0)
        self._widths = [max(pair) for pair in widths]

    def rows(self, last: int = 0) -> list[Text]:
        """Return the table's rows, or only those of its `last` lines."""
        if len(self._widths) * MIN_COLUMN_WIDTH > self._screen.width:  # Too tight to read.
            return [Text(line) for line in self._lines[-last:]]
        widths = self._fitted_widths()
        rows = []
        for cells in self._cells[-last:]:
            rows += self._wrap(cells, widths)
            if self._has_header and cells is self._cells[0]:
                rows.append(Text("─" * (sum(widths) + len(_GUTTER) * len(widths) - 1), "dim"))
        return rows

    def _fitted_widths(self) -> list[int]:
        """Share the screen among the columns. Narrow ones keep their width."""
        room = self._screen.width - len(_GUTTER) * len(self._widths)
        widths = list(self._widths)
        for done, column in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
            widths[column] = min(widths[column], room // (len(widths) - done))
            room -= widths[column]
        return widths

    def _wrap(self, cells: list[Text], widths: list[int]) -> list[Text]:
        rows = []
        columns = map(self._screen.wrap, cells, widths)
        for pieces in itertools.zip_longest(*columns, fillvalue=Text()):
            row = Text(" ")
            for piece, width in zip(pieces, widths, strict=False):
                row.append_text(piece)
                row.append(" " * (width - piece.cell_len) + _GUTTER)
            row.rstrip()
            rows.append(row)
        return rows
