"""What the turn loop needs of a tool."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct

from mmd.clock import Clock
from mmd.events import Diff
from mmd.messages import Json, ToolSpec


class Output(Struct, frozen=True):
    text: str
    error: str | None = None
    """mm's own short sentence when the call failed. The tool's words are all in `text`."""


class Invocation(Struct, frozen=True):
    """What the agent lends to one running call."""

    clock: Clock
    """For the call's time limit: `async with clock.limit(seconds)`."""
    env: Mapping[str, str]
    """To add to a command's environment, so that an `mm` in it joins the tree."""


class Action(Struct, frozen=True):
    """A valid call, of which nothing has been done yet."""

    title: str
    kind: str
    """One of ACP's tool kinds."""
    run: Callable[[Invocation], Awaitable[Output]]
    """May raise `ToolError`."""
    subject: str = ""
    """What an `allow` pattern is compared with: the command, the path or the callee."""
    path: str | None = None
    """The file that it touches, with links resolved."""
    harmless: bool = False
    """Whether a top agent may do it unasked."""
    preview: Callable[[], Awaitable[Diff]] | None = None
    """The change that `run` will make. Called after the hooks, and may raise `ToolError`."""
    on_filtered: Callable[[], None] | None = None
    """Called if a hook rewrote or withheld the output, so that the model did not see it all."""


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    def plan(self, arguments: Json) -> Action:
        """Check the arguments, quickly and with no effect. Raises `ToolError`."""


class Editor(Protocol):
    """An editor's files, unsaved changes included. Its methods raise `ToolError`."""

    @property
    def can_read(self) -> bool: ...

    @property
    def can_write(self) -> bool: ...

    async def read(self, path: str) -> str: ...

    async def write(self, path: str, text: str) -> None: ...
