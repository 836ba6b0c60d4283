"""JSON through Python's C module alone: importing `json` takes longer than a warm question."""

import _json

from mmclient.contract import BAD_USAGE, MAX_MESSAGE_BYTES
from mmclient.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Dialect:
    strict = True
    parse_int = int
    parse_float = parse_constant = float

    def __getattr__(self, hook: str) -> None:
        """Have none of the scanner's hooks, of which newer Pythons ask for more."""


_scan = _json.make_scanner(_Dialect())  # type: ignore[arg-type]


def dumps(value: object, *, ascii_only: bool = False) -> str:
    quote = _json.encode_basestring_ascii if ascii_only else _json.encode_basestring
    encoder = _json.make_encoder(None, str, quote, None, ":", ",", False, False, False)
    return "".join(encoder(value, 0))


def too_big() -> Failure:
    return Failure(f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB", BAD_USAGE)


def encode(message: dict[str, object]) -> bytes:
    """Return a message as one line of the protocol."""
    try:
        line = f"{dumps({'jsonrpc': '2.0', **message})}\n".encode()
    except UnicodeEncodeError as error:
        name = error.object[: error.end].rpartition('"')[2]
        raise Failure(f"mm can only use names that are valid UTF-8: {name}", BAD_USAGE) from None
    if len(line) > MAX_MESSAGE_BYTES:
        raise too_big()
    return line


def decode(line: bytes | bytearray) -> "dict[str, Any]":
    try:
        message = _scan(line.decode(), 0)[0]
    except (ValueError, StopIteration):
        message = None
    if not isinstance(message, dict):
        raise Failure("what listens on mm's socket does not speak its protocol")
    return message
