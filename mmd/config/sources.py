"""The files behind a loaded value, and whether they still hold the same bytes."""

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


class _Sighting(Struct, frozen=True):
    limit: int
    outcome: tuple[str, str] | str
    """The real path and the digest, or why the file could not be read."""
    stamp: _Stamp | None
    """None when the file was so new that another edit could leave its stamp unchanged."""


class Sources:
    """Only `look_unchanged` is quick enough for the event loop."""

    def __init__(self) -> None:
        self._seen: dict[str, _Sighting] = {}
        self.size = 0

    def read(self, path: str, limit: int) -> Source:
        if len(self._seen) >= MAX_FILES or self.size > MAX_TOTAL_BYTES:
            bounds = f"{MAX_FILES} files or {MAX_TOTAL_BYTES >> 20} MiB"
            raise ConfigError(f"cannot read {path}: the agents use more than {bounds} in all")
        sighting, source = _look(path, limit)
        self._seen.setdefault(path, sighting)
        if isinstance(source, str):
            raise ConfigError(f"cannot read {path}: {source}")
        self.size += len(source.content)
        return source

    def look_unchanged(self) -> bool:
        """True if one `stat` of each file proves it."""
        return all(seen.stamp == _stamp(path) for path, seen in self._seen.items())

    def are_unchanged(self) -> bool:
        """Compare the bytes of the files whose stamps prove nothing."""
        sightings = dict(self._seen)
        for path, seen in self._seen.items():
            if seen.stamp != _stamp(path):
                sightings[path], _ = _look(path, seen.limit)
                if sightings[path].outcome != seen.outcome:
                    return False
        self._seen = sightings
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


def _look(path: str, limit: int) -> tuple[_Sighting, Source | str]:
    stamp = _stamp(path)
    trusted = stamp if _is_settled(stamp) else None
    try:
        content = _read_regular(path, limit)
        real_path = os.path.realpath(path)
        real_path.encode()  # it ends up in JSON
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        # The cause may pass, as a lack of descriptors does, while the file stays the same.
        return _Sighting(limit, cause, None if stamp else stamp), cause
    source = Source(real_path, content, hashlib.sha256(content).hexdigest())
    return _Sighting(limit, (source.path, source.digest), trusted), source


def _read_regular(path: str, limit: int) -> bytes:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        raise OSError("it is a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file")
    if found.st_size > limit:
        raise OSError(f"it is larger than the limit of {limit >> 20} MiB")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(limit)
