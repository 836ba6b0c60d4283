"""Turns rows of styled text into what a terminal of this size is sent."""

from collections.abc import Iterable, Sequence

from rich.color import ColorSystem
from rich.console import Console
from rich.segment import Segment
from rich.text import Text

from mmctl.terminal.plain import is_dumb, window_size


class Screen:
    """Collects the rows of a transcript that only grows, until they are taken."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.console = Console(force_terminal=True, markup=False, highlight=False, emoji=False)
        self._colours = None if is_dumb() else ColorSystem.STANDARD
        self._finished: list[str] = []
        self.ends_with_gap = True
        self.measure()

    def measure(self) -> None:
        self.width, self.height = window_size(self._descriptor)
        self.console.size = (self.width, self.height)

    def add(self, rows: Iterable[Text]) -> None:
        """Add rows to the transcript. The terminal folds those that are too long."""
        for row in rows:
            self._finished.append(self._ansi(row) + "\n")
            self.ends_with_gap = not row.plain

    def gap(self) -> None:
        """Add an empty row, unless the last one is empty."""
        if not self.ends_with_gap:
            self.add([Text()])

    def take(self) -> str:
        """Return the rows that were added since the last call."""
        text = "".join(self._finished)
        self._finished.clear()
        return text

    def live(self, rows: Sequence[Text], reserved: int = 0) -> str:
        """Return the last of `rows`, clipped so that they fit above `reserved` other rows."""
        room = max(self.height - 1 - reserved, 1)
        return "\n".join(self._ansi(self.clipped(row)) for row in rows[-room:])

    def clipped(self, row: Text) -> Text:
        row = row.copy()
        row.expand_tabs(4)
        row.truncate(self.width - 1, overflow="ellipsis")
        return row

    def wrapped(self, mark: Text, text: Text) -> list[Text]:
        """Wrap `text` by words, with `mark` before its first row and a margin before the rest."""
        margin = Text(" " * len(mark))
        rows = self.wrap(text, self.width - 1 - len(mark))
        return [Text.assemble(margin if number else mark, row) for number, row in enumerate(rows)]

    def wrap(self, text: Text, width: int) -> list[Text]:
        if text.cell_len <= width and text.plain.isprintable():
            return [text]
        return list(text.wrap(self.console, max(width, 2)))

    def _ansi(self, row: Text) -> str:
        row = Text.assemble(row)  # `render` would drop the style of the row itself.
        row.expand_tabs(8)
        segments = row.render(self.console)
        if self.console.no_color:
            segments = Segment.remove_color(segments)
        return "".join(
            style.render(text, color_system=self._colours) if style else text
            for text, style, _ in segments
        )
