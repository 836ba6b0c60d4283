"""Takes a snapshot. It lists the whole project first, then keeps the contents that are new."""

import hashlib
import os
import stat
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from mmd.errors import MmError
from mmd.sandbox.git.repository import open_repository
from mmd.sandbox.safe_files import open_folder
from mmd.undo import disk
from mmd.undo.borrowed import Borrowed
from mmd.undo.copies import Copies
from mmd.undo.disk import CTIME, MAX_FILE_BYTES, MODE, SIZE, Stamp
from mmd.undo.git_data import GitData
from mmd.undo.patterns import MAX_PATTERN_FILE_BYTES
from mmd.undo.rules import Rules
from mmd.undo.snapshot import Entries, Entry, Folder, Kind, Snapshot

MAX_NAMES = 500_000
MAX_DEPTH = 100
MAX_COPIED_BYTES = 512 << 20
_WORTH_BORROWING_FILES = 200
_WORTH_BORROWING_BYTES = 4 << 20
_SECOND = 10**9
_CLOCK_TICK = _SECOND // 50
_LEFT_OUT = (Kind.IGNORED, Kind.SECRET, Kind.DEPENDENCIES)
_KEPT_TYPES = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Stopped(Exception):
    """The scan is no longer wanted."""


class Project(Struct, frozen=True):
    """What to record. The functions may block."""

    root: bytes
    user_ignores: Callable[[], bytes] = bytes
    """Gives the patterns that the user has git ignore in every repository."""
    is_secret: Callable[[str], bool] = lambda path: True
    """Judges an untracked file that is named like a secret, by its absolute path."""
    protected: Callable[[], list[str]] = list
    skipped: frozenset[bytes] = frozenset()
    """Folders that are mm's own, by their paths in the project."""


class _Wanted(NamedTuple):
    """A file whose content is not kept yet."""

    prefix: bytes
    name: bytes
    entry: Entry


class Scan:
    """One pass over a project.

    `previous` is the latest snapshot, whose unchanged parts are reused. `before` is the snapshot
    that a question started from: the scan then leaves out the same files as that one did.
    """

    def __init__(
        self,
        project: Project,
        copies: Copies,
        borrowed: Borrowed,
        previous: Snapshot,
        before: Snapshot | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self._project = project
        self._copies = copies
        self._borrowed = borrowed
        self._pool = ThreadPoolExecutor()
        self._loan: Future[dict[bytes, int]] | None = None
        self._previous = previous
        self._before = before
        self._should_stop = should_stop
        self._started = time.time_ns()
        # A question that fills the project to its limit must not make itself impossible to undo.
        self._allowance = 2 if before else 1
        self._names = 0
        self._top_repository: GitData | None = None
        self._folders: dict[bytes, Folder] = {}
        self._drafts: dict[bytes, Entries] = {}
        self._unsorted: list[tuple[bytes, list[_Wanted]]] = []
        """Listed folders, each with its new files, which may yet be borrowed."""
        self._wanted: list[_Wanted] = []

    def run(self) -> Snapshot:
        if self._before and not os.path.lexists(self._project.root):
            return Snapshot(os.urandom(8), {b"": Folder()})
        with disk.open_root(self._project.root) as root, self._pool:
            self._visit(root, b"", Rules())
            self._sort_out()
            self._copy(root)
        self._copies.commit()
        for prefix, entries in self._drafts.items():
            _seal(self._folders[prefix], entries)
        refs = self._top_repository.refs() if self._top_repository else {}
        if (self._folders, refs) == (self._previous.folders, self._previous.refs):
            return self._previous
        return Snapshot(os.urandom(8), self._folders, refs, self._names)

    def _check_stop(self) -> None:
        if self._should_stop():
            raise Stopped

    # Listing.

    def _visit(self, descriptor: int, prefix: bytes, rules: Rules) -> None:
        self._check_stop()
        names = os.listdir(descriptor)
        self._names += len(names)
        if self._names > MAX_NAMES * self._allowance:
            raise MmError(f"the project has more than {MAX_NAMES:,} files that git does not ignore")
        stamps = _stamps(descriptor, names)
        folder = Folder(_signature(stamps))
        rules = self._rules_in(descriptor, prefix, names, folder, rules)
        previous = self._previous.folder(prefix)
        if previous.signature == folder.signature and self._same_rules(prefix, previous, folder):
            folder = previous
        else:
            entries = self._drafts[prefix] = self._classify(prefix, stamps, rules)
            folder.subfolders = [name for name in entries if entries[name].kind is Kind.FOLDER]
        self._folders[prefix] = folder
        if not self._loan or self._loan.done():
            self._sort_out()
        for name in folder.subfolders:
            path = prefix + name + b"/"
            if path.count(b"/") <= MAX_DEPTH:
                with (
                    suppress(PermissionError, FileNotFoundError, NotADirectoryError),
                    open_folder(descriptor, name, readable=True) as subfolder,
                ):
                    self._visit(subfolder, path, rules.below(prefix, name))

    def _same_rules(self, prefix: bytes, previous: Folder, folder: Folder) -> bool:
        if self._before and previous.rules_key == self._before.folder(prefix).rules_key:
            return True
        return (previous.rules_key, previous.excludes) == (folder.rules_key, folder.excludes)

    def _rules_in(
        self, descriptor: int, prefix: bytes, names: list[str], folder: Folder, rules: Rules
    ) -> Rules:
        """Return a folder's rules, and note in `folder` what they were made of."""

        def read(name: str) -> bytes:
            if name not in names:
                return b""
            return disk.read_or_empty(name.encode(), descriptor, MAX_PATTERN_FILE_BYTES)

        folder.gitignore = read(".gitignore")
        repository = None
        if ".git" in names and (repository := self._repository_at(prefix)):
            folder.excludes = self._project.user_ignores() + b"\n" + repository.info(b"exclude")
            if not prefix:
                self._top_repository = repository
        source = self._before.folder(prefix) if self._before else folder
        if source.excludes is not None:
            rules = Rules().with_ignores(prefix, source.excludes)
        rules = rules.with_ignores(prefix, source.gitignore)
        if self._before:
            folder.rules_key = self._before.id  # nothing else decides
            return rules
        if repository:
            repository.read_index()
            if not prefix:
                self._start_borrowing(repository)
            rules = msgspec.structs.replace(rules, repository=repository)
            rules = rules.with_attributes(prefix, repository.info(b"attributes"))
        if attributes := read(".gitattributes"):
            rules = rules.with_attributes(prefix, attributes)
        folder.rules_key = rules.key_with(rules.tracked(prefix))
        return rules

    def _repository_at(self, prefix: bytes) -> GitData | None:
        found = open_repository(os.fsdecode(os.path.join(self._project.root, prefix).rstrip(b"/")))
        return GitData(found, prefix) if found else None

    def _classify(self, prefix: bytes, stamps: dict[str, Stamp], rules: Rules) -> Entries:
        previous = self._previous.folder(prefix).entries()
        before = self._before.folder(prefix).entries() if self._before else {}
        tracked = rules.tracked(prefix)
        lender = rules.repository if self._loan else None
        entries: Entries = {}
        wanted: list[_Wanted] = []
        self._unsorted.append((prefix, wanted))
        for text, stamp in stamps.items():
            name, file_type = os.fsencode(text), stat.S_IFMT(stamp[MODE])
            if file_type not in _KEPT_TYPES:
                continue
            indexed = tracked.get(name)
            known = previous.get(name)
            if file_type == stat.S_IFDIR and prefix + name in self._project.skipped:
                entries[name] = Entry(Kind.IGNORED, stamp)
            elif indexed is None and (reason := self._left_out(prefix, name, stamp, rules, before)):
                entries[name] = Entry(reason, stamp)
            elif file_type == stat.S_IFDIR:
                entries[name] = Entry(Kind.FOLDER, stamp)
            elif known and known.digest and known.settled and known.stamp == stamp:
                entries[name] = known
            else:
                entry = entries[name] = Entry(Kind.TOO_LARGE, stamp)
                if stamp[SIZE] <= MAX_FILE_BYTES and not _left_for_size(before.get(name), stamp):
                    wanted.append(_Wanted(prefix, name, entry))
                    if lender and indexed and not rules.filtered.match(prefix, name):
                        entry.digest = lender.unchanged_digest(indexed, stamp) or b""
        return entries

    def _left_out(
        self, prefix: bytes, name: bytes, stamp: Stamp, rules: Rules, before: Entries
    ) -> Kind | None:
        """Return why an untracked name is left out. One that was in `before` keeps its state."""
        if started_as := before.get(name):
            return started_as.kind if started_as.kind in _LEFT_OUT else None
        reason = rules.reason_if_untracked(prefix, name, stat.S_ISDIR(stamp[MODE]))
        if reason is Kind.SECRET:
            path = os.fsdecode(os.path.join(self._project.root, prefix, name))
            return reason if self._project.is_secret(path) else None
        return reason

    # Keeping contents.

    def _start_borrowing(self, repository: GitData) -> None:
        """Borrow while the listing goes on. Only a first scan does: later ones find little new."""
        if self._previous.id:
            return
        sizes = repository.sizes()
        if len(sizes) > _WORTH_BORROWING_FILES or sum(sizes.values()) > _WORTH_BORROWING_BYTES:
            self._loan = self._pool.submit(self._borrowed.borrow, repository.objects, list(sizes))

    def _sort_out(self) -> None:
        """Borrow what git holds. A folder with nothing to copy is sealed now, to save memory."""
        held = self._loan.result() if self._loan else {}
        for prefix, files in self._unsorted:
            for _, _, entry in files:
                # Another size means that git converted the file, as it does with line ends.
                if held.get(entry.digest) == entry.stamp[SIZE]:
                    entry.kind = Kind.BORROWED
                else:
                    entry.digest = b""
            if to_copy := [wanted for wanted in files if not wanted.entry.digest]:
                self._wanted += to_copy
            else:
                _seal(self._folders[prefix], self._drafts.pop(prefix))
        self._unsorted.clear()

    def _copy(self, root: int) -> None:
        for prefix, files in self._within_budget().items():
            try:
                with open_folder(root, prefix) as folder:
                    for _, name, entry in files:
                        self._check_stop()
                        self._copy_file(folder, name, entry)
            except OSError:
                for wanted in files:
                    wanted.entry.kind = Kind.UNREADABLE

    def _within_budget(self) -> dict[bytes, list[_Wanted]]:
        """Choose the files to copy, the smallest first, and group them by folder."""
        room = MAX_COPIED_BYTES * self._allowance
        room -= sum(folder.copied_bytes for folder in self._folders.values())
        room -= sum(map(_copied_bytes, self._drafts.values()))
        chosen: dict[bytes, list[_Wanted]] = {}
        for wanted in sorted(self._wanted, key=lambda wanted: wanted.entry.stamp[SIZE]):
            if (room := room - wanted.entry.stamp[SIZE]) >= 0:
                chosen.setdefault(wanted.prefix, []).append(wanted)
        return chosen

    def _copy_file(self, folder: int, name: bytes, entry: Entry) -> None:
        try:
            entry.stamp, content = disk.read_entry(name, folder, entry.stamp)
        except OSError:
            entry.kind = Kind.UNREADABLE
            return
        entry.kind = Kind.COPIED
        entry.digest = self._copies.add(content)
        changed = entry.stamp[CTIME]
        resolution = _CLOCK_TICK if changed % _SECOND else 2 * _SECOND
        entry.settled = changed + resolution < self._started


def _stamps(folder: int, names: list[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        try:
            stamps[name] = disk.stamp_of(os.lstat(name, dir_fd=folder))
        except FileNotFoundError:
            continue
    stamps.pop(".git", None)
    return stamps


def _signature(stamps: dict[str, Stamp]) -> bytes:
    listing = os.fsencode("/".join(stamps)) + msgspec.msgpack.encode(list(stamps.values()))
    return hashlib.sha1(listing, usedforsecurity=False).digest()


def _left_for_size(before: Entry | None, stamp: Stamp) -> bool:
    return before is not None and before.kind is Kind.TOO_LARGE and before.stamp == stamp


def _copied_bytes(entries: Entries) -> int:
    return sum(entry.stamp[SIZE] for entry in entries.values() if entry.kind is Kind.COPIED)


def _seal(folder: Folder, entries: Entries) -> None:
    folder.encoded = msgspec.msgpack.encode(entries)
    folder.copied_bytes = _copied_bytes(entries)
    folder.too_large = [name for name in entries if entries[name].kind is Kind.TOO_LARGE]
    if not all(entry.settled for entry in entries.values()):
        folder.signature = b""
