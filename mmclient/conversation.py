"""One session of the daemon, as `mm` and the library's two forms all drive it."""

import os

from mmclient import contract
from mmclient.contract import Disconnected, Failure, Json, working_directory
from mmclient.wire import connect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping


class Conversation:
    """Only opening and `close` wait for the daemon.

    A turn begins with `ask` or `start`. The caller then feeds `connection` while `is_busy`, deals
    with `connection.requests`, and takes the `result`.
    """

    def __init__(
        self,
        hello: Json,
        on_event: "Callable[[Json], None]",
        *,
        cwd: str | None = None,
        env: "Mapping[str, str]" = os.environ,
        resume: str | None = None,
        attach: str | None = None,
    ) -> None:
        """Begin to open a session; `open` finishes. An empty id stands for the folder's latest."""
        cwd = cwd or working_directory()
        self.on_event = on_event
        """Gets mm's events and ACP's updates alike; the kind of either is its `type`."""
        self.observer: Callable[[Json], None] | None = None
        """Sees each event before `on_event` does, whoever has replaced that."""
        self.id = resume or ""
        self.info: Json = {}
        self.commands: list[Json] = []
        self._folder: Json = {"cwd": cwd, "mcpServers": []}
        self._resumes = resume is not None
        self._is_detached = False
        self._is_cancelled = False
        self._turn = 0
        self._steers: dict[int, str] = {}
        first: tuple[str, Json] | None = None
        if attach is not None:
            first = ("_mm/attach", {"sessionId": attach or None, "cwd": cwd})
        elif not resume:
            first = ("_mm/latest" if self._resumes else "session/new", self._folder)
        self.connection = connect(
            hello | {"events": True}, self._on_notification, env=env, then=first
        )

    def open(self, *, interactive: bool = False) -> None:
        """Wait for the session. An `interactive` one also gets its history and its commands."""
        connection = self.connection
        if not self.id:
            opened = connection.wait(connection.last_id)
            self.id = opened["sessionId"]
        if self._resumes:
            method = "session/load" if interactive else "session/resume"
            opened = connection.call(method, self._folder | {"sessionId": self.id})
        self.info = opened["_meta"]["mm"]
        while interactive and not self.commands:
            connection.receive()

    def begin_close(self) -> int | None:
        """Return the request to wait for before hanging up, if `sessionEnd` hooks have to run."""
        if self.is_busy or self._is_detached or "sessionEnd" not in self.info.get("hooks", ()):
            return None
        return self.connection.send("session/close", {"sessionId": self.id})

    def close(self) -> None:
        """Hang up, which closes the session."""
        try:
            if closing := self.begin_close():
                self.connection.wait(closing)
        except Disconnected:
            return
        except Failure as failure:  # the turn's result stands
            self.connection.notice(failure.message)
        finally:
            self.connection.close()

    def start(self, method: str, params: Json) -> None:
        """Begin a turn with this request."""
        self._is_cancelled = False
        self._turn = self.connection.send(method, params | {"sessionId": self.id})

    def ask(
        self,
        question: str,
        callee: str | None = None,
        *,
        attachments: "Iterable[str]" = (),
        **switches: bool,
    ) -> None:
        """Begin a turn, or a relay to `callee`. The switches are `literal`, `detach`, `stream`."""
        text = question.encode(errors="surrogateescape").decode(errors="replace")
        if text != question:
            self.connection.notice("bytes that are not UTF-8 were sent as �")
        if callee:
            self.start("_mm/ask", {"agent": callee, "prompt": text})
            return
        blocks = [{"type": "text", "text": text}, *map(_link, attachments)]
        self.start("session/prompt", {"prompt": blocks, "_meta": {"mm": switches}})

    def steer(self, text: str) -> None:
        """Send text to the running turn. If the model never gets it, it is in `unsent`."""
        request = self.connection.send("_mm/steer", {"sessionId": self.id, "text": text})
        self._steers[request] = text

    def cancel(self) -> None:
        """Cancel the running turn. A signal handler may call this."""
        if self._turn and not self._is_cancelled:
            self._is_cancelled = True
            self.connection.notify("session/cancel", {"sessionId": self.id})

    def detach(self) -> None:
        """Leave the running turn to the daemon. The result then says `detached`."""
        self.connection.notify("_mm/detach", {"sessionId": self.id})

    def answer(self, request: Json, option: str | None, reason: str | None = None) -> None:
        """Answer an approval with the id of one of its options, or with None for no choice."""
        if request in self.connection.requests:
            self.connection.requests.remove(request)
        outcome = (
            {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        )
        self.connection.respond(request, {"outcome": outcome, "_meta": {"mm": {"reason": reason}}})

    @property
    def has_turn(self) -> bool:
        """Whether a turn was begun whose result is not taken yet."""
        return bool(self._turn)

    @property
    def is_busy(self) -> bool:
        is_answered = self.connection.is_answered
        return self.has_turn and not all(map(is_answered, (self._turn, *self._steers)))

    def result(self) -> Json:
        """Return how the turn ended, well or not."""
        try:
            reply: Json = self.connection.wait(self._turn)
            result: Json = reply["_meta"]["mm"] if "stopReason" in reply else reply
        except Failure as failure:
            result = self.identity | failure.as_result()
        finally:
            self._turn = 0
            self.connection.requests.clear()
        if result.get("detached"):
            self._is_detached = True
            result |= self.identity | {"status": contract.ANSWERED, "error": None}
        result["unsent"] = [*result.get("unsent", ()), *self._refused_steers()]
        return result

    @property
    def identity(self) -> Json:
        """The fields of a result that are known before its turn ends."""
        return {"sessionId": self.id or None, "model": self.info.get("model")}

    def _refused_steers(self) -> list[str]:
        steers = self._steers
        self._steers = {}
        return [text for request, text in steers.items() if not self._was_accepted(request)]

    def _was_accepted(self, steer: int) -> bool:
        try:
            return bool(self.connection.wait(steer)["accepted"])
        except Failure:
            return False

    def _on_notification(self, method: str, params: Json) -> None:
        event = params
        if method == "session/update":
            event = params["update"]
            event["type"] = event["sessionUpdate"]
        if method == "$/cancel_request":
            self.connection.requests.clear()
        elif event.get("type") == "available_commands_update":
            self.commands = event["availableCommands"]
        elif "type" in event:
            if self.observer:
                self.observer(event)
            self.on_event(event)


def _link(path: str) -> Json:
    from pathlib import Path

    return {"type": "resource_link", "uri": Path(path).as_uri(), "name": os.path.basename(path)}
