"""Puts the transcript, the live rows and the line editor on the terminal, one frame at a time."""

import os
from typing import Any

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.data_structures import Point, Size
from prompt_toolkit.filters import Filter
from prompt_toolkit.layout import AnyContainer, HSplit, VerticalAlign
from prompt_toolkit.layout.screen import Char, Screen
from prompt_toolkit.output import ColorDepth, DummyOutput
from prompt_toolkit.output.vt100 import Vt100_Output

from mmclient.text import one_line
from mmctl.stdio import write
from mmctl.terminal.plain import ERASE_BELOW, window_size


class FrameOutput(Vt100_Output):
    """Sends each frame in one write, so that erasing and redrawing don't flicker."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(
            open(descriptor, "w", encoding="utf-8", closefd=False),  # noqa: SIM115
            lambda: Size(*reversed(window_size(descriptor))),
            term=os.environ.get("TERM"),
            default_color_depth=ColorDepth.from_env(),
            enable_cpr=False,  # Nothing here needs the cursor's row, and asking can stall.
        )
        self._in_frame = False

    def begin_frame(self, app: Application[Any], transcript: str, line: str) -> None:
        """Write the transcript's new text where the editor stood. The editor is drawn next."""
        self._in_frame = True
        if transcript:
            app.renderer.erase()
            self.write_raw(transcript)

    def end_frame(self) -> None:
        self._in_frame = False
        self.flush()

    def erase_down(self) -> None:
        self.write_raw(ERASE_BELOW)  # prompt_toolkit erases only from the start of a row.

    def flush(self) -> None:
        if not self._in_frame:
            super().flush()


class DumbOutput(DummyOutput):
    """For TERM=dumb, which can't move the cursor: it shows the transcript and one typed line."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._line = ""

    def begin_frame(self, app: Application[Any], transcript: str, line: str) -> None:
        line = one_line(line) + " " * line.endswith(" ")
        if transcript or not line.startswith(self._line):
            text = f"\r{' ' * len(self._line)}\r{transcript}{line}"
        else:
            text = line.removeprefix(self._line)
        write(self._descriptor, text.encode())
        self._line = line

    def end_frame(self) -> None:
        """Do nothing: `begin_frame` has written it all."""


class Stack(HSplit):
    """Stacks rows. While `parked`, it rests the cursor on the first and draws a stand-in.

    A terminal that narrows folds the rows above the cursor, so mm could no longer find the first
    of them to erase it.
    """

    def __init__(self, children: list[AnyContainer], parked: Filter) -> None:
        super().__init__(children, align=VerticalAlign.TOP)
        self._parked = parked

    def write_to_screen(self, screen: Screen, *arguments: Any, **options: Any) -> None:
        super().write_to_screen(screen, *arguments, **options)
        if self._parked():
            window = get_app().layout.current_window
            column, row = screen.get_cursor_position(window)
            screen.data_buffer[row][column] = Char(screen.data_buffer[row][column].char, "reverse")
            screen.set_cursor_position(window, Point(0, 0))
            screen.show_cursor = False
