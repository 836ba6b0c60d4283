"""Notices a model that makes the same failing call again and again."""

import re
from collections import Counter

from mmd.errors import LimitReached
from mmd.messages import ToolCall, excerpt

WARN_AFTER = 3
STOP_AFTER = 6
_QUICK_SECONDS = 1
_SLEEPS = re.compile(r"\bsleep\b")
_DURATION = re.compile(r"\d\.\d+")


class RepeatedFailures:
    """Counts identical failures that follow each other quickly.

    A success, a slow call or a `sleep` starts the count anew, so that polling can go on.
    """

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, int]] = Counter()

    def note(self, call: ToolCall, failure: str | None, seconds: float) -> str:
        """Count a finished call, and return a warning for the model if it is due."""
        if failure is None or seconds > _QUICK_SECONDS or _SLEEPS.search(call.arguments):
            self._counts.clear()
            return ""
        key = (call.name, call.arguments, hash(_DURATION.sub("", failure)))
        self._counts[key] += 1
        if self._counts[key] < WARN_AFTER:
            return ""
        return (
            f"This same call has now failed {self._counts[key]} times in the same way. "
            "Do not repeat it: try something else, or tell the user. "
            "If you are waiting for something, sleep between tries."
        )

    def raise_if_stuck(self) -> None:
        for (tool, _, _), count in self._counts.most_common(1):
            if count >= STOP_AFTER:
                raise LimitReached(
                    f"stopped, because the model repeated one failing call of {excerpt(tool)} "
                    f"{count} times"
                )
