"""What the scripted model can be told to reply. A plain string is an `Answer` with that text."""

import itertools
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

_call_numbers = itertools.count(1)


@dataclass
class Call:
    name: str
    arguments: dict | str
    """A string is sent as it is, so it need not be JSON."""
    id: str = field(default_factory=lambda: f"call_{next(_call_numbers)}")

    @property
    def written(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Answer:
    """A well-formed reply, streamed in the dialect of the request."""

    text: str | Iterable[str] = ""
    """Several strings are sent as several chunks. A generator may wait between them."""
    calls: Iterable[Call] = ()
    thought: str = ""
    cut_off: bool = False
    usage: tuple[int, int] | None = (10, 5)
    """Tokens in and out."""
    details: tuple[int, int, int] = (0, 0, 0)
    """How many of those were read from the cache, written to it, and spent on reasoning."""

    @property
    def pieces(self):
        return filter(None, [self.text] if isinstance(self.text, str) else self.text)


@dataclass
class Raw:
    """Any HTTP response. Each item of `body` is a packet."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    broken: bool = False
    """Drop the connection after the last packet, without ending the response."""


class Held:
    """A reply that is sent only after `release()`. Its events are `threading.Event`s."""

    def __init__(self, reply="released"):
        self.reply = reply
        self.arrived = threading.Event()
        self.abandoned = threading.Event()
        """Set when mm hangs up on the request."""
        self.released = threading.Event()

    def release(self):
        self.released.set()


def call(tool, /, **arguments):
    """A reply that calls one tool: `call("bash", command="ls")`."""
    return Answer(calls=[Call(tool, arguments)])


def calls(*answers):
    """One reply with the calls of several: `calls(call(...), call(...))`."""
    return Answer(calls=[one for answer in answers for one in answer.calls])


def http_error(status, message="scripted failure", headers=None):
    """An error response. 429 and 5xx are retried, here at once; 400 ends the turn."""
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw(
        body, status, {"Content-Type": "application/json", "Retry-After": "0"} | (headers or {})
    )


def sse(*events):
    """Server-sent events, one for each dict or string."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()
