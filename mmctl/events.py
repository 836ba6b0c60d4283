"""What `--json`, `--events` and `--verbose` print."""

import os

from mmclient import wire
from mmclient.contract import Json
from mmclient.conversation import Conversation
from mmclient.formats import EventFormat, public_result
from mmclient.text import one_line
from mmctl.stdio import warn, write

_TITLE_CHARACTERS = 200


class EventPrinter:
    def __init__(self, session: Conversation, *, as_json: bool, lists_calls: bool) -> None:
        self.calls = 0
        self._session = session
        self._as_json = as_json
        self._lists_calls = lists_calls
        self._format = EventFormat()

    def __call__(self, sent: Json) -> None:
        event = self._format.convert(sent)
        if event is None:
            return
        if self._as_json:
            write(1, _json_line(event | {"sessionId": self._session.id or None}))
        if event["type"] == "call":
            self.calls += 1
            if self._lists_calls:
                warn(f"→ {event['tool']}: {one_line(event['title'][:_TITLE_CHARACTERS])}")


def result_line(result: Json, *, as_event: bool) -> bytes:
    return _json_line(({"type": "done"} if as_event else {}) | public_result(result))


def _json_line(value: Json) -> bytes:
    text = wire.dumps(value, ascii_only=os.isatty(1))
    for separator in "\x85\u2028\u2029":  # Some readers take these for line ends.
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"{text}\n".encode(errors="replace")
