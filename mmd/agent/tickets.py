"""How an `mm` that a tool, a hook or a callee starts finds its place in the tree."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal

from mmclient.contract import TOKEN_VARIABLE
from mmd.errors import MmError
from mmd.processes import DAEMON_MARK

if TYPE_CHECKING:
    from mmd.agent.seat import Seat
    from mmd.agent.work import Work

Holder = Literal["tool", "hook", "callee"]


class Expired(MmError):
    def __init__(self) -> None:
        super().__init__(f"the command that this mm was started by has ended ({TOKEN_VARIABLE})")


class Ticket:
    """Good for as long as the command that holds it runs."""

    def __init__(self, token: str, work: "Work", holder: Holder, private: bool) -> None:
        self.env = {TOKEN_VARIABLE: token}
        self.work, self.holder = work, holder
        self.private = private
        """Whether its holder was given text that must not be stored."""
        self.guests: set[Seat] = set()
        """Those at work under this ticket."""


class Tickets:
    def __init__(self) -> None:
        self._valid: dict[str, Ticket] = {}

    def new_token(self) -> str:
        return f"{DAEMON_MARK}-{os.urandom(16).hex()}"

    @asynccontextmanager
    async def issue(
        self, work: "Work", holder: Holder, token: str = "", *, private: bool = False
    ) -> AsyncIterator[Ticket]:
        token = token or self.new_token()
        ticket = self._valid[token] = Ticket(token, work, holder, private)
        try:
            yield ticket
        finally:
            del self._valid[token]
            if ticket.guests:
                await asyncio.gather(*(guest.interrupt() for guest in list(ticket.guests)))

    def find(self, env: Mapping[str, str]) -> Ticket | None:
        """None for a client outside every tree of this daemon."""
        token = env.get(TOKEN_VARIABLE, "")
        if not token.startswith(DAEMON_MARK):
            return None
        if token not in self._valid:
            raise Expired
        return self._valid[token]
