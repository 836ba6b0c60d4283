"""The commands' unbuffered output, and their keyboard."""

import os
import stat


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
