"""What a server's errors mean: whether to try again, and what to tell the user."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from mmd.errors import MmError

_BRIEF_CHARACTERS = 300
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|context size has been exceeded"
    r"|maximum (context|model|prompt) length|maximum number of tokens allowed"
    r"|exceeds? (the )?(\w+ )?context (length|window|size|limit)",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'(?:"n_ctx": ?|context size \(|maximum \w+ length (?:is|of) |configured limit of '
    r"|tokens allowed \(|tokens > )([1-9]\d{0,8})"
)
_PASSING_KINDS = ("overloaded_error", "api_error", "rate_limit_error", "server_error")
_TITLE = re.compile(r"<title>([^<]*)", re.IGNORECASE)


class ServerFault(MmError):
    """The message says what the server did, and reads on from the server's title."""

    def __init__(
        self,
        message: str,
        said: str = "",
        *,
        code: int = 0,
        passing: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.said = said
        """The server's own words, which may echo a key."""
        self.code = code
        self.passing = passing
        """Whether the same request may well work next time."""
        self.retry_after = retry_after

    @property
    def is_overflow(self) -> bool:
        return self.code == 413 or (self.code != 429 and bool(_OVERFLOW.search(self.said)))

    @property
    def window(self) -> int | None:
        """The context size that an overflow error names."""
        return int(found[1]) if (found := _WINDOW.search(self.said)) else None


class Unreachable(ServerFault):
    """No connection could be made."""


def refusal(code: int, said: str, retry_after: str) -> ServerFault:
    """A response with another status than 200."""
    message = f"answered HTTP {code}"
    if 300 <= code < 400:
        message += ", a redirect, which mm does not follow"
    return ServerFault(
        message, said, code=code, passing=_may_pass(code), retry_after=_seconds(retry_after)
    )


def reported(error: Any) -> ServerFault:
    """An error object inside a 200 response."""
    details = error if isinstance(error, dict) else {}
    code = details["code"] if isinstance(details.get("code"), int) else 0
    passing = _may_pass(code) or details.get("type") in _PASSING_KINDS
    said = msgspec.json.encode(error).decode()
    return ServerFault("reported an error", said, code=code, passing=passing)


def brief(said: str, secrets: Iterable[str]) -> str:
    """One short line for a JSON error, an HTML page or plain text."""
    try:
        found = msgspec.json.decode(said)
    except (msgspec.DecodeError, RecursionError):
        found = said
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key) or found
    text = found if isinstance(found, str) else said
    for secret in secrets:  # after JSON's escapes are undone, and before a cut can split one
        text = text.replace(secret, "[hidden]")
    text = " ".join(text.split())
    if text.startswith("<"):
        text = title[1].strip() if (title := _TITLE.search(text)) else "an HTML page"
    return text if len(text) <= _BRIEF_CHARACTERS else f"{text[:_BRIEF_CHARACTERS]}…"


def _may_pass(code: int) -> bool:
    return code in (408, 429) or 500 <= code < 600


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds or a date."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
