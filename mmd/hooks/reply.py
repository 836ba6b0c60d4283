"""Read a hook's reply, and word the failures that every kind of hook can have."""

from typing import Any

import msgspec
from msgspec import Struct

from mmd.config.hook_events import HookEvent
from mmd.errors import ProcessError
from mmd.messages import Json

MAX_REPLY_BYTES = 16 << 20

_TYPES = {"input": (dict, "an object"), "attachments": (list, "a list")}
_decoder = msgspec.json.Decoder(dict[str, Any])


class Finished(Struct, frozen=True):
    """A finished run of a hook, before its output is parsed."""

    status: int
    stdout: bytes
    stderr: str
    source: str = ""
    """The file and line to blame for a bad reply, if the runner knows them."""


class Reply(Struct, frozen=True):
    action: str | None = None
    reason: str = ""
    context: str = ""
    rewrites: Json = {}
    notice: str = ""
    """Text for the user, which no model sees."""
    halts: bool = False
    """Whether a denial ends the whole question."""


def parse_reply(event: HookEvent, stdout: bytes) -> Reply:
    """Check and return a reply. A `ProcessError` quotes no value, since that could be a secret."""
    if not stdout.strip():
        return Reply()
    try:
        fields = _decoder.decode(stdout)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ProcessError("printed something other than one JSON object") from None
    for key, value in fields.items():
        if key not in event.reply_keys:
            valid = ", ".join(event.reply_keys) or "nothing"
            raise ProcessError(f"answered with the key {key[:20]!r}; {event.name} takes {valid}")
        expected, wording = _TYPES.get(key, (str, "a string"))
        if value is not None and not isinstance(value, expected):
            raise ProcessError(f"answered with a value for {key} that is not {wording}")
    action = fields.get("action")
    if action is not None and action not in event.actions:
        valid = ", ".join(event.actions)
        raise ProcessError(f"answered with the action {action[:20]!r}; {event.name} takes {valid}")
    rewrites = {key: fields[key] for key in event.rewrites if fields.get(key) is not None}
    return Reply(action, fields.get("reason") or "", fields.get("context") or "", rewrites)


def show_size(size: int) -> str:
    return f"{size / (1 << 20):.4g} MiB"


def timed_out(seconds: float) -> str:
    return f"timed out after {seconds:g} s"


def out_of_memory(limit: int) -> str:
    return f"ran out of memory ({show_size(limit)})"
