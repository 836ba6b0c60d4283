"""What the turn loop needs of a tool."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct

from mmd.clock import Clock
from mmd.errors import MmError
from mmd.events import Diff
from mmd.messages import Image, Json, ToolSpec
from mmd.policy.call import Call


class Output(Struct, frozen=True):
    """The result of a call."""

    text: str
    error: str | None = None
    """mm's own short sentence when the call failed. The tool's words are all in `text`."""
    images: tuple[Image, ...] = ()
    context: str = ""
    """What mm adds for the model: a subfolder's instructions, or what the sandbox stopped."""
    on_delivered: Callable[[], None] | None = None
    """Call this once a request has carried the result to the model, unchanged by any hook."""


class Invocation(Struct, frozen=True):
    """What a running call gets from its turn."""

    clock: Clock
    """For the call's time limit: `async with clock.limit(seconds)`."""
    env: Mapping[str, str]
    """To add to a command's environment, so that an `mm` in it joins the tree."""
    on_output: Callable[[str], None] | None = None
    """Takes a command's output as it comes. None if nobody may see it before the hooks do."""
    was_told: Callable[[str], bool] = lambda text: False
    """Whether an earlier result that is still in the conversation has this text."""


class Action(Struct, frozen=True):
    """A valid call, of which nothing has been done yet."""

    title: str
    kind: str
    """One of ACP's tool kinds."""
    run: Callable[[Invocation], Awaitable[Output]]
    """May raise `ToolError`."""
    call: Call
    """What rules and approvals judge."""
    preview: Callable[[], Awaitable[Diff]] | None = None
    """Returns the change that `run` will make. Called after the hooks; may raise `ToolError`."""
    changes_files: bool = False
    """Whether it may change the project, which must then be recorded first for undo."""

    @property
    def path(self) -> str | None:
        """The file that it touches, with links resolved."""
        return self.call.path


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    def plan(self, arguments: Json) -> Action:
        """Check the arguments, quickly and with no effect.

        A `ToolError` goes to the model. Any other `MmError` ends the turn.
        """


class Editor(Protocol):
    """An editor's files, unsaved changes included. Its methods raise `ToolError`."""

    @property
    def can_read(self) -> bool: ...

    @property
    def can_write(self) -> bool: ...

    async def read(self, path: str) -> str: ...

    async def write(self, path: str, text: str) -> None: ...


def require_working_directory(cwd: str) -> None:
    """End the turn if the session's folder is gone: no call can work, so a retry is no use."""
    if not os.path.isdir(cwd):
        raise MmError(
            f"the session's folder {cwd} no longer exists. Create or restore it and ask again, "
            "or start mm in another folder"
        )
