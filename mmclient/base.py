"""All that `Session` and `AsyncSession` do, except for waiting."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.conversation import Conversation
from mmclient.formats import EventFormat
from mmclient.values import (
    Approval,
    Choice,
    Done,
    Event,
    Result,
    TurnFailed,
    read_approval,
    read_event,
    read_result,
)

StrPath = str | os.PathLike[str]
Verdict = bool | Choice | None
_Reply = TypeVar("_Reply")


class BaseSession(Generic[_Reply]):
    def __init__(
        self,
        agent: StrPath | None = None,
        *,
        cwd: StrPath = ".",
        env: Mapping[str, str] | None = None,
        model: str | None = None,
        yolo: bool = False,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        sandbox: bool = True,
        save: bool = True,
        resume: str | None = None,
        approve: Callable[[Approval], _Reply] | None = None,
    ) -> None:
        """Describe a session. It opens when its `with` block starts, or at the first question.

        `agent` and `cwd` are relative to this program's directory. `env` replaces its environment.
        `approve` decides on the calls that need a yes; without it they are refused. The other
        arguments are `mm`'s options of the same names.
        """
        self._cwd = os.path.abspath(cwd)
        self._env = os.environ if env is None else env
        self._resume = resume or None
        self._approve = approve
        self._hello: Json = {
            "agent": None if agent is None else os.path.realpath(agent),
            "cwd": self._cwd,
            "model": model,
            "yolo": yolo,
            "allow": _listed(allow),
            "deny": _listed(deny),
            "sandbox": sandbox,
            "save": save,
            "approvals": approve is not None,
            "stream": False,
        }
        self._opened: Conversation | None = None
        self._is_closed = False
        self._is_asking = False
        self._format = EventFormat()
        self._sent: deque[Json] = deque()
        self._notices: list[str] = []
        self._lock = threading.RLock()
        """Keeps `steer` and `cancel`, from any thread, apart from a turn's start and end."""

    @property
    def id(self) -> str:
        """The session's id, for `resume` and for `mmctl`."""
        return self._conversation.id

    def steer(self, text: str) -> bool:
        """Send the running turn a correction. Return False if no turn is running."""
        with self._lock:
            if self._is_closed or not (self._opened and self._opened.has_turn):
                return False
            self._opened.steer(text)
            return True

    def cancel(self) -> None:
        """Cancel the running turn, if there is one."""
        with self._lock:
            if self._opened and not self._is_closed:
                self._opened.cancel()

    @property
    def _conversation(self) -> Conversation:
        if self._opened is None:
            raise Failure("the session is not open yet", contract.BAD_USAGE)
        return self._opened

    def _needs_opening(self) -> bool:
        if self._is_closed:
            raise Failure("the session is closed", contract.BAD_USAGE)
        return self._opened is None

    def _connect(self) -> Conversation:
        """Open the session, starting the daemon if need be. This blocks."""
        conversation = Conversation(
            self._hello, self._on_event, cwd=self._cwd, env=self._env, resume=self._resume
        )
        try:
            conversation.open()
        except BaseException:
            conversation.connection.close()
            raise
        return conversation

    def _on_event(self, event: Json) -> None:
        self._sent.append(event)
        if event["type"] == "notice":
            self._notices.append(event["text"])

    def _claim(self) -> None:
        with self._lock:
            if self._is_asking:
                problem = "the session is answering another question; open one session for each"
                raise Failure(problem, contract.BAD_USAGE)
            self._is_asking = True

    def _release(self) -> None:
        """Cancel the turn if its reader has left before the end."""
        self.cancel()
        self._is_asking = False

    def _begin(
        self, question: str, attachments: Iterable[StrPath], *, literal: bool, stream: bool
    ) -> None:
        paths = [os.path.join(self._cwd, path) for path in _listed(attachments)]
        with self._lock:
            if self._conversation.has_turn:  # it was left unread, and has ended since
                self._conversation.result()
                self._sent.clear()
                self._notices.clear()
            self._conversation.ask(question, attachments=paths, literal=literal, stream=stream)

    def _next(self, *, with_events: bool) -> Event | Json | None:
        """Return the next event, or a request for approval, or None if the daemon must be read."""
        conversation = self._conversation
        if not with_events:
            self._sent.clear()
        while self._sent:
            if event := self._format.convert(self._sent.popleft()):
                return read_event(event)
        with self._lock:
            if not conversation.is_busy:
                result = conversation.result() | {"notices": self._notices}
                self._notices = []
                return Done(read_result(result))
        requests = conversation.connection.requests
        return requests[0] if requests else None

    def _consult(self, request: Json) -> _Reply:
        assert self._approve, "the daemon was told that nobody can approve"
        return self._approve(read_approval(request["params"]))

    def _answer(self, request: Json, verdict: object) -> None:
        offered = [option["optionId"] for option in request["params"]["options"]]
        if verdict is True:
            verdict = offered[0]  # the narrowest yes
        elif verdict is False or verdict is None:
            verdict = "no"
        if not isinstance(verdict, str) or verdict not in offered:
            raise ValueError(f"approve must return True, False or one of {offered}: {verdict!r}")
        self._conversation.answer(request, verdict)


def answered(last: Event) -> Result:
    """Return the result in a question's last event. Raise `TurnFailed` if it has no answer."""
    assert isinstance(last, Done)
    if last.result.status not in (contract.ANSWERED, contract.UNAPPROVED):
        raise TurnFailed(last.result)
    return last.result


def _listed(values: Iterable[StrPath]) -> list[StrPath]:
    """Take a lone string or path for a list of one, and not for a list of its letters."""
    return [values] if isinstance(values, str | os.PathLike) else list(values)
