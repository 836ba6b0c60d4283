"""What a tree of sessions needs of whoever drives it."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from mmd.events import CallView, Chain, Event
from mmd.tools.base import Editor


class Settings(Struct, frozen=True, rename="camel"):
    """What a client asks for in all its sessions."""

    agent: str | None = None
    env: Mapping[str, str] = {}
    umask: int = 0o022
    yolo: bool = False
    model: str | None = None
    save: bool = True
    approvals: bool = True
    stream: bool = True
    events: bool = False
    """The client draws mm's own events, which ACP has no word for."""
    relay_only: bool = False
    """The session is there for one `mm --ask`, and its own model will not be called."""


class Approval(Struct, frozen=True):
    call_id: str
    chain: Chain
    tool: str
    view: CallView
    demand: str | None = None
    """Why a hook wants the user asked, whatever `yolo` and `allow` say."""
    covers: str | None = None
    """What allowing it for the session would allow, if that is on offer."""


class Decision(Struct, frozen=True):
    allowed: bool
    for_session: bool = False
    reason: str = ""


class Client(Protocol):
    @property
    def editor(self) -> Editor | None: ...

    def emit(self, event: Event) -> None: ...

    async def approve(self, approval: Approval) -> Decision | None:
        """None if it turns out that this client cannot ask anyone."""
