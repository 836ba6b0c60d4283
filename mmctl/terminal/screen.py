"""A terminal as a transcript that only grows, with a few live rows under it."""

import os
import signal
import termios
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.text import Text

from mmclient.text import write

MIN_COLUMNS = 12
_ERASE_BELOW = "\r\x1b[J"
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
_LOCAL_MODES = 3
_LINE_EDITING = termios.ECHO | termios.ICANON


class Screen:
    """The cursor rests at the top of the live rows, so a resize can't make it lose them."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.console = Console(force_terminal=True, markup=False, highlight=False, emoji=False)
        self._can_redraw = not self.console.is_dumb_terminal
        self._finished: list[str] = []
        self._live = ""
        self._after_gap = True
        self.measure()

    def measure(self) -> None:
        columns, rows = os.get_terminal_size(self._descriptor)
        self.width, self.height = max(columns or 80, MIN_COLUMNS), rows or 24
        self.console.size = (self.width, self.height)

    def add(self, rows: Iterable[Text]) -> None:
        """Add to the transcript, at the next `draw`. The terminal folds rows that are too long."""
        for row in rows:
            self._finished.append(self._ansi(row) + "\n")
            self._after_gap = not row.plain

    def gap(self) -> None:
        if not self._after_gap:
            self.add([Text()])

    def rows_of(self, renderable: RenderableType) -> list[Text]:
        lines = self.console.render_lines(renderable, pad=False)
        return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in lines]

    def clipped(self, row: Text) -> Text:
        row = row.copy()
        row.expand_tabs(4)
        row.truncate(self.width - 1, overflow="ellipsis")
        return row

    def draw(self, live: Sequence[Text] = ()) -> None:
        rows = live[-max(self.height - 1, 1) :] if self._can_redraw else ()
        drawn = "\n".join(self._ansi(self.clipped(row)) for row in rows)
        if rows:
            drawn += "\r" + "\x1b[A" * (len(rows) - 1)
        if self._finished or drawn != self._live:
            self.write((_ERASE_BELOW if self._live else "") + "".join(self._finished) + drawn)
            self._finished, self._live = [], drawn

    def write(self, text: str) -> None:
        write(self._descriptor, text.encode())

    @contextmanager
    def keyboard(self, *, editing: bool) -> Iterator[None]:
        """With `editing`, the user types a line. Without, keys wait unseen for the next reader."""
        usual = termios.tcgetattr(0)
        modes = list(usual)
        modes[_LOCAL_MODES] &= ~_LINE_EDITING
        modes[_LOCAL_MODES] |= _LINE_EDITING if editing else 0

        def switch(to: list[int], cursor: bool) -> None:
            with suppress(termios.error):  # The window may have been closed.
                termios.tcsetattr(0, termios.TCSANOW, to)  # type: ignore[arg-type]
            if self._can_redraw:
                self.write(_SHOW_CURSOR if cursor else _HIDE_CURSOR)

        def step_aside(number: int, _: object) -> None:
            """Hand the terminal back as it was before mm is suspended or ended."""
            self.write(_ERASE_BELOW if self._live else "")
            self._live = ""
            switch(usual, cursor=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, step_aside)
            switch(modes, cursor=editing)

        # The outermost use knows the terminal's real state, so it alone handles signals.
        signals = [n for n in (signal.SIGTSTP, signal.SIGTERM) if not signal.getsignal(n)]
        for number in signals:
            signal.signal(number, step_aside)
        switch(modes, cursor=editing)
        try:
            yield
        finally:
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
            switch(usual, cursor=bool(usual[_LOCAL_MODES] & termios.ECHO) or not editing)

    def _ansi(self, row: Text) -> str:
        with self.console.capture() as capture:
            self.console.print(row, end="", soft_wrap=True)
        return capture.get()
