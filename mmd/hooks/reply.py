"""What a hook may answer."""

from typing import Any

import msgspec
from msgspec import Struct

from mmd.config.hook_events import HookEvent
from mmd.errors import ProcessError
from mmd.messages import Json

MAX_REPLY_BYTES = 16 << 20

_decoder = msgspec.json.Decoder(dict[str, Any])


class Finished(Struct, frozen=True):
    """A run of a script or a module, before its output is read."""

    status: int
    stdout: bytes
    stderr: str


class Reply(Struct, frozen=True):
    action: str | None = None
    reason: str = ""
    context: str = ""
    rewrites: Json = {}
    notice: str = ""
    """For the user alone."""
    halts: bool = False
    """Whether a denial ends the whole question."""


def parse_reply(event: HookEvent, stdout: bytes) -> Reply:
    """Raises `ProcessError`, which never quotes a value: it could be what a filter should hide."""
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
        expected, wording = (dict, "an object") if key == "input" else (str, "a string")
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


def out_of_memory(limit: int) -> str:
    return f"ran out of memory ({show_size(limit)})"
