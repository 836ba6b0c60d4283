"""The interactive session."""

import asyncio
import importlib
import select
import signal
import threading
from typing import Any

from mmclient.failure import Disconnected, Failure
from mmclient.text import inert, one_line, write
from mmctl.options import suggestion
from mmctl.session import Session
from mmctl.terminal.banner import paint, say, show_banner, show_help
from mmctl.terminal.history import QuestionHistory
from mmctl.terminal.prompt import KEYS, line_editor

Json = dict[str, Any]

PATIENCE_SECONDS = 1
"""A second Ctrl-C this long after the first leaves mm. A quick double press does not."""
_OWN_COMMANDS = {
    "/new": "Start a new conversation",
    "/help": "List the commands and keys",
    "/exit": "Leave",
}
_DRAWING_MODULE = "mmctl.terminal.turn"
_LOAD_AFTER_SECONDS = 0.05
_MARK_PASTES, _UNMARK_PASTES = b"\x1b[?2004h", b"\x1b[?2004l"


class Chat:
    def __init__(self, session: Session, hello: Json) -> None:
        self._session, self._hello = session, hello
        self._history = QuestionHistory(save=hello["save"])
        self._editor = line_editor(self._commands, self._history)
        self._loader = threading.Thread(target=importlib.import_module, args=[_DRAWING_MODULE])
        signal.signal(signal.SIGINT, lambda *_: None)  # Only a turn can be interrupted.

    def read(self) -> str:
        while True:
            self._catch_up()
            try:
                line = self._editor.prompt(pre_run=self._load_while_user_types)
            except KeyboardInterrupt:
                continue
            except EOFError:
                return "/exit"
            say()
            return line.strip()

    def run(self, line: str) -> None:
        """Handle `line` and those that follow it, until the user leaves."""
        while line not in ("/exit", "/quit"):
            try:
                self._handle(line)
            except Disconnected as failure:
                advice = "; `mm -c` continues the conversation" if self._hello["save"] else ""
                raise Failure(failure.message + advice) from None
            except Failure as failure:
                say(paint(f"✗ {inert(failure.message)}", "red"))
            line = self.read()
        self._session.close()

    def _load_while_user_types(self) -> None:
        if self._loader.ident is None:
            asyncio.get_running_loop().call_later(_LOAD_AFTER_SECONDS, self._loader.start)

    def _handle(self, line: str) -> None:
        if line == "/help":
            show_help(self._commands(), KEYS)
        elif line == "/new":
            self._reopen({})
            show_banner(self._session.info)
        elif line[:1] == "/" and line[1:].isalpha() and line not in self._commands():
            raise Failure(f"unknown command {line}{suggestion(line, self._commands())}")
        else:
            self._ask(line)

    def _ask(self, question: str) -> None:
        from mmctl.terminal.turn import watch

        if not self._catch_up():
            self._reopen({"resume": self._session.id})
        self._session.ask(question, patience=PATIENCE_SECONDS)
        write(1, _MARK_PASTES)  # Or each line pasted during the turn would become a question.
        try:
            view = watch(self._session)
        finally:
            write(1, _UNMARK_PASTES)
        result = self._session.result()
        view.sum_up(result)
        self._history.keep(question, result)

    def _reopen(self, given: dict[str, str]) -> None:
        """Change sessions. If the new one can't be opened, the old one stays."""
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            session = Session(self._hello, given, self._session.on_event)
            session.open(interactive=True)
            self._session.close()
        finally:
            signal.signal(signal.SIGINT, usual)
        self._session = session

    def _catch_up(self) -> bool:
        """Take in what the daemon sent between turns. False if it has gone."""
        connection = self._session.connection
        try:
            while select.select([connection.socket], [], [], 0)[0]:
                connection.receive()
        except Disconnected:
            return False
        return True

    def _commands(self) -> dict[str, str]:
        commands = self._session.commands
        named = {one_line(f"/{each['name']}"): one_line(each["description"]) for each in commands}
        return named | _OWN_COMMANDS
