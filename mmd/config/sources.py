"""The files behind a loaded value, and whether they still hold the same bytes."""

import errno
import hashlib
import os
import stat
import time

from msgspec import Struct

from mmd.errors import ConfigError

MAX_FILES = 2000
MAX_TOTAL_BYTES = 512 << 20
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000

_Stamp = tuple[int, ...]


class Source(Struct, frozen=True):
    path: str
    """With links resolved."""
    content: bytes
    digest: str


class _Snapshot(Struct, frozen=True):
    limit: int
    outcome: tuple[str, str] | str
    """The real path and the digest, or why the file could not be read."""
    stamp: _Stamp | None
    """None when the file was so new that another edit could leave its stamp unchanged."""


class Sources:
    """Reads files, and notices when they change. Only `look_unchanged` may run on the loop."""

    def __init__(self) -> None:
        self._seen: dict[str, _Snapshot] = {}
        self.size = 0

    def read(self, path: str, limit: int) -> Source:
        if len(self._seen) >= MAX_FILES or self.size > MAX_TOTAL_BYTES:
            bounds = f"{MAX_FILES} files or {MAX_TOTAL_BYTES >> 20} MiB"
            raise ConfigError(f"cannot read {path}: the agents use more than {bounds} in all")
        snapshot, source = _take_snapshot(path, limit)
        self._seen.setdefault(path, snapshot)
        if isinstance(source, str):
            raise ConfigError(f"cannot read {path}: {source}")
        self.size += len(source.content)
        return source

    @property
    def paths(self) -> tuple[str, ...]:
        """Every file that was read or looked for, both as named and with links resolved."""
        real = [seen.outcome[0] for seen in self._seen.values() if isinstance(seen.outcome, tuple)]
        return tuple(dict.fromkeys([*self._seen, *real]))

    def is_missing(self, path: str) -> bool:
        """Return whether nothing is at `path`, not even a broken link, and watch for a change."""
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            self._seen.setdefault(path, _Snapshot(0, os.strerror(errno.ENOENT), ()))
            return True
        except OSError:
            pass  # reading it will name the cause
        return False

    def look_unchanged(self) -> bool:
        """Return whether one `stat` of each file proves that none has changed."""
        return all(seen.stamp == _stamp(path) for path, seen in self._seen.items())

    def are_unchanged(self) -> bool:
        """Return whether no file has changed, reading those whose `stat` leaves a doubt."""
        snapshots = dict(self._seen)
        for path, seen in self._seen.items():
            if seen.stamp != _stamp(path):
                snapshots[path], _ = _take_snapshot(path, seen.limit)
                if snapshots[path].outcome != seen.outcome:
                    return False
        self._seen = snapshots
        return True


def absolute(path: str, base_dir: str) -> str:
    return os.path.normpath(os.path.join(base_dir, os.path.expanduser(path)))


def _stamp(path: str) -> _Stamp:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ()
    return (found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino, found.st_dev)


def _is_settled(stamp: _Stamp) -> bool:
    if not stamp:
        return True
    changed = stamp[0]
    tick = _FINE_TICK_NS if changed % 10**9 else _COARSE_TICK_NS
    return time.time_ns() - changed > tick


def _take_snapshot(path: str, limit: int) -> tuple[_Snapshot, Source | str]:
    stamp = _stamp(path)
    trusted = stamp if _is_settled(stamp) else None
    try:
        content = _read_regular(path, limit)
        real_path = os.path.realpath(path)
        real_path.encode()  # it ends up in JSON
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        # The cause may pass, as a lack of descriptors does, while the file stays the same.
        return _Snapshot(limit, cause, None if stamp else stamp), cause
    source = Source(real_path, content, hashlib.sha256(content).hexdigest())
    return _Snapshot(limit, (source.path, source.digest), trusted), source


def _read_regular(path: str, limit: int) -> bytes:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        raise OSError("it is a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file")
    if found.st_size > limit:
        raise OSError(f"it is larger than the limit of {limit >> 20} MiB")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(limit)
