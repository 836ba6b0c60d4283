"""`mm -p` and `mm --ask`: one question, one answer."""

import os

from mmclient import contract, wire
from mmclient.failure import Failure
from mmclient.text import warn, write
from mmctl.notices import Notices
from mmctl.options import Arguments
from mmctl.question import read_question
from mmctl.session import Session, hello_for, hook_lines, mention_local_agent_file, result_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.connection import Json

_JSON_FIELDS = ("answer", "error", "sessionId", "model", "usage")


def run(arguments: Arguments) -> int:
    mention_local_agent_file(arguments)
    question = read_question(arguments.question)
    given = arguments.options
    streams = os.isatty(1) and "json" not in given
    has_keyboard = _has_keyboard()
    abilities = {"stream": streams, "approvals": has_keyboard, "relayOnly": "ask" in given}
    session = Session(hello_for(arguments) | abilities, given, Notices().show)
    session.open()
    session.ask(question, given.get("ask"))
    try:
        if streams:
            from mmctl.terminal.turn import watch

            watch(session, has_keyboard=has_keyboard)
        else:
            _wait(session)
    except Failure as failure:
        failure.data |= {"sessionId": session.id, "model": session.info["model"]}
        raise
    result = session.result()
    status = _report(arguments, result | {"answer": None} if streams else result)
    session.close()
    return status


def fail(arguments: Arguments, failure: Failure) -> int:
    return _report(arguments, result_of(failure))


def _has_keyboard() -> bool:
    """Whether stdin is a terminal that can be read. A background job's can't."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # Not the controlling terminal, so job control doesn't apply.
        return os.isatty(0)


def _wait(session: Session) -> None:
    while session.is_busy:
        if session.connection.requests:
            from mmctl.terminal.approval import approve_beside_output

            approve_beside_output(session)
        else:
            session.connection.receive()


def _report(arguments: Arguments, result: "Json") -> int:
    status: int = result["status"]
    try:
        write(1, _output(arguments, result).encode(errors="replace"))
    except BrokenPipeError:
        pass  # The reader has had enough, as `head` does.
    except OSError as error:
        warn(f"mm: cannot write the answer: {error.strerror}")
        status = contract.FAILED
    for line in hook_lines(result):
        warn(line)
    if result.get("context"):
        warn(result["context"])
    if result["error"]:
        warn(f"mm: {result['error']}")
    return status


def _output(arguments: Arguments, result: "Json") -> str:
    if "json" in arguments.options:
        fields = {name: result.get(name) for name in _JSON_FIELDS}
        fields["hooks"] = result.get("hooks", [])
        return wire.dumps(fields, ascii_only=os.isatty(1)) + "\n"
    answer: str | None = result.get("answer")
    return "" if answer is None else answer.rstrip("\n") + "\n"
