"""The library's blocking form."""

from collections.abc import Generator, Iterable
from typing import Self

from mmclient.base import BaseSession, StrPath, Verdict, answered
from mmclient.values import Done, Event, Result


class Session(BaseSession[Verdict]):
    """A conversation with an agent. Other threads may call `steer` and `cancel`."""

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(
        self, question: str, *, attachments: Iterable[StrPath] = (), literal: bool = True
    ) -> Result:
        """Return the question's result. Raise `TurnFailed` if it got no whole answer.

        `attachments` are relative to the session's directory. With `literal=False`, a question
        such as `/compact` is a slash command.
        """
        (last,) = self._turn(question, attachments, literal, with_events=False)
        return answered(last)

    def stream(
        self, question: str, *, attachments: Iterable[StrPath] = (), literal: bool = True
    ) -> Generator[Event, None, None]:
        """Ask, and yield the events up to `Done`. Closing the generator cancels the turn."""
        return self._turn(question, attachments, literal, with_events=True)

    def close(self) -> None:
        """End the session, and cancel its turn if one is running."""
        was_open = self._opened and not self._is_closed
        self._is_closed = True
        if was_open:
            self._conversation.close()

    def _open(self) -> None:
        if self._needs_opening():
            self._opened = self._connect()

    def _turn(
        self, question: str, attachments: Iterable[StrPath], literal: bool, *, with_events: bool
    ) -> Generator[Event, None, None]:
        self._claim()
        try:
            self._open()
            while self._conversation.is_busy:
                self._conversation.connection.receive()
            self._begin(question, attachments, literal=literal, stream=with_events)
            while not isinstance(step := self._next(with_events=with_events), Done):
                if step is None:
                    self._open()  # raises if the session was closed meanwhile
                    self._conversation.connection.receive()
                elif isinstance(step, dict):
                    self._answer(step, self._consult(step))
                else:
                    yield step
        finally:
            self._release()
        yield step
