"""The errors that a client reports in one sentence."""

from mmclient import contract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Failure(Exception):
    """Something that the user is told about, with the exit status that goes with it."""

    def __init__(
        self, message: str, status: int = contract.FAILED, data: "dict[str, Any] | None" = None
    ) -> None:
        super().__init__(message)
        self.message, self.status, self.data = message, status, data or {}


class NotRunning(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon is not running")


class Disconnected(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon stopped before it had answered; see `mmctl logs`")
