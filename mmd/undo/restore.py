"""Applies changes to a project.

Nothing is replaced unless mm holds a copy of it, and a run that was killed can be run again.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from mmd.sandbox.safe_files import make_subfolder, open_folder
from mmd.undo import disk
from mmd.undo.changes import Change, State, is_folder
from mmd.undo.copies import Copies

CHANGED_SINCE = "changed since"
DRAFT_NAME = b".mm-restoring"
_UNKNOWN = State(0)
_CAUSES = {
    errno.ENOENT: CHANGED_SINCE,
    errno.ENOTEMPTY: "holds other files",
    errno.ENOTDIR: "a folder above it has been replaced",
    errno.ELOOP: "a folder above it has been replaced",
}


class Outcome(Struct):
    applied: list[Change] = []
    left_alone: dict[bytes, str] = {}
    set_aside: dict[bytes, bytes] = {}
    """Where a copy was saved of a path that is left alone."""


def apply(root: bytes, changes: Sequence[Change], copies: Copies) -> Outcome:
    """Bring each path from its `before` to its `after`. The changes are sorted by path."""
    if not os.path.lexists(root) and os.path.realpath(root) == root:
        os.makedirs(root)
    with disk.open_root(root) as descriptor:
        return _Restorer(descriptor, copies).run(changes)


class _Restorer:
    def __init__(self, root: int, copies: Copies) -> None:
        self._root = root
        self._copies = copies
        self._left_alone: dict[bytes, str] = {}

    def run(self, changes: Sequence[Change]) -> Outcome:
        # Folders are opened up first and get their modes last, since a mode may forbid writing.
        for change in changes:
            if is_folder(change.before):
                self._attempt(self._open_up, change)
        for change in reversed(changes):
            if change.after is None or is_folder(change.before) != is_folder(change.after):
                self._attempt(self._clear, change)
        for change in changes:
            if change.after:
                self._attempt(self._create, change, needs_folder=True)
        for change in reversed(changes):
            if is_folder(change.after):
                self._attempt(self._set_mode, change)
        applied = [change for change in changes if change.path not in self._left_alone]
        return Outcome(applied, self._left_alone)

    def _attempt(
        self,
        step: Callable[[int, bytes, Change], None],
        change: Change,
        *,
        needs_folder: bool = False,
    ) -> None:
        if change.path in self._left_alone:
            return
        prefix, name = disk.split(change.path)
        make = _make_like_parent if needs_folder and change.before is None else None
        try:
            with open_folder(self._root, prefix, make=make) as folder:
                step(folder, name, change)
        except OSError as error:
            is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
            if needs_folder or not is_absent:
                cause = _CAUSES.get(error.errno or 0) or error.strerror or str(error)
                self._left_alone[change.path] = cause

    def _open_up(self, folder: int, name: bytes, change: Change) -> None:
        now = _current(folder, name, change)
        if now and now == change.before and now.mode & stat.S_IRWXU != stat.S_IRWXU:
            _chmod_folder(folder, name, now.mode | stat.S_IRWXU)

    def _clear(self, folder: int, name: bytes, change: Change) -> None:
        now = _current(folder, name, change)
        if change.before is None or now is None or _fits(now, change.after):
            return
        self._require(now, change.before)
        if is_folder(now):
            with open_folder(folder, name) as emptied:
                _discard_draft(emptied)
            os.rmdir(name, dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)

    def _create(self, folder: int, name: bytes, change: Change) -> None:
        now, wanted = _current(folder, name, change), change.after
        assert wanted
        if _fits(now, wanted):
            return
        if now or is_folder(change.before) == is_folder(wanted):  # or else `_clear` removed it
            self._require(now, change.before)
        if is_folder(wanted):
            os.mkdir(name, stat.S_IRWXU, dir_fd=folder)
            _give_to_owner(folder, name, os.fstat(folder))
        else:
            self._replace(folder, name, wanted)

    def _set_mode(self, folder: int, name: bytes, change: Change) -> None:
        now = _current(folder, name, change)
        assert change.after
        expected = {change.after.mode, stat.S_IFDIR | stat.S_IRWXU}
        if change.before:
            expected |= {change.before.mode, change.before.mode | stat.S_IRWXU}
        if not (now and expected & {now.mode, now.mode & ~stat.S_ISGID}):
            raise OSError(CHANGED_SINCE)
        _chmod_folder(folder, name, change.after.mode)

    def _require(self, now: State | None, expected: State | None) -> None:
        if not _fits(now, expected):
            raise OSError(CHANGED_SINCE)
        if now and now.digest and now.digest not in self._copies:
            raise OSError("mm has no copy of what it holds now")

    def _replace(self, folder: int, name: bytes, wanted: State) -> None:
        content = self._copies.get(wanted.digest)
        owner = os.fstat(folder)
        with suppress(FileNotFoundError):
            owner = os.lstat(name, dir_fd=folder)
        _discard_draft(folder)
        try:
            _write_draft(folder, wanted.mode, content)
            _give_to_owner(folder, DRAFT_NAME, owner)
            os.replace(DRAFT_NAME, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            _discard_draft(folder)
            raise


def _current(folder: int, name: bytes, change: Change) -> State | None:
    try:
        stamp = disk.stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(stamp[disk.MODE]):
        return State.of(stamp, b"")
    if stamp[disk.SIZE] not in (state.size for state in (change.before, change.after) if state):
        return _UNKNOWN
    stamp, content = disk.read_entry(name, folder, stamp)
    return State.of(stamp, disk.digest_of(content))


def _fits(now: State | None, expected: State | None) -> bool:
    """Return whether a path is as expected, a folder's mode aside."""
    return now == expected or (is_folder(now) and is_folder(expected))


def _write_draft(folder: int, mode: int, content: bytes) -> None:
    if stat.S_ISLNK(mode):
        os.symlink(content, DRAFT_NAME, dir_fd=folder)
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(DRAFT_NAME, flags, 0o600, dir_fd=folder), "wb") as draft:
        draft.write(content)
        os.fchmod(draft.fileno(), stat.S_IMODE(mode))


def _discard_draft(folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(DRAFT_NAME, dir_fd=folder)


def _make_like_parent(parent: int, name: str) -> None:
    make_subfolder(parent, name, stat.S_IMODE(os.fstat(parent).st_mode))


def _chmod_folder(parent: int, name: bytes, mode: int) -> None:
    with open_folder(parent, name, readable=True) as folder:
        os.fchmod(folder, stat.S_IMODE(mode))


def _give_to_owner(folder: int, name: bytes, owner: os.stat_result) -> None:
    with suppress(PermissionError):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
