"""What a server's errors mean: whether to try again, and what to tell the user."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from mmd.errors import MmError
from mmd.masking import mask

_BRIEF_CHARACTERS = 300
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context size has been exceeded"
    r"|(prompt|input) (is )?too long|too many (input )?tokens|reduce the length of the messages"
    r"|maximum (context|model|prompt|input) (length|limit)|maximum number of tokens allowed"
    r"|(exceeds?|longer than) (the )?([\w']+ )?context (length|window|size|limit)"
    r"|tokens exceed the configured limit|`max_new_tokens` must be <=|while limit is",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'(?:"n_ctx": ?|context (?:size|length) \(|maximum \w+ length (?:is|of) |configured limit of '
    r"|tokens allowed \(|tokens > |while limit is |too large for model with "
    r"|`max_new_tokens` must be <= )([1-9]\d{0,8})"
)
_PASSING_KINDS = (
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "server_error",
    "timeout_error",
)
_OUT_OF_CREDIT = "insufficient_quota"  # OpenAI sends it as a 429, and no wait cures it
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
    def is_bad_request(self) -> bool:
        return self.code in (400, 422)

    @property
    def is_overflow(self) -> bool:
        return self.code == 413 or (self.code != 429 and bool(_OVERFLOW.search(self.said)))

    @property
    def window(self) -> int | None:
        """The context size that an overflow error names."""
        return int(found[1]) if (found := _WINDOW.search(self.said)) else None


class Unreachable(ServerFault):
    """No connection could be made."""


def refusal(code: int, said: str, headers: Mapping[str, str]) -> ServerFault:
    """A response with another status than 200."""
    message = f"answered HTTP {code}"
    if 300 <= code < 400:
        message += ", a redirect, which mm does not follow"
    passing = _may_pass(code) and _OUT_OF_CREDIT not in said
    passing = {"true": True, "false": False}.get(headers.get("X-Should-Retry", ""), passing)
    return ServerFault(message, said, code=code, passing=passing, retry_after=_wait(headers))


def reported(error: Any) -> ServerFault:
    """An error object inside a 200 response."""
    details = error if isinstance(error, dict) else {}
    code = details["code"] if isinstance(details.get("code"), int) else 0
    passing = _may_pass(code) or details.get("type") in _PASSING_KINDS
    said = msgspec.json.encode(error).decode()
    return ServerFault("reported an error", said, code=code, passing=passing)


def brief(said: str, secrets: Iterable[str]) -> str:
    """One short line for a JSON error, an HTML page or plain text."""
    text = said
    with suppress(msgspec.DecodeError, RecursionError):
        text = _message_of(msgspec.json.decode(said))
    text = " ".join(mask(text, secrets).split())  # once JSON's escapes are undone
    if text.startswith("<"):
        text = title[1].strip() if (title := _TITLE.search(text)) else "an HTML page"
    return text if len(text) <= _BRIEF_CHARACTERS else f"{text[:_BRIEF_CHARACTERS]}…"


def _message_of(error: Any) -> str:
    if isinstance(error, list) and error:  # as Gemini sends it
        error = error[0]
    for key in ("error", "message", "detail"):
        if isinstance(error, dict):
            error = error.get(key) or error
    return error if isinstance(error, str) else msgspec.json.encode(error).decode()


def _may_pass(code: int) -> bool:
    return code in (408, 409, 429) or 500 <= code < 600


def _wait(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` holds a number of seconds or a date."""
    with suppress(ValueError):
        return max(0, float(headers.get("Retry-After-Ms", "")) / 1000)
    retry_after = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
