"""What a tree of sessions needs of whoever drives it."""

from collections.abc import Mapping
from typing import Literal, Protocol

from msgspec import Struct

from mmd.events import CallView, Chain, Event
from mmd.processes import ProcessAttributes, ProcessEnv, child_attributes
from mmd.tools.base import Editor

Choice = Literal["once", "session", "always", "no"]
Reach = Literal["inside", "outside", "unconfined", "host"]


class Settings(Struct, frozen=True, rename="camel"):
    """What a client asks for in all its sessions."""

    agent: str | None = None
    env: Mapping[str, str] = {}
    umask: int = 0o022
    process: ProcessAttributes | None = None
    yolo: bool = False
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    sandbox: bool = True
    model: str | None = None
    save: bool = True
    approvals: bool = True
    stream: bool = True
    events: bool = False
    """The client draws mm's own events, which ACP has no word for."""
    relay_only: bool = False
    """The session is there for one `mm --ask`, and its own model will not be called."""

    def process_env(self, cwd: str) -> ProcessEnv:
        """Return what this client's commands and hooks start with."""
        return ProcessEnv(cwd, self.env, self.umask, child_attributes(self.process))


class Approval(Struct, frozen=True):
    """A question to the user: may this call run?"""

    call_id: str
    chain: Chain
    tool: str
    view: CallView
    demand: str | None = None
    """Why the user must be asked, whatever `yolo` and `allow` say."""
    covers: str | None = None
    """What allowing it for the session would allow, if that is on offer."""
    reach: Reach | None = None
    """Where the call would act. For `host`, the choices are the session, always and no."""


class ApprovalReply(Struct, frozen=True):
    choice: Choice
    reason: str = ""
    """What the user tells the model with a no."""


class Client(Protocol):
    @property
    def streams(self) -> bool:
        """Whether someone sees an answer as it is written."""

    @property
    def editor(self) -> Editor | None: ...

    def emit(self, event: Event) -> None: ...

    async def drain(self) -> None:
        """Wait until the client has caught up with what was emitted."""

    async def approve(self, approval: Approval) -> ApprovalReply | None:
        """Ask the user. Return None if there is nobody to ask."""
