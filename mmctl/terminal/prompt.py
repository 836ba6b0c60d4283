"""The line editor: keys, completion and history."""

from collections.abc import Callable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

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
    "Alt-Enter": "Start a new line (or end the line with \\)",
    "Up, Ctrl-R": "Bring back an earlier question",
    "Ctrl-C": "Cancel the turn, or clear the line",
    "Ctrl-D": "Leave",
}


class _Commands(Completer):
    def __init__(self, commands: Callable[[], dict[str, str]]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        for name, meaning in self._commands().items():
            if typed and name.startswith(typed):
                yield Completion(name, -len(typed), display_meta=meaning)


def line_editor(commands: Callable[[], dict[str, str]], history: History) -> PromptSession[str]:
    output = create_output()
    if isinstance(output, Vt100_Output):
        output.enable_cpr = False  # Nothing here needs the cursor's row, and asking can stall.
    editor: PromptSession[str] = PromptSession(
        [("class:mark", "› ")],
        placeholder=[("dim", "Ask anything, or /help")],
        multiline=True,
        prompt_continuation="  ",
        completer=_Commands(commands),
        complete_while_typing=Condition(lambda: editor.default_buffer.text.startswith("/")),
        reserve_space_for_menu=10,
        history=history,
        key_bindings=_key_bindings(lambda: editor.app.current_buffer is editor.default_buffer),
        enable_suspend=True,
        style=_STYLE,
        output=output,
    )
    return editor


def _key_bindings(is_writing: Callable[[], bool]) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=Condition(is_writing))
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer.text.strip():
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys
