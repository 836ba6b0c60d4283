"""Reads and replaces a file by its resolved path. These calls block, so run them in threads.

They follow no link: one that is on the path now was not there when the call was approved.
"""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from mmclient import platform
from mmd.errors import ToolError
from mmd.sandbox.safe_files import make_subfolder, open_folder

MAX_FILE_BYTES = 10 << 20
CHANGED = "it has changed since it was read. Read it again"

_replacing = threading.Lock()  # agents at work side by side may share a file


def check_size(size: int) -> None:
    """Refuse a change that would make a file of this many bytes."""
    if size > MAX_FILE_BYTES:
        raise ToolError(f"it would be over the limit of {MAX_FILE_BYTES >> 20} MiB")


def load(path: str, limit: int = MAX_FILE_BYTES) -> bytes | None:
    """Return the file's bytes, or None if there is no such file."""
    parent, name = os.path.split(path)
    with _explained(), suppress(FileNotFoundError), open_folder("/", parent) as folder:
        return _read(folder, name or ".", limit)
    return None


def replace(path: str, expected: bytes | None, data: bytes, umask: int) -> None:
    """Put `data` in place in one step, unless the file no longer holds what is `expected`."""
    parent, name = os.path.split(path)
    draft = f".mm-{os.urandom(6).hex()}.tmp"
    make = partial(make_subfolder, mode=0o777 & ~umask)
    with _explained(), open_folder("/", parent, make=make) as folder:
        created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(created, "wb") as file:
                file.write(data)
                file.flush()
                if expected is None:
                    os.fchmod(created, 0o666 & ~umask)
                else:
                    _copy_attributes(f"{platform.descriptor_path(folder)}/{name}", created)
                os.fsync(created)
            with _replacing:
                if _read(folder, name, MAX_FILE_BYTES) != expected:
                    raise ToolError(CHANGED)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise ToolError("part of its path is not a folder, or has become a link") from error
        raise ToolError(str(error.strerror).lower()) from error


def _read(folder: int, name: str, limit: int) -> bytes | None:
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise ToolError("it is a folder. To list it, call bash with the command ls")
    if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
        raise ToolError("it is a device, a pipe or a socket")
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    with open(os.open(name, flags, dir_fd=folder), "rb") as file:
        data = file.read(limit + 1) or b""
    if len(data) > limit:
        raise ToolError(f"it is over the limit of {limit >> 20} MiB")
    return data


def _copy_attributes(original: str, draft: int) -> None:
    status = os.lstat(original)
    # A rename needs no right to the file itself, so that right is checked here.
    if not status.st_mode & 0o222 or not os.access(original, os.W_OK):
        raise ToolError("it is read-only")
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.fchown(draft, owner, group)
    os.fchmod(draft, stat.S_IMODE(status.st_mode))
    platform.copy_extended_attributes(original, draft)
