"""Unbuffered output for the commands."""

import os

from mmclient.text import inert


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
    try:
        write(2, f"{inert(message)}\n".encode())
    except OSError:
        return
