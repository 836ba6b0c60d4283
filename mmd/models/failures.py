"""What a server's errors mean: whether to retry, and what to tell the user."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from mmd.errors import ModelError
from mmd.masking import mask
from mmd.models import quirks

_BRIEF_CHARACTERS = 300
_TITLE = re.compile(r"<title>([^<]*)", re.IGNORECASE)
_WINDOW = re.compile(rf"(?:{quirks.BEFORE_WINDOW_SIZE.pattern})(?P<size>[1-9]\d{{0,8}})")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|h|m|s)[a-z]* ?", re.IGNORECASE)
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class ServerFault(ModelError):
    """One failed attempt. The message says what the server did, and follows the server's name."""

    def __init__(
        self,
        message: str,
        body: str = "",
        *,
        status: int = 0,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.body = body
        """The server's own words, which may echo a key."""
        self.status = status
        self.retryable = retryable
        """Whether the same request may work next time."""
        self.retry_after = retry_after
        self.path = ""
        """That of the API which was asked."""

    @property
    def is_bad_request(self) -> bool:
        return self.status in (400, 422)

    @property
    def concerns_request(self) -> bool:
        """Whether its words may name a fault in the request, and not in the key or the rate."""
        return self.status not in (401, 429)

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or self._says(quirks.OVERFLOW)

    @property
    def is_refusal(self) -> bool:
        return not self.retryable and self._says(quirks.REFUSAL)

    @property
    def is_malformed_call(self) -> bool:
        return self._says(quirks.MALFORMED_CALL)

    @property
    def advice(self) -> str | None:
        for advice in quirks.ADVICE:
            if advice.path in ("", self.path) and self._says(advice.words):
                return advice.remedy
        return None

    @property
    def blamed_options(self) -> list[quirks.Option]:
        """The options that the server may have rejected, the likeliest first."""
        # llama.cpp and Ollama reject an image with a 500. Other outages say nothing of a request.
        is_outage = (self.retryable and self.status != 500) or self.body.lstrip().startswith("<")
        if is_outage or self.advice:
            return []
        named = [option for option, words in quirks.REJECTED_OPTIONS.items() if self._says(words)]
        return [*named, *quirks.SUSPECTED_OPTIONS] if self.is_unexplained else named

    @property
    def is_unexplained(self) -> bool:
        """Whether the server rejected the request in words that mm does not know."""
        return self.is_bad_request and not (self.retryable or self.is_refusal or self.advice)

    @property
    def window(self) -> int | None:
        """The context size that an overflow error names."""
        return int(found["size"]) if (found := _WINDOW.search(self.body)) else None

    def _says(self, words: re.Pattern[str]) -> bool:
        return self.concerns_request and bool(words.search(self.body))


class Unreachable(ServerFault):
    """No connection could be made."""


class Refusal(ServerFault):
    """The model or a content filter stopped the reply."""

    def __init__(self, explanation: str) -> None:
        super().__init__("declined to go on with this request", explanation)

    @property
    def is_refusal(self) -> bool:
        return True

    @property
    def concerns_request(self) -> bool:
        return False  # its words are the model's own


def from_response(status: int, body: str, headers: Mapping[str, str]) -> ServerFault:
    """Interpret a response whose status is not 200."""
    message = f"answered HTTP {status}"
    if 300 <= status < 400:
        message += ", a redirect, which mm does not follow"
    told = {"true": True, "false": False}.get(headers.get("X-Should-Retry", ""))
    retryable = _is_retryable(status, body) if told is None else told
    delay = _delay_in_headers(headers)
    if delay is None:
        delay = _delay_in_body(body)
    return ServerFault(message, body, status=status, retryable=retryable, retry_after=delay)


def from_stream(error: Any) -> ServerFault:
    """Interpret an error object inside a 200 response."""
    body = msgspec.json.encode(error).decode()
    status = _status_of(error) if isinstance(error, dict) else 0
    return ServerFault(
        "reported an error",
        body,
        status=status,
        retryable=_is_retryable(status, body),
        retry_after=_delay_in_body(body),
    )


def brief(body: str, secrets: Iterable[str]) -> str:
    """Make one short line of a JSON error, an HTML page or plain text, with no secret in it."""
    text = body
    with suppress(msgspec.DecodeError, RecursionError):
        text = _message_of(msgspec.json.decode(body))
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


def _status_of(error: Mapping[str, Any]) -> int:
    for value in map(error.get, ("code", "status_code", "type")):
        if isinstance(value, int):
            return value
        if isinstance(value, str) and value in quirks.STATUS_OF_ERROR_TYPE:
            return quirks.STATUS_OF_ERROR_TYPE[value]
    return 0


def _is_retryable(status: int, body: str) -> bool:
    is_temporary = status in (408, 409, 429) or 500 <= status < 600
    return is_temporary and not quirks.OUT_OF_CREDIT.search(body)


def _delay_in_headers(headers: Mapping[str, str]) -> float | None:
    """Read `Retry-After`, which holds a number of seconds or a date."""
    with suppress(ValueError):
        return max(0, float(headers.get("Retry-After-Ms", "")) / 1000)
    retry_after = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None


def _delay_in_body(body: str) -> float | None:
    """Return the longest delay that the body names, such as `20ms`, `2m3.5s` or `6 seconds`."""
    delays = []
    for lead in quirks.BEFORE_RETRY_DELAY.finditer(body):
        position = lead.end()
        seconds = 0.0
        while part := _DURATION.match(body, position):
            seconds += float(part[1]) * _SECONDS_IN[part[2].lower()]
            position = part.end()
        delays.append(seconds)
    return max(delays, default=0) or None
