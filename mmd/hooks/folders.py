"""Open the `read` and `write` folders of a wasm or Python hook."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from mmclient import platform
from mmd.errors import ProcessError
from mmd.paths import is_within, relative_to


class Folder(NamedTuple):
    name: str
    """Relative to the working directory, as the hook's entry has it."""
    writable: bool
    handle: str
    """A path that leads to the folder that was checked, even if a link is swapped in."""
    real_path: str


@contextmanager
def open_folders(cwd: str, read: Sequence[str], write: Sequence[str]) -> Iterator[list[Folder]]:
    """Yield the folders, checked and open. Raises `ProcessError`."""
    with ExitStack() as opened:
        writable = [opened.enter_context(_open(cwd, name, writable=True)) for name in write]
        readable = [opened.enter_context(_open(cwd, name, writable=False)) for name in read]
        for inner in readable:
            for outer in writable:
                if is_within(outer.real_path, inner.real_path):
                    raise ProcessError(
                        f"may only read {inner.name}, which lies in its write folder {outer.name}"
                    )
        yield writable + readable


def can_open(cwd: str, name: str) -> bool:
    """Return whether a hook could be given this folder."""
    try:
        with _open(cwd, name, writable=False):
            return True
    except ProcessError:
        return False


@contextmanager
def _open(cwd: str, name: str, *, writable: bool) -> Iterator[Folder]:
    try:
        descriptor = os.open(os.path.join(cwd, name), os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        raise ProcessError(f"needs the folder {name}, which does not exist") from None
    except OSError as error:
        raise ProcessError(f"cannot open the folder {name}: {error.strerror}") from None
    try:
        handle = platform.descriptor_path(descriptor)
        real_path = os.readlink(handle)
        if not relative_to(os.path.realpath(cwd), real_path):
            raise ProcessError(
                f"needs the folder {name}, which is not strictly inside the working directory"
            )
        yield Folder(name, writable, handle, real_path)
    finally:
        os.close(descriptor)
