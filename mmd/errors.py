"""Failures that are expected. Each message is written for the user and names the cause."""

from mmclient import contract


class MmError(Exception):
    status = contract.FAILED
    kind = "other"
    """What scripts are given as `errorKind`."""
    partial = ""
    """As much of the answer as there was."""


class UsageError(MmError):
    """The request cannot be right, whatever the state of the world."""

    status = contract.BAD_USAGE
    kind = "usage"


class ConfigError(UsageError):
    """A file that the user wrote is wrong."""


class UnknownSession(UsageError):
    """No session has this id."""


class Refused(MmError):
    """A hook refused or withheld a question, a relay or an answer."""

    status = contract.REFUSED
    kind = "refused"


class Halted(Refused):
    """A hook ended the whole question, and not just one call."""


class LimitReached(MmError):
    """One of an agent's `limits` is spent."""

    kind = "limit"


class Misfit(MmError):
    """The model gave no answer that fits `outputSchema`."""

    kind = "misfit"


class CutOff(MmError):
    """An answer stops short of its end."""

    kind = "limit"

    def __init__(self, message: str, partial: str) -> None:
        super().__init__(message)
        self.partial = partial


class ModelError(MmError):
    """A model's server failed, or refused the request."""

    kind = "model"


class ContentRefused(ModelError):
    """A model or its server refuses what the conversation holds, and would do so again."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class ToolError(MmError):
    """A tool call went wrong in a way that the model should hear of."""


class ProcessError(MmError):
    """A hook, server or callee failed. Its `stderr` is for the user, and never for a model."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr
