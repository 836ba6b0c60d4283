"""One conversation with the daemon, as every mode of `mm` sees it."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import os
import time

from mmclient import contract
from mmclient.connection import connect, working_directory
from mmclient.failure import Disconnected, Failure
from mmclient.text import hook_list, warn
from mmctl.options import Arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from mmclient.connection import Json

_LOCAL_AGENT_FILE = "agent.yaml"


def hello_for(arguments: Arguments) -> "Json":
    given = arguments.options
    path = arguments.file
    if path is not None:
        path = os.path.realpath(os.path.join(working_directory(), path))
    return {
        "agent": path,
        "model": given.get("model"),
        "yolo": "yolo" in given,
        "save": "no-save" not in given,
    }


def mention_local_agent_file(arguments: Arguments) -> None:
    """An agent file that merely lies in the directory is never run, since its hooks are code."""
    chosen = arguments.file is not None or arguments.options.keys() & {"continue", "resume"}
    if chosen or os.environ.get("MM_CONFIG") or os.environ.get(contract.TOKEN_VARIABLE):
        return
    path = os.path.join(working_directory(), _LOCAL_AGENT_FILE)
    if os.path.isfile(path) and path != contract.user_agent_file():
        warn(f"mm: this folder's {_LOCAL_AGENT_FILE} is not used; run `mm {_LOCAL_AGENT_FILE}`")


class Session:
    """Opening takes two steps, so that the caller can work while the daemon does."""

    def __init__(self, hello: "Json", given: dict[str, str], on_event: "Callable[[Json], None]"):
        """Start to open the conversation that the options `given` choose."""
        self.on_event = on_event
        """Gets mm's events and ACP's updates alike; the kind of either is its `type`."""
        self.id = given.get("resume", "")
        self.info: Json = {}
        self.commands: list[Json] = []
        self._turn = 0
        self._cancelled_at: float | None = None
        self._place: Json = {"cwd": working_directory(), "mcpServers": []}
        self._is_new = not given.keys() & {"continue", "resume"}
        first = "session/new" if self._is_new else "_mm/latest"
        then = None if self.id else (first, self._place)
        self.connection = connect(hello | {"events": True}, self._on_notification, then=then)

    def open(self, *, interactive: bool = False) -> None:
        """An `interactive` session gets its history replayed, and waits for its commands."""
        connection = self.connection
        if not self.id:
            opened = connection.wait(connection.last_id)
            self.id = opened["sessionId"]
        if not self._is_new:
            method = "session/load" if interactive else "session/resume"
            opened = connection.call(method, self._place | {"sessionId": self.id})
        self.info = opened["_meta"]["mm"]
        while interactive and not self.commands:
            connection.receive()

    def close(self) -> None:
        """Hang up, which closes the session. Only `sessionEnd` hooks are worth waiting for."""
        try:
            if "sessionEnd" in self.info["hooks"] and not self.is_busy:
                self.connection.call("session/close", {"sessionId": self.id})
        except Disconnected:
            return
        finally:
            self.connection.close()

    def ask(self, question: str, callee: str | None = None, patience: float = 0) -> None:
        """Start a turn. Ctrl-C cancels it; another, `patience` seconds later, gives up on it."""
        text = question.encode(errors="surrogateescape").decode(errors="replace")
        if text != question:
            self.on_event({"type": "notice", "text": "bytes that are not UTF-8 were sent as �"})
        method = "_mm/ask" if callee else "session/prompt"
        blocks = [{"type": "text", "text": text}]
        params: Json = {"agent": callee, "prompt": text} if callee else {"prompt": blocks}
        # A Ctrl-C while the question is on its way must wait: the cancel has to follow it.
        early: list[object] = []
        self._usual_handler = _signal.signal(_signal.SIGINT, lambda *press: early.append(press))
        try:
            self._turn = self.connection.send(method, params | {"sessionId": self.id})
        except Failure:
            _signal.signal(_signal.SIGINT, self._usual_handler)
            raise
        self._cancelled_at = None
        _signal.signal(_signal.SIGINT, lambda *_: self._interrupt(patience))
        if early:
            self._interrupt(patience)

    @property
    def is_busy(self) -> bool:
        return bool(self._turn) and not self.connection.is_answered(self._turn)

    def result(self) -> "Json":
        """How the turn ended, well or not."""
        try:
            reply: Json = self.connection.wait(self._turn)
        except Failure as failure:
            return {"sessionId": self.id, "model": self.info["model"]} | result_of(failure)
        finally:
            self._turn = 0
            self.connection.requests.clear()
            _signal.signal(_signal.SIGINT, self._usual_handler)
        result: Json = reply["_meta"]["mm"] if "stopReason" in reply else reply
        return result

    def _interrupt(self, patience: float) -> None:
        if self._cancelled_at is None:
            self._cancelled_at = time.monotonic()
            self.connection.notify("session/cancel", {"sessionId": self.id})
        elif time.monotonic() - self._cancelled_at >= patience:
            raise KeyboardInterrupt

    def _on_notification(self, method: str, params: "Json") -> None:
        event = params
        if method == "session/update":
            event = params["update"] | {"type": params["update"]["sessionUpdate"]}
        if method == "$/cancel_request":
            self.connection.requests.clear()
        elif event.get("type") == "available_commands_update":
            self.commands = event["availableCommands"]
        elif "type" in event:
            self.on_event(event)


def result_of(failure: Failure) -> "Json":
    return failure.data | {"status": failure.status, "error": failure.message}


def hook_lines(result: "Json") -> list[str]:
    return [f"  {line}" for line in hook_list(result.get("hooks", ()))]
