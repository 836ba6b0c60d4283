"""Asks the user about a tool call, or about a host that a command wants to reach."""

import time
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from mmclient.contract import Json
from mmclient.conversation import Conversation
from mmclient.text import one_line
from mmctl.terminal.calls import call_lines, framed
from mmctl.terminal.draft import Burst
from mmctl.terminal.editor import Cancel, Editor, Input, Line, Prompt
from mmctl.terminal.link import Link
from mmctl.terminal.screen import Screen

SETTLE_SECONDS = 0.4
"""A key is an answer only if no other follows this soon. Otherwise it starts a word."""
_BELL = "\a"
_KEYS = {"once": "y", "session": "a", "always": "p", "no": "n"}
_WORDS = {"yes": "y", "always": "a", "no": "n"}
_WARNINGS = {
    "outside": "This leaves the sandbox: it can touch anything that you can.",
    "unconfined": "This is unconfined: with no sandbox, it can touch anything that you can.",
    "host": "A command in the sandbox could send this host anything that it can read.",
}
_SAME_AS_WARNING = "it leaves the sandbox"


class _Reply(NamedTuple):
    option: str | None
    reason: str | None = None


async def ask_approval(
    session: Conversation, link: Link, editor: Editor, on_other: Callable[[Input], None]
) -> None:
    """Show the oldest request, and answer it as the user says.

    `on_other` gets each input that is not an answer. Esc and Ctrl-C also end the request.
    """
    requests = session.connection.requests
    request = requests[0]
    editor.read_typed_ahead()  # What was typed before the request is shown is no answer to it.
    approval = _Approval(request["params"], editor)
    reply = None
    with editor.prompting(approval.show()):
        while reply is None and session.is_busy and request in requests:
            link.check()
            pressed = await editor.next_input(SETTLE_SECONDS / 8 if editor.draft.text else None)
            reply = approval.read(pressed)
            if reply is None and pressed is not None:
                on_other(pressed)
            if isinstance(pressed, Cancel):
                break
    approval.conclude()
    session.answer(request, *reply or _Reply(None))


class _Approval:
    def __init__(self, params: Json, editor: Editor) -> None:
        self._params = params
        self._editor = editor
        self._screen = Screen(editor.descriptor)
        self._names = {option["optionId"]: option["name"] for option in params["options"]}
        self._options = {key: option for option, key in _KEYS.items() if option in self._names}
        self._listed = dict(self._options)
        if "once" not in self._names and "session" in self._names:  # y is the narrowest yes.
            self._listed = {"y": self._listed.pop("a")} | self._listed
            self._options |= self._listed
        self._question = f"  Allow? [{'/'.join(self._listed)}] "
        self._shown_at = time.monotonic()
        self._answer = "(withdrawn)"

    def show(self) -> Prompt:
        """Print the request, ring the bell, and return the prompt to show under it."""
        self._screen.add(self._describe())
        self._editor.print(self._screen.take() + _BELL)
        if not self._editor.draft.text:
            self._editor.show_live("")
            return Prompt(self._question, hint="", in_turn=True)
        advice = Text.assemble((self._question, "bold cyan"), ("pause, then press a key", "dim"))
        self._editor.show_live(self._screen.live([advice]))
        return Prompt(hint="", in_turn=True)

    def read(self, pressed: Input | None) -> _Reply | None:
        """Return the reply that an entered line or a lone key gives, if any."""
        draft = self._editor.draft
        if isinstance(pressed, Line):
            return self._take(pressed.text, pressed.burst)
        is_one_key = len(draft.burst.added_to(draft.text)) == 1
        has_settled = time.monotonic() - draft.burst.ended >= SETTLE_SECONDS
        if pressed is None and is_one_key and has_settled:
            return self._take(draft.text, draft.burst)
        return None

    def conclude(self) -> None:
        self._screen.add([Text(self._question + one_line(self._answer)), Text()])
        self._editor.print(self._screen.take())

    def _take(self, text: str, burst: Burst) -> _Reply | None:
        """Read the latest typing as an answer. What was typed before it goes back in the editor."""
        if burst.began < self._shown_at:
            return None
        answer = burst.added_to(text).strip()
        first, _, rest = answer.partition(" ")
        word = first.lower().rstrip(",:")
        option = self._options.get(_WORDS.get(word, word))
        if option is None or (rest and (option != "no" or burst.before.text)):
            return None
        draft = self._editor.draft
        if burst.before.text or draft.text == text:
            draft.document = burst.before
        self._answer = answer
        # In "no tests yet", the first word is part of the reason.
        reason = answer if rest and word == "no" else rest.strip()
        return _Reply(option, reason or None)

    def _describe(self) -> list[Text]:
        screen = self._screen
        about = self._params["_meta"]["mm"]
        call = {} if about.get("reach") == "host" else self._params["toolCall"]
        lines = call_lines(about["tool"], about["title"], call)
        body = framed(list(lines), screen.width)
        rows = [*screen.wrapped(Text("? ", "bold yellow"), _heading(about)), *body]
        if warning := _WARNINGS.get(about.get("reach")):
            rows += screen.wrapped(Text("  "), Text(warning, "bold red"))
        if about.get("reason") not in (None, "", _SAME_AS_WARNING):
            reason = Text(one_line(about["reason"]), "yellow")
            rows += screen.wrapped(Text("  Why: ", "yellow"), reason)
        for key, option in self._listed.items():
            meaning = one_line(self._names[option])
            if option == "no" and about.get("reach") != "host":
                meaning += "; words after the n tell the model why"
            rows += screen.wrapped(Text(f"  {key}  ", "bold yellow"), Text(meaning, "dim"))
        if len(rows) >= screen.height:
            advice = f"The call takes {len(body)} rows: scroll up to read all of it."
            rows += screen.wrapped(Text("  "), Text(advice, "bold yellow"))
        return rows


def _heading(about: Json) -> Text:
    who = one_line(" › ".join(about["chain"])), "bold"
    tool = one_line(about["tool"]), "bold"
    match about.get("reach"):
        case "host":
            return Text.assemble(who, " wants to ", ("reach a new host", "bold red"))
        case "outside":
            return Text.assemble(who, " wants to use ", tool, (" outside the sandbox", "bold red"))
        case _:
            return Text.assemble(who, " wants to use ", tool)
