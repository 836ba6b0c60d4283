"""`mm -p`, `mm --ask`, and `mm --attach` in a script: one turn and its result."""

import os

from mmclient import contract, wire
from mmclient.failure import Failure
from mmclient.formats import EventFormat, public_result
from mmclient.text import one_line
from mmctl.interrupts import Interrupts
from mmctl.notices import Notices
from mmctl.options import Arguments
from mmctl.question import read_question
from mmctl.session import Session, hello_for, hook_lines, mention_local_agent_file
from mmctl.stdio import warn, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.connection import Json

_TITLE_CHARACTERS = 200


class OneShot:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._given = arguments.options
        self._is_drawn = os.isatty(1) and not self._given.keys() & {"json", "events", "detach"}
        self._is_followed = bool(self._given.keys() & {"events", "verbose"})
        self._format = EventFormat()
        self._session: Session | None = None
        self._calls = 0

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
        return self._report(known | {"calls": self._calls} | failure.as_result())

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
        given = self._given
        hello = hello_for(self._arguments) | {
            "stream": self._is_drawn or self._is_followed,
            "approvals": "detach" in given or _has_keyboard(),
            "relayOnly": "ask" in given,
        }
        session = self._session = Session(hello, given, Notices().show)
        if self._is_followed:
            session.observer = self._follow
        session.open()
        return session

    def _wait(self, session: Session) -> None:
        if self._is_drawn:
            from mmctl.terminal.turn import watch

            watch(session, has_keyboard=_has_keyboard())
        while session.is_busy:
            if session.connection.requests and "detach" not in self._given:
                from mmctl.terminal.approval import approve_beside_output

                approve_beside_output(session)
            else:
                session.connection.receive()

    def _follow(self, sent: "Json") -> None:
        """Print what `--events` and `--verbose` show of an event."""
        event = self._format.convert(sent)
        if event is None:
            return
        if "events" in self._given:
            assert self._session
            write(1, _json_line(event | {"sessionId": self._session.identity["sessionId"]}))
        if event["type"] == "call":
            self._calls += 1
            is_on_screen = self._is_drawn and os.isatty(2)
            if "verbose" in self._given and not is_on_screen:
                warn(f"→ {event['tool']}: {one_line(event['title'][:_TITLE_CHARACTERS])}")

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
        if "events" in self._given:
            return _json_line({"type": "done"} | public_result(result))
        if "json" in self._given:
            return _json_line(public_result(result))
        is_left = "detach" in self._given and not result.get("error")
        text: str | None = result["sessionId"] if is_left else result.get("answer")
        return b"" if text is None else (text.rstrip("\n") + "\n").encode(errors="replace")


def _json_line(value: "Json") -> bytes:
    text = wire.dumps(value, ascii_only=os.isatty(1))
    if not text.isascii():
        for separator in "\x85\u2028\u2029":  # Some readers take these for line ends.
            text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"{text}\n".encode(errors="replace")


def _has_keyboard() -> bool:
    """Whether stdin is a terminal that can be read. A background job's can't."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # Not the controlling terminal, so job control doesn't apply.
        return os.isatty(0)
