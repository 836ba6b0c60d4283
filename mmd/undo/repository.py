"""What undo needs of a project's git data. It is read as plain files, and never changed."""

import hashlib
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from mmd.undo.disk import CTIME, INODE, MTIME, SIZE, Stamp, read_file, read_or_empty, split
from mmd.undo.patterns import MAX_PATTERN_FILE_BYTES

MAX_REFS = 10_000
_MAX_INDEX_BYTES = 256 << 20
_MAX_POINTER_BYTES = 4096
_NANOSECONDS = 10**9
_SHA1_BYTES, _SHA256_BYTES = 20, 32

# See gitformat-index(5).
_HEADER = struct.Struct(">4sII")
_ENTRY = struct.Struct(">IIII4xI12xI20s")
_STAT_BYTES = 40
_EXTENDED_FLAG = 0x40
_PACKED_REF = re.compile(rb"^([0-9a-f]{40,64}) (refs/.*)$", re.MULTILINE)
_REF_VALUE = re.compile(rb"([0-9a-f]{40,64})|ref: (refs/.*)")


class Repository:
    """The git data of the work tree at `top`, whose path in the project is `prefix`."""

    def __init__(self, top: bytes, prefix: bytes = b"") -> None:
        self._prefix = prefix
        dot_git = os.path.join(top, b".git")
        self._own = _follow(dot_git, top, b"gitdir: ") or dot_git
        self._common = _follow(self._own + b"/commondir", self._own, b"") or self._own
        self.objects = self._common + b"/objects"
        self._tracked: defaultdict[bytes, dict[bytes, bytes]] = defaultdict(dict)
        self._index_time = 0

    def info(self, name: bytes) -> bytes:
        """Return a file of patterns from the repository's `info` folder."""
        return read_or_empty(self._common + b"/info/" + name, limit=MAX_PATTERN_FILE_BYTES)

    def read_index(self) -> None:
        """Learn which files are tracked. A missing or damaged index tracks none."""
        with suppress(OSError, ValueError, IndexError, struct.error):
            stamp, index = read_file(self._own + b"/index", None, _MAX_INDEX_BYTES)
            self._index_time = stamp[MTIME]
            if shared := re.search(rb"link\0...(.{20})", index, re.DOTALL):
                name = b"/sharedindex." + shared[1].hex().encode()
                self._add(read_or_empty(self._own + name, limit=_MAX_INDEX_BYTES))
            self._add(index)

    def tracked(self, prefix: bytes) -> dict[bytes, bytes]:
        """Return the tracked names in a folder of the project, each with its index entry."""
        return self._tracked.get(prefix[len(self._prefix) :], {})

    def unchanged_digest(self, indexed: bytes, stamp: Stamp) -> bytes | None:
        """Return the digest in an index entry, if the file is as it was when git read it."""
        changed, changed_ns, modified, modified_ns, inode, size, digest = _ENTRY.unpack(indexed)
        same = (
            stamp[CTIME] == changed * _NANOSECONDS + changed_ns
            and stamp[MTIME] == modified * _NANOSECONDS + modified_ns < self._index_time
            and stamp[INODE] & 0xFFFFFFFF == inode
            and stamp[SIZE] == size
        )
        return bytes(digest) if same else None

    def sizes(self) -> dict[bytes, int]:
        """Return the digest of each tracked file, with the size that it had in the work tree."""
        entries = (entry for names in self._tracked.values() for entry in names.values() if entry)
        return {fields[-1]: fields[-2] for fields in map(_ENTRY.unpack, entries)}

    def refs(self) -> dict[bytes, bytes]:
        """Return where HEAD, the branches, the tags and the stash point."""
        packed = _PACKED_REF.findall(read_or_empty(self._common + b"/packed-refs"))
        refs = {name: value for value, name in packed}
        for name, path in self._loose_refs():
            if value := _REF_VALUE.match(read_or_empty(path, limit=_MAX_POINTER_BYTES)):
                refs[name] = value[1] or value[2]
        return {name: refs[name] for name in refs if not name.startswith(b"refs/remotes/")}

    def _loose_refs(self) -> Iterator[tuple[bytes, bytes]]:
        yield b"HEAD", self._own + b"/HEAD"
        room = MAX_REFS
        for folder, subfolders, names in os.walk(self._common + b"/refs"):
            subfolders[:] = [name for name in subfolders if name != b"remotes"]
            for name in names[:room]:
                path = os.path.join(folder, name)
                yield path[len(self._common) + 1 :], path
            if (room := room - len(names) - 1) <= 0:
                return

    def _add(self, index: bytes) -> None:
        tracked = self._tracked
        for path, entry in _index_entries(index):
            cut = path.rfind(b"/") + 1
            tracked[path[:cut]][path[cut:]] = entry
        for prefix in list(tracked):
            while prefix:
                prefix, name = split(prefix[:-1])
                tracked[prefix].setdefault(name, b"")


def _follow(pointer: bytes, base: bytes, label: bytes) -> bytes:
    """Return the folder that a pointer file names, or nothing if it is no such file."""
    text = read_or_empty(pointer, limit=_MAX_POINTER_BYTES).strip()
    if text and text.startswith(label) and b"\0" not in text:
        return os.path.join(base, text.removeprefix(label))
    return b""


def _index_entries(index: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not index.startswith(b"DIRC"):
        return
    _, version, count = _HEADER.unpack_from(index)
    is_sha256 = hashlib.sha256(index[:-_SHA256_BYTES]).digest() == index[-_SHA256_BYTES:]
    flags_at = _STAT_BYTES + (_SHA256_BYTES if is_sha256 else _SHA1_BYTES)
    entry_size, start, path = _ENTRY.size, _HEADER.size, b""
    for _ in range(count):
        at = start + flags_at + (4 if index[start + flags_at] & _EXTENDED_FLAG else 2)
        entry = index[start : start + entry_size]
        if version < 4:
            end = index.index(b"\0", at)
            path = index[at:end]
            start += (end - start + 8) & ~7
        else:  # a path is the previous one, less some bytes, plus its own
            dropped, at = _read_offset(index, at)
            end = index.index(b"\0", at)
            path = (path[: len(path) - dropped] + index[at:end])[:_MAX_POINTER_BYTES]
            start = end + 1
        yield path, entry


def _read_offset(index: bytes, at: int) -> tuple[int, int]:
    """Return a number of one or two bytes, which is enough for a path, and the place after it."""
    if index[at] < 0x80:
        return index[at], at + 1
    return ((index[at] & 0x7F) + 1) << 7 | index[at + 1], at + 2
