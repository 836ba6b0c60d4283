"""Puts a question together from the command line and stdin."""

import os
import stat

from mmclient import wire
from mmclient.contract import BAD_USAGE, MAX_MESSAGE_BYTES
from mmclient.failure import Failure
from mmclient.text import warn

SILENCE_SECONDS = 1
_READ_BYTES = 1 << 16


def read_question(words: list[str]) -> str:
    parts = (" ".join(words), "" if os.isatty(0) else _decode(_read_stdin()))
    question = "\n\n".join(part for part in parts if part.strip())
    if not question:
        raise Failure("no question: give one after -p or --ask NAME, or on stdin", BAD_USAGE)
    return question


def _read_stdin() -> bytearray:
    mode = os.fstat(0).st_mode
    may_stall = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    data = bytearray()
    while len(data) <= MAX_MESSAGE_BYTES:
        if may_stall and not _has_input(SILENCE_SECONDS):
            warn("mm: waiting for stdin to end (use </dev/null if there is nothing to read)")
            may_stall = False
        try:
            chunk = os.read(0, _READ_BYTES)
        except BlockingIOError:
            _has_input(None)
            continue
        if not chunk:
            return data
        data += chunk
    raise wire.too_big()


def _has_input(timeout: float | None) -> bool:
    import select

    return bool(select.select([0], [], [], timeout)[0])


def _decode(data: bytearray) -> str:
    if b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Failure("stdin is UTF-16 or binary; mm reads UTF-8 text (see `iconv`)", BAD_USAGE)
    return data.decode(errors="surrogateescape").removeprefix("\ufeff").rstrip("\r\n")
