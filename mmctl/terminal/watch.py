"""The terminal's part in `mm -p`: drawing the one turn, and asking for its approvals."""

import os
import select
import signal
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from mmclient.contract import Json
from mmclient.conversation import Conversation
from mmctl.stdio import open_keyboard, write
from mmctl.terminal.plain import ERASE_BELOW, is_dumb, not_sent
from mmctl.terminal.turn import FRAME_SECONDS, TurnView, events_to

_CURSOR_UP = "\x1b[A"
_HIDE_CURSOR = "\x1b[?25l"
_SHOW_CURSOR = "\x1b[?25h"
_LOCAL_MODES = 3


def watch(session: Conversation) -> None:
    """Draw the session's turn on stdout until it ends. Typed keys are left for the shell."""
    view = TurnView()
    canvas = _Canvas()
    connection = session.connection
    next_frame = 0.0
    with events_to(session, view.show), canvas.quiet_keyboard():
        try:
            while session.is_busy:
                pause = next_frame - time.monotonic()
                if connection.requests:
                    view.make_way_for(connection.requests[0]["params"]["toolCall"])
                    canvas.draw(view.screen.take())
                    _approve_on(1, session)
                elif pause <= 0:
                    live = view.screen.live(view.live_rows())
                    canvas.draw(view.screen.take(), live)
                    next_frame = time.monotonic() + FRAME_SECONDS
                elif select.select([connection.socket], [], [], pause)[0]:
                    view.screen.measure()
                    connection.receive()
                else:
                    connection.check_silence()
        finally:
            view.finish()
            canvas.draw(view.screen.take())


def approve(session: Conversation) -> None:
    """Ask for the oldest approval on the keyboard's terminal, when stdout goes elsewhere."""
    name = os.ttyname(0) if os.isatty(0) else "/dev/tty"
    descriptor = os.dup(2) if os.isatty(2) else os.open(name, os.O_WRONLY | os.O_NOCTTY)
    try:
        _approve_on(descriptor, session)
    finally:
        os.close(descriptor)


def _approve_on(descriptor: int, session: Conversation) -> None:
    # The line editor is slow to load, and most runs ask for nothing.
    from mmctl.terminal.approval import ask_approval
    from mmctl.terminal.editor import Cancel, Editor, Input
    from mmctl.terminal.link import Link

    def on_other(pressed: Input) -> None:
        if isinstance(pressed, Cancel):
            session.cancel()
        else:
            editor.print(not_sent(pressed.text))

    async def ask() -> None:
        with closing(Link(session.connection, editor.wake)) as link:
            await ask_approval(session, link, editor, on_other)
        editor.print(not_sent(editor.draft.text))

    keyboard = open_keyboard()
    if keyboard is None:  # mm was put in the background during the turn.
        session.answer(session.connection.requests[0], None)
        return
    editor = Editor(keyboard, descriptor)
    held: list[Json] = []  # Shown now, events could push the call out of sight.
    try:
        with events_to(session, held.append):
            editor.run(ask)
    finally:
        os.close(keyboard)
    for event in held:
        session.on_event(event)


class _Canvas:
    """Draws live rows under the transcript.

    The cursor rests at the top of the live rows, so a resize can't make it lose them.
    """

    def __init__(self) -> None:
        self._can_redraw = not is_dumb()
        self._live = ""

    def draw(self, transcript: str, live: str = "") -> None:
        if not self._can_redraw:
            live = ""
        if not transcript and live == self._live:
            return
        frame = ERASE_BELOW if self._live else ""
        frame += transcript
        if live:
            frame += _HIDE_CURSOR + live + "\r" + _CURSOR_UP * live.count("\n")
        elif self._live:
            frame += _SHOW_CURSOR
        write(1, frame.encode())
        self._live = live

    @contextmanager
    def quiet_keyboard(self) -> Iterator[None]:
        """Stop the terminal from echoing keys into the live rows."""
        with ExitStack() as stack:
            if (keyboard := open_keyboard()) is not None:
                stack.callback(os.close, keyboard)
                stack.enter_context(self._without_echo(keyboard))
            yield

    @contextmanager
    def _without_echo(self, keyboard: int) -> Iterator[None]:
        usual = termios.tcgetattr(keyboard)
        quiet = list(usual)
        quiet[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)

        def set_modes(modes: list[Any]) -> None:
            with suppress(termios.error):  # The window may have been closed.
                termios.tcsetattr(keyboard, termios.TCSANOW, modes)

        def step_aside(number: int, _: object) -> None:
            """Hand the terminal back as it was, before mm is suspended or ended."""
            self.draw("")
            set_modes(usual)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, step_aside)
            set_modes(quiet)

        unhandled = [n for n in (signal.SIGTSTP, signal.SIGTERM) if not signal.getsignal(n)]
        for number in unhandled:
            signal.signal(number, step_aside)
        set_modes(quiet)
        try:
            yield
        finally:
            for number in unhandled:
                signal.signal(number, signal.SIG_DFL)
            set_modes(usual)
