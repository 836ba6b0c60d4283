"""`mm -p`, `mm --ask`, and `mm --attach` in a script: one turn and its result.

Each module adds about a hundredth to a warm question, so those that it can do without come late.
"""

import os

from mmclient import contract
from mmclient.failure import Failure
from mmctl.interrupts import Interrupts
from mmctl.options import Arguments
from mmctl.question import read_question
from mmctl.session import Session, hello_for, hook_lines, mention_local_agent_file
from mmctl.stdio import has_keyboard, warn, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.connection import Json
    from mmctl.events import EventPrinter
    from mmctl.notices import Notices


class OneShot:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._given = arguments.options
        self._is_drawn = os.isatty(1) and not self._given.keys() & {"json", "events", "detach"}
        self._is_followed = bool(self._given.keys() & {"events", "verbose"})
        self._session: Session | None = None
        self._printer: EventPrinter | None = None
        self._notices: Notices | None = None

    def run(self, interrupts: Interrupts) -> int:
        """Run the turn, print its result, and return the exit status."""
        interrupts.catch_sigterm()
        session = self._begin_turn()
        interrupts.session = session
        self._wait(session)
        interrupts.begin_leaving()
        result = session.result()
        session.observer = None  # `done` is the last event, though sessionEnd hooks run after it
        was_terminated = interrupts.failure.status == contract.TERMINATED
        if was_terminated and result["status"] == contract.INTERRUPTED:
            result |= interrupts.failure.as_result()
        status = self._report(result | {"answer": None} if self._is_drawn else result)
        session.close()
        return status

    def fail(self, failure: Failure) -> int:
        """Report a failure in the form that was asked for, and return the exit status."""
        known = self._session.identity if self._session else {}
        calls = self._printer.calls if self._printer else 0
        return self._report(known | {"calls": calls} | failure.as_result())

    def _begin_turn(self) -> Session:
        given = self._given
        if given.get("resume") == "":
            problem = "--resume needs an ID here: `mmctl sessions` lists them"
            raise Failure(problem, contract.BAD_USAGE)
        if "attach" in given:
            session = self._open()
            session.start("_mm/wait", {})
            return session
        mention_local_agent_file(self._arguments)
        typed = " ".join(self._arguments.question)
        question = read_question(typed)
        session = self._open()
        session.ask(question, given.get("ask"), literal=not typed.strip(), detach="detach" in given)
        return session

    def _open(self) -> Session:
        try:
            return self._connect()
        except Failure as failure:
            if failure.data.get("kind") != "noSandbox":
                raise
            from mmctl.terminal.unconfined import offer_unconfined

            if not offer_unconfined(failure):
                raise
        return self._connect()

    def _connect(self) -> Session:
        given = self._given
        hello = hello_for(self._arguments) | {
            "stream": self._is_drawn or self._is_followed,
            "approvals": "detach" in given or has_keyboard(),
            "relayOnly": "ask" in given,
        }
        session = self._session = Session(hello, given, self._show)
        if self._is_followed:
            self._follow(session)
        session.open()
        return session

    def _wait(self, session: Session) -> None:
        if self._is_drawn:
            from mmctl.terminal.watch import watch

            watch(session)
        while session.is_busy:
            if session.connection.requests and "detach" not in self._given:
                from mmctl.terminal.watch import approve

                approve(session)
            else:
                session.connection.receive()

    def _follow(self, session: Session) -> None:
        from mmctl.events import EventPrinter

        shows_calls = self._is_drawn and os.isatty(2)
        session.observer = self._printer = EventPrinter(
            session,
            as_json="events" in self._given,
            lists_calls="verbose" in self._given and not shows_calls,
        )

    def _show(self, event: "Json") -> None:
        if event["type"] in ("notice", "progress"):
            from mmctl.notices import Notices

            self._notices = self._notices or Notices()
            self._notices.show(event)

    def _report(self, result: "Json") -> int:
        status: int = result["status"]
        try:
            write(1, self._output(result))
        except BrokenPipeError:
            pass  # The reader has had enough, as `head` does.
        except OSError as error:
            warn(f"mm: cannot write the answer: {error.strerror}")
            status = contract.FAILED
        for line in hook_lines(result):
            warn(line)
        for text in result.get("unsent", ()):
            warn(f"mm: not sent to the model: {text}")
        if result.get("context"):
            warn(result["context"])
        if result.get("error"):
            warn(f"mm: {result['error']}")
        return status

    def _output(self, result: "Json") -> bytes:
        if self._given.keys() & {"events", "json"}:
            from mmctl.events import result_line

            return result_line(result, as_event="events" in self._given)
        is_left = "detach" in self._given and not result.get("error")
        text: str | None = result["sessionId"] if is_left else result.get("answer")
        return b"" if text is None else (text.rstrip("\n") + "\n").encode(errors="replace")
