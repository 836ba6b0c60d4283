"""Reading and writing in a tree that commands can change, without following their links.

Paths are bytes. A folder's path in a project is a prefix: `b""` for the top, then `b"src/"`.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from pathlib import Path

from mmd.sandbox.safe_files import open_folder

MAX_FILE_BYTES = 32 << 20

Stamp = tuple[int, int, int, int, int]
"""What `stat` says of a file. The constants below are its positions."""
MODE, INODE, SIZE, MTIME, CTIME = range(5)
stamp_of = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")

_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def digest_of(content: bytes) -> bytes:
    """Return the name that git gives this content."""
    digest = hashlib.sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.digest()


def split(path: bytes) -> tuple[bytes, bytes]:
    """Return a path's folder, as a prefix, and its name."""
    cut = path.rfind(b"/") + 1
    return path[:cut], path[cut:]


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_root(root: bytes) -> AbstractContextManager[int]:
    if os.path.realpath(root) != root:
        raise OSError(errno.ELOOP, "its path now leads through a link")
    return open_folder("/", root, readable=True)


def read_file(name: bytes, folder: int | None, limit: int = MAX_FILE_BYTES) -> tuple[Stamp, bytes]:
    """Return a regular file's stamp, taken first, and its content."""
    with open(os.open(name, _FILE_FLAGS, dir_fd=folder), "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            raise OSError(errno.EFBIG, "it is too large, or not a regular file")
        content = b""
        while more := file.read(status.st_size - len(content)):
            content += more
        return stamp_of(status), content


def read_entry(name: bytes, folder: int, stamp: Stamp) -> tuple[Stamp, bytes]:
    """Read a file as `read_file` does, or the target of a link."""
    if stat.S_ISLNK(stamp[MODE]):
        return stamp, os.readlink(name, dir_fd=folder)
    return read_file(name, folder)


def read_or_empty(name: bytes, folder: int | None = None, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        return read_file(name, folder, limit)[1]
    except (OSError, ValueError):
        return b""


def write_whole(path: Path, content: bytes) -> None:
    """Write one of the store's own files, so that a kill leaves its old or its new content."""
    draft = path.with_name("draft")
    draft.write_bytes(content)
    draft.replace(path)
