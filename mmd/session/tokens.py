"""The tokens by which an `mm` that a tool, a hook or a callee starts finds its place in a tree."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Generic, Literal, TypeVar

from mmclient.contract import TOKEN_VARIABLE
from mmd.errors import MmError
from mmd.processes import DAEMON_MARK

Context = TypeVar("Context")
Holder = Literal["tool", "hook", "callee"]


class TokenExpired(MmError):
    def __init__(self) -> None:
        super().__init__(f"the command that this mm was started by has ended ({TOKEN_VARIABLE})")


def new_token() -> str:
    return f"{DAEMON_MARK}-{os.urandom(16).hex()}"


def is_in_a_tree(env: Mapping[str, str]) -> bool:
    """Return whether a client's environment has a token of this daemon's, valid or not."""
    return env.get(TOKEN_VARIABLE, "").startswith(DAEMON_MARK)


class CallToken(Generic[Context]):
    """A token that is valid for as long as the command that holds it runs."""

    def __init__(self, value: str, context: Context, holder: Holder, private: bool) -> None:
        self.env = {TOKEN_VARIABLE: value}
        self.context = context
        self.holder = holder
        self.private = private
        """Whether its holder was given text that must not be stored."""
        self.nested_runs: set[Callable[[], Awaitable[None]]] = set()
        """For each run that was started with this token, a function that cancels and awaits it."""


class CallTokens(Generic[Context]):
    """The valid tokens of one daemon."""

    def __init__(self) -> None:
        self._valid: dict[str, CallToken[Context]] = {}

    @asynccontextmanager
    async def issue(
        self, context: Context, holder: Holder, value: str = "", *, private: bool = False
    ) -> AsyncIterator[CallToken[Context]]:
        """Make a token valid within the block, and cancel its nested runs at the end."""
        value = value or new_token()
        token = self._valid[value] = CallToken(value, context, holder, private)
        try:
            yield token
        finally:
            del self._valid[value]
            if token.nested_runs:
                await asyncio.gather(*(interrupt() for interrupt in list(token.nested_runs)))

    def find(self, env: Mapping[str, str]) -> CallToken[Context] | None:
        """Return the token in a client's environment, or None if it is in none of our trees."""
        if not is_in_a_tree(env):
            return None
        value = env[TOKEN_VARIABLE]
        if value not in self._valid:
            raise TokenExpired
        return self._valid[value]
