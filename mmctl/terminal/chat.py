"""The interactive session: it takes one entered line after another."""

import asyncio
import importlib
import os
import re
import signal
import threading
from collections import deque

from prompt_toolkit.application import in_terminal

from mmclient import contract
from mmclient.contract import Disconnected, Failure, Json
from mmclient.conversation import Conversation
from mmclient.text import inert, one_line
from mmctl.notices import Notices
from mmctl.options import suggestion
from mmctl.terminal.editor import KEYS, Editor, Line
from mmctl.terminal.history import QuestionHistory
from mmctl.terminal.link import Link
from mmctl.terminal.mentions import PromptCompleter, mentioned_files
from mmctl.terminal.outputs import Outputs
from mmctl.terminal.plain import banner, entered, help_text, not_sent, paint, paragraph

_OWN_COMMANDS = {
    "/output": "Show all that the last command printed; /output N for an earlier one",
    "/detach": "Leave, and let the turn go on; `mm --attach` comes back",
    "/new": "Start a new conversation",
    "/help": "List the commands and keys",
    "/exit": "Leave",
}
_EXITS = ("/exit", "/quit")
_COMMAND = re.compile(r"/[^\W\d_][\w-]*")
_DRAWING_MODULE = "mmctl.terminal.live_turn"
_LOAD_AFTER_SECONDS = 0.05


class Chat:
    _link: Link

    def __init__(self, session: Conversation, hello: Json) -> None:
        self._session = session
        self._hello = hello
        self._history = QuestionHistory(save=hello["save"])
        self._outputs = Outputs()
        self._editor = Editor(0, 1, self._history, PromptCompleter(self._commands))
        self._queued: deque[str] = deque()
        self._has_detached = False

    def run(self, *, attach: bool) -> None:
        """Converse until the user leaves. With `attach`, first follow the turn that is running."""
        try:
            self._editor.run(lambda: self._converse(attach))
        except Disconnected as failure:
            advice = "; `mm -c` continues the conversation" if self._hello["save"] else ""
            raise Failure(failure.message + advice) from None
        except EOFError:  # The terminal was closed.
            pass
        if not self._has_detached:
            self._session.close()

    async def _converse(self, attach: bool) -> None:
        loop = asyncio.get_running_loop()
        terminated = Failure("terminated by SIGTERM", contract.TERMINATED)
        loop.add_signal_handler(signal.SIGTERM, self._editor.stop, terminated)
        self._listen()
        # The prompt appears first. What draws a turn loads while the user types.
        loader = threading.Thread(target=importlib.import_module, args=[_DRAWING_MODULE])
        loop.call_later(_LOAD_AFTER_SECONDS, loader.start)
        try:
            await self._take_lines(attach)
        finally:
            self._editor.draft.put_back(list(self._queued))
            self._editor.print(not_sent(self._editor.draft.text))

    async def _take_lines(self, attach: bool) -> None:
        if attach:
            self._session.start("_mm/wait", {})
            await self._follow_turn(is_timed=False)
        while not self._has_detached:
            line = await self._next_line()
            self._editor.print(entered(line))
            if line.strip() in _EXITS:
                return
            try:
                await self._handle(line)
            except Disconnected:
                raise
            except Failure as failure:
                self._show_failure(failure)

    async def _next_line(self) -> str:
        is_announced = False
        while not self._queued:
            pressed = await self._editor.next_input()
            if isinstance(pressed, Line):
                return pressed.text
            if self._editor.draft.text and not is_announced:
                # The daemon connects to the model's server while the user types.
                self._session.connection.notify("_mm/typing", {"sessionId": self._session.id})
                is_announced = True
        return self._queued.popleft()

    async def _handle(self, line: str) -> None:
        question = line.strip()
        if self._run_now(question):
            return
        if question == "/new":
            await self._reopen()
            self._editor.print(banner(self._session.info))
            return
        if _COMMAND.fullmatch(question) and question not in self._commands():
            raise Failure(f"unknown command {question}{suggestion(question, self._commands())}")
        if not self._link.is_open:
            await self._reopen(resume=self._session.id)
        is_own_command = line.startswith("!")
        if is_own_command:
            self._session.start("_mm/shell", {"command": question[1:].strip()})
        else:
            self._session.ask(question, attachments=mentioned_files(question))
        result = await self._follow_turn(is_own_command=is_own_command)
        self._history.keep(line.rstrip(), result)

    def _is_command(self, line: str) -> bool:
        name = line.split(maxsplit=1)[0]
        is_known = name in self._commands()
        return line.startswith("!") or is_known or bool(_COMMAND.fullmatch(line.strip()))

    def _run_now(self, line: str) -> bool:
        """Run a command that works during a turn too. Return False for any other line."""
        try:
            match line.split():
                case ["/help"]:
                    self._editor.print(help_text(self._commands(), KEYS))
                case ["/output", *number]:
                    self._editor.print(self._outputs.whole(" ".join(number)))
                case ["/detach"]:
                    self._detach()
                case _:
                    return False
        except Failure as failure:
            self._show_failure(failure)
        return True

    def _detach(self) -> None:
        if not self._session.is_busy:
            raise Failure("no turn is running; /exit leaves, and `mm -c` comes back")
        self._session.detach()
        self._has_detached = True

    async def _follow_turn(self, *, is_own_command: bool = False, is_timed: bool = True) -> Json:
        from mmctl.terminal.live_turn import LiveTurn
        from mmctl.terminal.turn import TurnView

        view = TurnView(self._outputs, is_own_command=is_own_command)
        view.is_timed = is_timed
        turn = LiveTurn(
            self._session, self._link, self._editor, view, self._is_command, self._run_now
        )
        result = await turn.follow()
        self._queued += turn.queued
        if self._has_detached:
            command = paint(f"mm --attach {self._session.id}", "bold")
            self._editor.print(paragraph(f"The turn goes on. To come back: {command}"))
        return result

    async def _reopen(self, resume: str | None = None) -> None:
        """Change sessions. If the new one can't be opened, the old one stays."""
        async with in_terminal():
            usual = signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                session = Conversation(self._hello, Notices().show, resume=resume)
                session.open(interactive=True)
            except KeyboardInterrupt:
                raise Failure("cancelled") from None
            finally:
                signal.signal(signal.SIGINT, usual)
        self._link.close()
        self._session.close()
        self._session = session
        self._listen()

    def _listen(self) -> None:
        self._session.on_event = self._show_between_turns
        self._link = Link(self._session.connection, self._editor.wake)

    def _show_between_turns(self, event: Json) -> None:
        if event["type"] == "notice" and os.isatty(2):
            self._editor.print(paragraph(paint(f"! {inert(event['text'])}", "yellow")))
        elif event["type"] == "notice":
            Notices().show(event)

    def _show_failure(self, failure: Failure) -> None:
        self._editor.print(paragraph(paint(f"✗ {inert(failure.message)}", "red")))

    def _commands(self) -> dict[str, str]:
        commands = self._session.commands
        named = {one_line(f"/{each['name']}"): one_line(each["description"]) for each in commands}
        return named | _OWN_COMMANDS
