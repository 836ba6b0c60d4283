"""What undo needs of a project's git data. It is read as plain files, and never changed."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from mmd.sandbox.git.repository import Repository
from mmd.undo.disk import CTIME, INODE, MTIME, SIZE, Stamp, read_or_empty, split
from mmd.undo.patterns import MAX_PATTERN_FILE_BYTES

MAX_REFS = 10_000
_MAX_POINTER_BYTES = 4096
_NANOSECONDS = 10**9

_ENTRY = struct.Struct(">IIII4xI12xI20s")
"""The start of an index entry, as in gitformat-index(5). SHA-256 names match no digest of mm's."""
_PACKED_REF = re.compile(rb"^([0-9a-f]{40,64}) (refs/.*)$", re.MULTILINE)
_REF_VALUE = re.compile(rb"([0-9a-f]{40,64})|ref: (refs/.*)")


class GitData:
    """A repository whose work tree is at `prefix` in the project."""

    def __init__(self, repository: Repository, prefix: bytes) -> None:
        self._repository = repository
        self._prefix = prefix
        self._own = os.fsencode(repository.git_dir)
        self._common = os.fsencode(repository.common_dir)
        self.objects = self._common + b"/objects"
        self._tracked: defaultdict[bytes, dict[bytes, bytes]] = defaultdict(dict)
        self._index_time = 0

    def info(self, name: bytes) -> bytes:
        """Return a file of patterns from the repository's `info` folder."""
        return read_or_empty(self._common + b"/info/" + name, limit=MAX_PATTERN_FILE_BYTES)

    def read_index(self) -> None:
        """Learn which files are tracked. A missing or damaged index tracks none."""
        tracked = self._tracked
        with suppress(OSError):
            self._index_time = os.stat(self._own + b"/index").st_mtime_ns
        for path, entry in self._repository.read_index().entries():
            cut = path.rfind(b"/") + 1
            tracked[path[:cut]][path[cut:]] = entry
        for prefix in list(tracked):
            while prefix:
                prefix, name = split(prefix[:-1])
                tracked[prefix].setdefault(name, b"")

    def tracked(self, prefix: bytes) -> dict[bytes, bytes]:
        """Return the tracked names in a folder of the project, each with its index entry."""
        return self._tracked.get(prefix[len(self._prefix) :], {})

    def unchanged_digest(self, indexed: bytes, stamp: Stamp) -> bytes | None:
        """Return the digest in an index entry, if the file is as it was when git read it."""
        ctime, ctime_ns, mtime, mtime_ns, inode, size, digest = _ENTRY.unpack_from(indexed)
        same = (
            stamp[CTIME] == ctime * _NANOSECONDS + ctime_ns
            and stamp[MTIME] == mtime * _NANOSECONDS + mtime_ns < self._index_time
            and stamp[INODE] & 0xFFFFFFFF == inode
            and stamp[SIZE] == size
        )
        return bytes(digest) if same else None

    def sizes(self) -> dict[bytes, int]:
        """Return the digest of each tracked file, with the size that it had in the work tree."""
        entries = (entry for names in self._tracked.values() for entry in names.values() if entry)
        return {fields[-1]: fields[-2] for fields in map(_ENTRY.unpack_from, entries)}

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
