"""The machine's root-only files, sockets and ports, which commands must not reach."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from mmd.sandbox.safe_files import change_mark, parents, read_text

_SEARCH_DEPTHS = {"/etc": 8, "/usr/local/etc": 8, "/usr/etc": 8, "/opt": 3, "/usr/local": 1}
_MAX_ENTRIES = 2000
"""A search goes no deeper than a level that has this many."""
_LISTENING_PORT = re.compile(r"^ *\d+: [0-9A-F]+:([0-9A-F]{4}) \S+ 0A ", re.MULTILINE)
_SOCKET_PATH = re.compile(r"\d (/.*)")


def is_for_root_only(path: str) -> bool:
    """Return whether the daemon can read a system file only because it runs as root."""
    if os.geteuid() != 0:
        return False
    with suppress(OSError):
        return any(_is_closed(os.stat(each).st_mode) for each in (*parents(path), path))
    return False


def root_only_paths() -> tuple[str, ...]:
    """Return the system files to hide, if the daemon is root and so could read them."""
    if os.geteuid() != 0:
        return ()
    return _search_system(change_mark(_SEARCH_DEPTHS))


@lru_cache(1)
def _search_system(mark: object) -> tuple[str, ...]:
    return tuple(path for top, depth in _SEARCH_DEPTHS.items() for path in _search(top, depth))


def _search(top: str, depth: int) -> Iterator[str]:
    folders = [top]
    for _ in range(depth):
        entries: list[os.DirEntry[str]] = []
        for folder in folders:
            with suppress(OSError):
                entries += [entry for entry in os.scandir(folder) if not entry.is_symlink()]
        folders = []
        for entry in entries:
            with suppress(OSError):
                if _is_closed(entry.stat().st_mode):
                    yield entry.path
                elif entry.is_dir() and len(entries) < _MAX_ENTRIES:
                    folders.append(entry.path)


def _is_closed(mode: int) -> bool:
    return not mode & (stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH)


def socket_paths() -> set[str]:
    """Return the paths of this machine's open sockets, which a read-only mount leaves usable."""
    found = set()
    for path in set(_SOCKET_PATH.findall(read_text("/proc/net/unix"))):
        with suppress(OSError):
            status = os.stat(path)
            if stat.S_ISSOCK(status.st_mode):
                found.add(_real_path(path, status.st_ino))
    return found


@lru_cache(1024)
def _real_path(path: str, inode: int) -> str:
    return os.path.realpath(path)


def listening_ports() -> set[int]:
    tables = read_text("/proc/net/tcp") + read_text("/proc/net/tcp6")
    return {int(port, 16) for port in _LISTENING_PORT.findall(tables)}
