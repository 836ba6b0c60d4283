"""Reads which files a repository tracks, from its index. See gitformat-index(5)."""

import glob
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from mmd.sandbox.git import config
from mmd.sandbox.safe_files import read_file, read_text

MAX_INDEX_BYTES = 256 << 20
MAX_HASHED_BYTES = 16 << 20

_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_EXTENDED_FLAG = 0x40
_INDEXES_REMEMBERED = 4


class Index:
    """The tracked files of one work tree, by their paths within it."""

    def __init__(self, git_dir: str, common_dir: str) -> None:
        settings = config.parse(read_text(f"{common_dir}/config"))
        is_sha256 = config.last_value(settings, "extensions.objectformat") == "sha256"
        self._algorithm = "sha256" if is_sha256 else "sha1"
        self._files = [*glob.glob(f"{glob.escape(git_dir)}/sharedindex.*"), f"{git_dir}/index"]

    def blob_ids(self) -> dict[str, bytes]:
        versions = []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file)
                versions.append((file, status.st_ino, status.st_ctime_ns))
        return _load(tuple(versions), hashlib.new(self._algorithm).digest_size)

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield each path with the start of its entry: the file's status, then its blob id."""
        return _entries(self._files, hashlib.new(self._algorithm).digest_size)

    def blob_id_of(self, path: str) -> bytes | None:
        """Return the id that git would give the file as it is now."""
        if (data := read_file(path, MAX_HASHED_BYTES)) is None:
            return None
        return hashlib.new(self._algorithm, b"blob %d\0%s" % (len(data), data)).digest()


@lru_cache(_INDEXES_REMEMBERED)
def _load(versions: tuple[tuple[str, int, int], ...], id_bytes: int) -> dict[str, bytes]:
    entries = _entries([file for file, _, _ in versions], id_bytes)
    return {os.fsdecode(path): entry[_STAT_BYTES:] for path, entry in entries}


def _entries(files: list[str], id_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    for file in files:
        with suppress(ValueError, IndexError, struct.error):
            yield from parse(read_file(file, MAX_INDEX_BYTES) or b"", id_bytes)


def parse(data: bytes, id_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each entry's path and start. A damaged index raises an error where it breaks off."""
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC":
        raise ValueError("not an index")
    position = _HEADER.size
    name = b""
    for _ in range(count):
        flags = position + _STAT_BYTES + id_bytes
        entry = data[position:flags]
        start = flags + (4 if data[flags] & _EXTENDED_FLAG else 2)
        if version == 4:
            dropped, start = _varint(data, start)
            end = data.index(0, start)
            name = name[: len(name) - dropped] + data[start:end]
            position = end + 1
        else:
            end = data.index(0, start)
            name = data[start:end]
            position += (end - position + 8) & ~7
        if len(name) > 4096:
            raise ValueError("a path is too long")
        yield name, entry


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = -1
    for offset, byte in enumerate(data[position : position + 4], 1):
        value = (value + 1) << 7 | byte & 0x7F
        if not byte & 0x80:
            return value, position + offset
    raise ValueError("a number is too long")
