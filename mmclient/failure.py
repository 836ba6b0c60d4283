"""The errors that a client reports in one sentence."""

from mmclient import contract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Failure(Exception):
    """An error whose message names the cause. `status` is what `mm` would exit with."""

    def __init__(
        self, message: str, status: int = contract.FAILED, data: "dict[str, Any] | None" = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.data = data or {}

    def as_result(self) -> "dict[str, Any]":
        """Return this in the form of a turn's result."""
        return self.data | {"status": self.status, "error": self.message}


class NotRunning(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon is not running")


class Disconnected(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon stopped before it had answered; see `mmctl logs`")
