"""The `mm` command.

Each module adds about a hundredth to a warm question, so those that it may not need are imported
where they are used.
"""

import os
import sys

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.conversation import Conversation
from mmctl import options
from mmctl.interrupts import Interrupts
from mmctl.stdio import has_keyboard, read_question, warn, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmctl.events import EventPrinter
    from mmctl.notices import Notices

_SCRIPT_OPTIONS = ("json", "events", "verbose", "detach")


class _OneShot:
    """`mm -p`, `mm --ask`, and `mm --attach` in a script: one turn and its result."""

    def __init__(self, arguments: options.Arguments) -> None:
        self._arguments = arguments
        self._given = arguments.options
        self._is_drawn = os.isatty(1) and not self._given.keys() & {"json", "events", "detach"}
        self._is_followed = bool(self._given.keys() & {"events", "verbose"})
        self._session: Conversation | None = None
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

    def _begin_turn(self) -> Conversation:
        given = self._given
        if given.get("resume") == "":
            problem = "--resume needs an ID here: `mmctl sessions` lists them"
            raise Failure(problem, contract.BAD_USAGE)
        if "attach" in given:
            session = self._open()
            session.start("_mm/wait", {})
            return session
        self._arguments.mention_local_agent_file()
        typed = " ".join(self._arguments.question)
        question = read_question(typed)
        session = self._open()
        session.ask(question, given.get("ask"), literal=not typed.strip(), detach="detach" in given)
        return session

    def _open(self) -> Conversation:
        try:
            return self._connect()
        except Failure as failure:
            from mmctl.terminal.unconfined import offer_unconfined

            if not offer_unconfined(failure):
                raise
        return self._connect()

    def _connect(self) -> Conversation:
        given = self._given
        hello = self._arguments.hello() | {
            "stream": self._is_drawn or self._is_followed,
            "approvals": "detach" in given or has_keyboard(),
            "relayOnly": "ask" in given,
        }
        session = self._session = Conversation(
            hello, self._show, resume=self._arguments.resume, attach=given.get("attach")
        )
        if self._is_followed:
            self._follow(session)
        session.open()
        return session

    def _wait(self, session: Conversation) -> None:
        if self._is_drawn:
            from mmctl.terminal.watch import watch

            watch(session)
        while session.is_busy:
            if session.connection.requests and "detach" not in self._given:
                from mmctl.terminal.watch import approve

                approve(session)
            else:
                session.connection.receive()

    def _follow(self, session: Conversation) -> None:
        from mmctl.events import EventPrinter

        shows_calls = self._is_drawn and os.isatty(2)
        session.observer = self._printer = EventPrinter(
            session,
            as_json="events" in self._given,
            lists_calls="verbose" in self._given and not shows_calls,
        )

    def _show(self, event: Json) -> None:
        if event["type"] in ("notice", "progress"):
            from mmctl.notices import Notices

            self._notices = self._notices or Notices()
            self._notices.show(event)

    def _report(self, result: Json) -> int:
        status: int = result["status"]
        try:
            write(1, self._output(result))
        except BrokenPipeError:
            pass  # The reader has had enough, as `head` does.
        except OSError as error:
            warn(f"mm: cannot write the answer: {error.strerror}")
            status = contract.FAILED
        if result.get("hooks"):
            from mmclient.text import hook_list

            for line in hook_list(result["hooks"]):
                warn(f"  {line}")
        for text in result.get("unsent", ()):
            warn(f"mm: not sent to the model: {text}")
        if result.get("context"):
            warn(result["context"])
        if result.get("error"):
            warn(f"mm: {result['error']}")
        return status

    def _output(self, result: Json) -> bytes:
        if self._given.keys() & {"events", "json"}:
            from mmctl.events import result_line

            return result_line(result, as_event="events" in self._given)
        is_left = "detach" in self._given and not result.get("error")
        text: str | None = result["sessionId"] if is_left else result.get("answer")
        return b"" if text is None else (text.rstrip("\n") + "\n").encode(errors="replace")


def main() -> None:
    # A closed standard stream would lend its number to the socket.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    arguments = options.parse(sys.argv[1:])
    one_shot = _OneShot(arguments)
    interrupts = Interrupts()
    try:
        try:
            interrupts.catch_ctrl_c()
            status = _run(arguments, one_shot, interrupts)
        finally:
            interrupts.begin_leaving()
    except KeyboardInterrupt:
        status = one_shot.fail(interrupts.failure)
    except Failure as failure:
        status = one_shot.fail(failure)
    except BrokenPipeError:
        status = contract.FAILED
    except OSError as error:
        status = one_shot.fail(Failure(str(error)))
    os._exit(status)  # Nothing is buffered, and Python's teardown takes milliseconds.


def _run(arguments: options.Arguments, one_shot: _OneShot, interrupts: Interrupts) -> int:
    given = arguments.options
    if "help" in given:
        write(1, options.help_text().encode())
        return 0
    if "version" in given:
        write(1, f"mm {contract.VERSION}\n".encode())
        return 0
    arguments.check()
    if "acp" in given:
        from mmctl.bridge import bridge

        return bridge(arguments)
    if not _is_interactive(arguments):
        return one_shot.run(interrupts)
    from mmctl.terminal.start import chat

    return chat(arguments)


def _is_interactive(arguments: options.Arguments) -> bool:
    if arguments.one_shot or not os.isatty(0):
        return False
    script_options = [f"--{name}" for name in _SCRIPT_OPTIONS if name in arguments.options]
    if os.isatty(1) and not script_options:
        return True
    if "attach" in arguments.options:
        return False
    cause = script_options[0] if script_options else "a pipe or a file"
    raise Failure(f"for {cause}, ask with -p or --ask", contract.BAD_USAGE)
