"""The interactive session."""

import importlib
import select
import signal
import threading
from typing import Any

from mmctl import contract
from mmctl.failure import Disconnected, Failure
from mmctl.notices import Notices
from mmctl.options import Arguments, suggestion
from mmctl.session import Session, hello_for, mention_local_agent_file
from mmctl.terminal.history import QuestionHistory
from mmctl.terminal.prompt import line_editor, say, show_banner, show_help
from mmctl.text import inert, one_line, write

Json = dict[str, Any]

PATIENCE_SECONDS = 1
"""A second Ctrl-C this long after the first leaves mm. A quick double press does not."""
_OWN_COMMANDS = {
    "/new": "start a new conversation",
    "/help": "list the commands and keys",
    "/exit": "leave",
}
_MARK_PASTES, _UNMARK_PASTES = b"\x1b[?2004h", b"\x1b[?2004l"


def chat(arguments: Arguments) -> int:
    mention_local_agent_file(arguments)
    Chat(hello_for(arguments), arguments.options).run()
    return 0


class Chat:
    def __init__(self, hello: Json, given: dict[str, str]) -> None:
        self._hello = hello
        self._notices = Notices()
        self._last_turn: list[Json] = []
        self._history = QuestionHistory(save=hello["save"])
        self._session = Session(hello, given, self._on_event)
        self._editor = line_editor(self._commands, self._history)
        self._session.open(replay=True)
        # A resumed conversation has its own agent file, and `/new` must keep its guards.
        self._hello["agent"] = self._session.info["file"]

    def run(self) -> None:
        show_banner(self._session.info)
        self._show_last_turn()
        signal.signal(signal.SIGINT, lambda *_: None)
        # The drawing code loads while the user types the first question.
        loader = threading.Thread(target=importlib.import_module, args=("mmctl.terminal.turn",))
        while (line := self._read(loader)) not in ("/exit", "/quit"):
            try:
                self._handle(line)
            except Disconnected as failure:
                advice = "; `mm -c` continues the conversation" if self._hello["save"] else ""
                raise Failure(failure.message + advice) from None
            except Failure as failure:
                say(("ansired", f"✗ {inert(failure.message)}\n"))
        self._session.close()

    def _read(self, loader: threading.Thread) -> str:
        def load_soon() -> None:
            if loader.ident is None and self._editor.app.loop:
                self._editor.app.loop.call_later(0.02, loader.start)

        while True:
            self._catch_up()
            try:
                line = self._editor.prompt(pre_run=load_soon)
            except KeyboardInterrupt:
                continue
            except EOFError:
                return "/exit"
            say()
            return line.strip()

    def _handle(self, line: str) -> None:
        if line == "/help":
            show_help(self._commands())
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
            session = Session(self._hello, given, self._on_event)
            session.open()
            self._session.close()
        finally:
            signal.signal(signal.SIGINT, usual)
        self._session = session

    def _catch_up(self) -> bool:
        """Take in what the daemon sent between turns. False if it has gone."""
        connection = self._session.connection
        try:
            while select.select([connection.socket], [], [], 0 if self._session.commands else 0.1)[
                0
            ]:
                connection.receive()
        except Disconnected:
            return False
        return True

    def _commands(self) -> dict[str, str]:
        commands = self._session.commands
        named = {one_line(f"/{each['name']}"): one_line(each["description"]) for each in commands}
        return named | _OWN_COMMANDS

    def _on_event(self, event: Json) -> None:
        if event["type"] in ("notice", "progress"):
            self._notices.show(event)
        elif event["type"] == "user_message_chunk":
            self._last_turn = [event]
        elif self._last_turn:
            self._last_turn.append(event)

    def _show_last_turn(self) -> None:
        """Remind the user where a resumed conversation stood."""
        if self._last_turn:
            from mmctl.terminal.turn import TurnView

            view = TurnView()
            for event in self._last_turn:
                view.show(event)
            view.finish()
            view.sum_up({"status": contract.ANSWERED, "error": None})
            self._last_turn = []
