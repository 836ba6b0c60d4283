"""The line editor. It reads keys all the time, while the transcript grows above it."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from prompt_toolkit.application import Application
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.filters import Condition, has_completions, has_focus, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.history import History
from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from mmctl.terminal.display import DumbOutput, FrameOutput, Stack
from mmctl.terminal.draft import Burst, Draft
from mmctl.terminal.plain import is_dumb

ESCAPE_SECONDS = 0.05
"""How long to wait after Esc for the rest of an arrow key or an Alt key."""
CHORD_SECONDS = 1
MAX_MENU_ROWS = 10
_STYLE = Style.from_dict(
    {
        "mark": "ansicyan bold",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:ansicyan reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default nodim",
    }
)
KEYS = {
    "!COMMAND": "Run a command yourself; the model sees the result",
    "@PATH": "Attach a file; Tab completes it",
    "Enter": "During a turn, steer it with what you typed",
    "Esc": "Cancel the turn",
    "Alt-Enter": "Start a new line (or end the line with \\)",
    "Up, Ctrl-R": "Bring back an earlier question",
    "Ctrl-C": "Cancel the turn, or clear the line",
    "Ctrl-D": "Leave",
}


class Line(NamedTuple):
    """What was entered, with the last run of typing that went into it."""

    text: str
    burst: Burst


class Cancel(NamedTuple):
    """Esc, or Ctrl-C."""

    is_ctrl_c: bool


Input = Line | Cancel


class Interrupted(Exception):
    """Ends `Editor.run` with a `KeyboardInterrupt`, which asyncio would not pass on cleanly."""


@dataclass(frozen=True)
class Prompt:
    mark: str = "› "
    hint: str = "Ask anything, or /help"
    in_turn: bool = False


class Editor:
    def __init__(
        self,
        keyboard: int,
        descriptor: int,
        history: History | None = None,
        completer: Completer | None = None,
    ) -> None:
        self.descriptor = descriptor
        self.draft = Draft(history=history, completer=completer, complete_while_typing=True)
        self.draft.on_text_changed += lambda _: self.wake()
        self.inputs: deque[Input] = deque()
        self._woken = asyncio.Event()
        self._prompt = Prompt()
        self._transcript: list[str] = []
        self._live_rows: StyleAndTextTuples = []
        self._output = DumbOutput(descriptor) if is_dumb() else FrameOutput(descriptor)
        self._input = Vt100Input(open(keyboard, closefd=False))  # noqa: SIM115
        self._input.stdin_reader = PosixStdinReader(keyboard, errors="replace")
        self._app: Application[None] = Application(
            self._layout(),
            _STYLE,
            key_bindings=self._key_bindings(),
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=self._begin_frame,
            after_render=lambda _: self._output.end_frame(),
            input=self._input,
            output=self._output,
        )
        self._app.ttimeoutlen = ESCAPE_SECONDS

    def run(self, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Read keys and draw until `main` ends. Raise what it raises."""

        async def run_main() -> None:
            try:
                await main()
            except Exception as error:
                self.stop(error)
            else:
                self.stop()

        def start() -> None:
            loop = asyncio.get_running_loop()
            loop.set_exception_handler(lambda _, context: self.stop(context.get("exception")))
            self._app.create_background_task(run_main())

        try:
            self._app.run(start, set_exception_handler=False)
        except Interrupted:
            raise KeyboardInterrupt from None

    def stop(self, error: BaseException | None = None) -> None:
        """Hand the terminal back, and make `run` return or raise `error`."""
        if not self._app.is_running or self._app.is_done:
            return
        if error:
            self._app.exit(exception=error)
        else:
            self._app.exit()

    def print(self, text: str) -> None:
        """Add whole lines to the transcript."""
        if text:
            self._transcript.append(text)
            self._app.invalidate()

    def show_live(self, rows: str) -> None:
        """Replace the rows between the transcript and the prompt."""
        self._live_rows = to_formatted_text(ANSI(rows)) if rows else []
        self._app.invalidate()

    @property
    def rows_needed(self) -> int:
        """Return how many rows to leave for the prompt, roughly."""
        rows, columns = self._output.get_size()
        needed = sum(len(line) // columns + 1 for line in self.draft.document.lines)
        return min(needed, rows // 2) + MAX_MENU_ROWS * bool(self.draft.complete_state)

    @contextmanager
    def prompting(self, prompt: Prompt) -> Iterator[None]:
        outer = self._prompt
        self._set_prompt(prompt)
        try:
            yield
        finally:
            self._set_prompt(outer)
            self.show_live("")

    def wake(self) -> None:
        """Make `next_input` return."""
        self._woken.set()

    async def next_input(self, timeout: float | None = None) -> Input | None:
        """Return the oldest input. Return None after `timeout` seconds, or when woken."""
        if not self.inputs:
            self._woken.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._woken.wait()
        return self.inputs.popleft() if self.inputs else None

    def read_typed_ahead(self) -> None:
        """Take in the keys that are waiting to be read."""
        while keys := self._input.read_keys():
            self._app.key_processor.feed_multiple(keys)
            self._app.key_processor.process_keys()

    def _set_prompt(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._app.timeoutlen = ESCAPE_SECONDS if prompt.in_turn else CHORD_SECONDS
        self._app.invalidate()

    def _begin_frame(self, app: Application[None]) -> None:
        transcript = "".join(self._transcript)
        self._transcript.clear()
        line = "" if app.is_done else self._prompt.mark + self.draft.text
        self._output.begin_frame(app, transcript, line)

    def _layout(self) -> Layout:
        def margin(line: int, fold: int) -> StyleAndTextTuples:
            return [("", "  ")] if line or fold else [("class:mark", self._prompt.mark)]

        def hint() -> StyleAndTextTuples:
            room = self._output.get_size().columns - len(self._prompt.mark) - 1
            is_blank = not self.draft.text and not is_searching()
            return [("dim", self._prompt.hint[:room])] if is_blank else []

        search = SearchToolbar(ignore_case=True)
        control = BufferControl(
            self.draft,
            [AfterInput(hint)],
            search_buffer_control=search.control,
            preview_search=True,
        )
        line = Window(control, wrap_lines=True, get_line_prefix=margin, dont_extend_height=True)
        live = Window(FormattedTextControl(lambda: self._live_rows), dont_extend_height=True)
        is_live = Condition(lambda: bool(self._live_rows))
        menu = CompletionsMenu(MAX_MENU_ROWS)
        stack = Stack([ConditionalContainer(live, is_live), line, search, menu], parked=is_live)
        return Layout(stack, focused_element=line)

    def _key_bindings(self) -> KeyBindings:
        keys = KeyBindings()
        draft = self.draft
        is_writing = has_focus(draft)

        def report(pressed: Input) -> None:
            self.inputs.append(pressed)
            self.wake()

        @keys.add("enter", filter=is_writing)
        def enter(_: KeyPressEvent) -> None:
            if draft.document.text_before_cursor.endswith("\\"):
                draft.delete_before_cursor()
                draft.insert_text("\n")
            elif draft.text.strip():
                report(Line(draft.text, draft.burst))
                draft.reset(append_to_history=True)

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("tab", filter=is_writing)
        def complete(_: KeyPressEvent) -> None:
            _complete(draft)

        @keys.add("escape", filter=is_writing)
        def escape(_: KeyPressEvent) -> None:
            if has_completions():
                draft.cancel_completion()
            else:
                report(Cancel(is_ctrl_c=False))

        @keys.add("c-c", filter=is_writing)
        @keys.add("<sigint>")
        def interrupt(_: KeyPressEvent) -> None:
            if not self._prompt.in_turn:
                draft.reset(append_to_history=True)
            report(Cancel(is_ctrl_c=True))

        @keys.add("c-d", filter=is_writing & Condition(lambda: not draft.text))
        def leave(_: KeyPressEvent) -> None:
            report(Line("/exit", draft.burst))

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        return keys


def _complete(draft: Draft) -> None:
    """Complete at once, so that keys which follow Tab closely land after the completion."""
    if draft.complete_state and draft.complete_state.current_completion:
        draft.complete_next()
        return
    found = list(draft.completer.get_completions(draft.document, CompleteEvent()))
    if not found:
        return
    typed = -found[0].start_position
    common = os.path.commonprefix([completion.text for completion in found])  # noqa: RUF071
    if len(common) > typed:
        draft.insert_text(common[typed:])
    elif draft.complete_state:
        draft.complete_next()
    else:
        draft.start_completion()
