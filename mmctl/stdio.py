"""The commands' standard streams: unbuffered output, the keyboard, and a question on stdin."""

import codecs
import os
import stat

from mmclient.contract import BAD_USAGE, MAX_MESSAGE_BYTES, Failure, TooBig

_SILENCE_SECONDS = 1
_READ_BYTES = 1 << 16
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's mark, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def write(descriptor: int, data: bytes) -> None:
    """Write all of `data`."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Some parent processes leave a shared pipe non-blocking.
            import select

            select.select([], [descriptor], [])


def warn(message: str) -> None:
    """Write a line to stderr, if anybody is still reading it."""
    from mmclient.text import inert  # not needed for a question that goes well

    try:
        write(2, f"{inert(message)}\n".encode())
    except OSError:
        return


def has_keyboard() -> bool:
    """Return whether there is a person at a terminal who can be asked."""
    keyboard = open_keyboard()
    if keyboard is not None:
        os.close(keyboard)
    return keyboard is not None


def open_keyboard() -> int | None:
    """Open the user's terminal, even if stdin is a pipe or a file.

    Return None for a background job, and for `</dev/null`, which says that nobody is there.
    """
    is_stdin = os.isatty(0)
    if not is_stdin and stat.S_ISCHR(os.fstat(0).st_mode):
        return None
    try:
        keyboard = os.dup(0) if is_stdin else os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None
    if _is_in_background(keyboard):
        os.close(keyboard)
        return None
    return keyboard


def _is_in_background(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:  # Job control applies only to the controlling terminal.
        return False


def read_question(typed: str) -> str:
    """Return what was typed after -p, followed by stdin."""
    mode = os.fstat(0).st_mode
    piped = "" if os.isatty(0) else _decode(_read_stdin(mode))
    question = "\n\n".join(part for part in (typed, piped) if part.strip())
    if not question:
        raise Failure("no question: give one after -p or --ask NAME, or on stdin", BAD_USAGE)
    if not piped.strip() and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        warn("mm: stdin was empty, so the question is sent alone")
    return question


def _read_stdin(mode: int) -> bytearray:
    may_stall = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    data = bytearray()
    while len(data) <= MAX_MESSAGE_BYTES:
        if may_stall and not _has_input(_SILENCE_SECONDS):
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
    raise TooBig


def _has_input(timeout: float | None) -> bool:
    import select

    return bool(select.select([0], [], [], timeout)[0])


def _decode(data: bytearray) -> str:
    mark = next(filter(data.startswith, _BYTE_ORDER_MARKS), None)
    try:
        # Stray bytes in UTF-8 are kept for now: sending them replaces them, with a notice.
        text = (
            data.decode(_BYTE_ORDER_MARKS[mark]) if mark else data.decode(errors="surrogateescape")
        )
    except UnicodeDecodeError as error:
        raise Failure(f"stdin is not valid {error.encoding}: {error.reason}", BAD_USAGE) from None
    if "\0" in text:
        problem = "stdin is binary, or UTF-16 with no byte order mark (see `iconv`)"
        raise Failure(problem, BAD_USAGE)
    return text.removeprefix("\ufeff").rstrip("\r\n")
