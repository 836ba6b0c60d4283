"""What a session, or a test, does around each run of a hook."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from mmd.clock import Clock
from mmd.hooks.chain import Guard, Run
from mmd.messages import Json, Message


class Supervisor:
    """Follows one event through the chain. The defaults suit an event that has no session."""

    sent_back = False
    """Whether a hook has already refused an answer to this question."""

    def before_run(self, guard: Guard, payload: Json) -> None:
        """Update what follows from fields that an earlier hook may have rewritten."""

    def after_run(self, run: Run) -> None:
        """Take note of what a hook did."""

    @asynccontextmanager
    async def script_run(self, guard: Guard) -> AsyncIterator[tuple[Clock, Mapping[str, str]]]:
        """Yield the clock that times a script, and variables that are valid while it runs."""
        yield Clock(), {}

    async def conversation(self) -> Sequence[Message]:
        return ()
