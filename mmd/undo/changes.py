"""What differs between two snapshots."""

import stat
from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from mmd.undo.disk import INODE, MODE, MTIME, SIZE, Stamp
from mmd.undo.snapshot import RECORDED, Entry, Kind, Snapshot

_SET_ID_BITS = stat.S_ISUID | stat.S_ISGID
_REASONS = {
    Kind.IGNORED: "git ignores it",
    Kind.SECRET: "a secret file",
    Kind.DEPENDENCIES: "a dependency folder",
    Kind.TOO_LARGE: "too large to record",
    Kind.UNREADABLE: "could not be read",
}
_MOVED = "moved from a path that is not recorded"


class State(Struct, array_like=True, frozen=True, gc=False):
    """What is at a path: a file, a link or a folder."""

    mode: int
    size: int = 0
    digest: bytes = b""

    @classmethod
    def of(cls, stamp: Stamp, digest: bytes) -> "State":
        if stat.S_ISDIR(stamp[MODE]):
            return cls(stamp[MODE])
        return cls(stamp[MODE] & ~_SET_ID_BITS, stamp[SIZE], digest)


class Change(Struct, array_like=True, frozen=True, gc=False):
    path: bytes
    before: State | None
    after: State | None

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)

    @property
    def is_of_folder(self) -> bool:
        """Whether no file or link is involved."""
        return all(is_folder(state) for state in (self.before, self.after) if state)


def is_folder(state: State | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


class Exclusions(Protocol):
    """Each method returns why undo must leave a changed path alone, or an empty text."""

    def by_protection(self, path: bytes) -> str: ...

    def by_timing(self, path: bytes, now: Entry | None) -> str: ...


class Comparison:
    """`changes` can be taken back, and are in the order of their paths. `unrecorded` cannot.

    `lost` has the excluded files that were deleted, and not just moved.
    """

    def __init__(self, before: Snapshot, after: Snapshot, exclusions: Exclusions) -> None:
        self.changes: list[Change] = []
        self.unrecorded: dict[bytes, str] = {}
        self._before = before
        self._after = after
        self._exclusions = exclusions
        self._left_out = {
            _identity(entry)
            for prefix, folder in before.folders.items()
            if folder != after.folders.get(prefix)
            for entry in folder.entries().values()
            if entry.kind not in RECORDED
        }
        self._gone: dict[tuple[int, int], Change] = {}
        self._arrived: dict[bytes, tuple[int, int]] = {}
        self._compare_folder(b"")
        self._follow_moves()
        self.changes = [change for change in self.changes if change.path not in self.unrecorded]
        self.changes.sort(key=lambda change: change.path)
        self.lost = list(self._gone.values())

    def _follow_moves(self) -> None:
        """Exclude both ends of a move. A file keeps its own time when its folder is renamed."""
        for path, identity in self._arrived.items():
            if gone := self._gone.pop(identity, None):
                self.unrecorded[path] = self.unrecorded[gone.path]

    def _compare_folder(self, prefix: bytes) -> None:
        old, new = self._before.folder(prefix), self._after.folder(prefix)
        if old.encoded == new.encoded:
            for name in old.subfolders:
                if prefix + name + b"/" in self._before.folders:
                    self._compare_subfolder(prefix + name)
            return
        olds, news = old.entries(), new.entries()
        for name in olds.keys() | news.keys():
            self._compare_entry(prefix + name, olds.get(name), news.get(name))

    def _compare_subfolder(self, path: bytes) -> None:
        if path + b"/" in self._after.folders:
            self._compare_folder(path + b"/")

    def _compare_entry(self, path: bytes, old: Entry | None, new: Entry | None) -> None:
        kinds = {_kind(self._before, path, old), _kind(self._after, path, new)}
        if Kind.IGNORED in kinds:
            return
        if reason := next((_REASONS[kind] for kind in _REASONS if kind in kinds), ""):
            if (old and old.stamp) != (new and new.stamp):
                self.unrecorded[path] = self._exclusions.by_protection(path) or reason
            return
        change = Change(path, _state(old), _state(new))
        if change.before != change.after:
            # Removing what was only moved here would destroy the one copy of it.
            if new and _identity(new) in self._left_out:
                self.unrecorded[path] = _MOVED
                return
            reason = self._exclusions.by_protection(path) or self._exclusions.by_timing(path, new)
            if reason:
                self.unrecorded[path] = reason
            else:
                self.changes.append(change)
            if new and new.digest:
                self._arrived[path] = _identity(new)
            elif reason and old and old.digest:
                self._gone[_identity(old)] = change
        if Kind.FOLDER in kinds:
            self._compare_folder(path + b"/")


def left_out(snapshot: Snapshot, paths: Iterable[bytes]) -> dict[bytes, str]:
    """Return those of the paths that are not recorded, each with the reason."""
    kinds = ((path, snapshot.kind_at(path)) for path in paths)
    return {path: _REASONS[kind] for path, kind in kinds if kind in _REASONS}


def moved_refs(before: Snapshot, after: Snapshot) -> list[tuple[bytes, bytes, bytes]]:
    """Return the name, the old value and the new one of each ref that differs."""
    names = sorted(before.refs.keys() | after.refs.keys())
    refs = ((name, before.refs.get(name, b""), after.refs.get(name, b"")) for name in names)
    return [(name, old, new) for name, old, new in refs if old != new]


def _kind(snapshot: Snapshot, path: bytes, entry: Entry | None) -> Kind | None:
    if entry and entry.kind is Kind.FOLDER and path + b"/" not in snapshot.folders:
        return Kind.UNREADABLE
    return entry.kind if entry else None


def _state(entry: Entry | None) -> State | None:
    return State.of(entry.stamp, entry.digest) if entry else None


def _identity(entry: Entry) -> tuple[int, int]:
    """Return what a rename keeps. An inode alone is soon used again."""
    return entry.stamp[INODE], entry.stamp[MTIME]
