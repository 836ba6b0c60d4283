"""A project at one moment."""

from collections.abc import Iterator
from enum import IntEnum

import msgspec
from msgspec import Struct

from mmd.undo.disk import Stamp


class Kind(IntEnum):
    """How a name is recorded, or why it is not."""

    COPIED = 0
    BORROWED = 1
    FOLDER = 2
    IGNORED = 3
    SECRET = 4
    DEPENDENCIES = 5
    TOO_LARGE = 6
    UNREADABLE = 7


RECORDED = frozenset({Kind.COPIED, Kind.BORROWED, Kind.FOLDER})


class Entry(Struct, array_like=True, gc=False):
    kind: Kind
    stamp: Stamp
    digest: bytes = b""
    settled: bool = True
    """False for a file so new that it could change again and keep its stamp."""


Entries = dict[bytes, Entry]
_decode_entries = msgspec.msgpack.Decoder(Entries).decode


class Folder(Struct, array_like=True, gc=False):
    """One folder's names. They stay encoded, since most folders are never looked into again."""

    signature: bytes = b""
    """A hash of its names and their stamps. Empty if one of them is not settled."""
    rules_key: bytes = b""
    """A hash of all else that decided what is left out."""
    gitignore: bytes = b""
    excludes: bytes | None = None
    """At the top of a repository, the patterns that git takes from elsewhere."""
    subfolders: list[bytes] = []
    too_large: list[bytes] = []
    copied_bytes: int = 0
    encoded: bytes = msgspec.msgpack.encode({})

    def entries(self) -> Entries:
        return _decode_entries(self.encoded)


class Snapshot(Struct, array_like=True):
    id: bytes = b""
    folders: dict[bytes, Folder] = {}
    refs: dict[bytes, bytes] = {}
    names: int = 0
    """How many names the scan looked at."""

    def folder(self, prefix: bytes) -> Folder:
        return self.folders.get(prefix) or _EMPTY_FOLDER

    def kind_at(self, path: bytes) -> Kind | None:
        """Return how a path is recorded, or why it or a folder above it is not."""
        prefix = b""
        for name in path.split(b"/"):
            entry = self.folder(prefix).entries().get(name)
            if entry is None or entry.kind is not Kind.FOLDER:
                return entry.kind if entry else None
            prefix += name + b"/"
        return Kind.FOLDER

    def digests(self) -> Iterator[bytes]:
        for folder in self.folders.values():
            yield from (entry.digest for entry in folder.entries().values())

    def too_large(self) -> list[bytes]:
        return [path + name for path, folder in self.folders.items() for name in folder.too_large]


_EMPTY_FOLDER = Folder()
