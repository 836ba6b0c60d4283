"""Which files commands can't read: real secrets, and those under a `deny` rule."""

import os
import stat
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from mmd.paths import relative_to
from mmd.policy.secrets import is_secret_name
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.command_times import CommandTimes
from mmd.sandbox.git.repository import Repository, open_repository
from mmd.sandbox.safe_files import exists, is_within_any, parents, put_file, read_file
from mmd.sandbox.storage import ledger_path, make_private_folder
from mmd.sandbox.survey import is_in_dependency_folder

_saving = threading.Lock()


class _Ledger(Struct):
    """What lasts from one session to the next. File names need not be UTF-8."""

    secret: set[bytes] = set()
    """Once a file is known to be secret, nothing that a command does uncovers it."""
    made: set[tuple[int, int]] = set()
    """The inode and change time of files that commands made, which the user has not edited."""
    denied: set[bytes] = set()
    """What `deny` rules hid. It stays hidden if a command only adds its name to git's index."""


class SecretFiles:
    def __init__(self, bounds: Bounds, command_times: CommandTimes) -> None:
        self._bounds = bounds
        self._command_times = command_times
        self._path = ledger_path(bounds.root or "/")

    def is_secret(self, path: str, *, named_so: bool) -> bool:
        """Judge one real path. `named_so` says that it was reached by a secret file's name."""
        ledger = self._load()
        is_candidate = named_so or is_secret_name(path) or os.fsencode(path) in ledger.secret
        return is_candidate and path not in self._bounds.read and self._judge(path, ledger)

    def select(self, candidates: Iterable[str], denied: Sequence[str]) -> list[str]:
        """Return what to hide, given the search's secret names and denied paths, and record it."""
        before = self._load()
        paths = {*map(os.path.realpath, candidates), *map(os.fsdecode, before.secret)}
        after = _Ledger()
        for path in paths:
            if self._judge(path, before):
                after.secret.add(os.fsencode(path))
            elif (stamp := _stamp(path)) and self._was_made(stamp, before):
                after.made.add(stamp)
        was_hidden = {*map(os.fsdecode, before.denied)}
        hidden = {each for path in denied for each in self._untracked(path, was_hidden)}
        by_other_rules = filter(
            exists, (path for path in was_hidden if not _is_under(denied, path))
        )
        after.denied = {*map(os.fsencode, (*hidden, *by_other_rules))}
        if after != before:
            self._save(after)
        return sorted({*map(os.fsdecode, after.secret)} - {*self._bounds.read} | hidden)

    def note_made(self, path: str) -> None:
        if is_secret_name(path) and (stamp := _stamp(path)):
            ledger = self._load()
            ledger.secret.discard(os.fsencode(path))
            ledger.made.add(stamp)
            self._save(ledger)

    def _judge(self, path: str, ledger: _Ledger) -> bool:
        was_secret = os.fsencode(path) in ledger.secret
        try:
            status = os.lstat(path)
        except OSError as error:
            return was_secret and isinstance(error, PermissionError)
        if not stat.S_ISREG(status.st_mode):
            return False
        roots = self._bounds.untrusted
        if was_secret:
            return not is_tracked(path, roots, unchanged=True)
        if not is_within_any(roots, path) or any(is_in_dependency_folder(path, r) for r in roots):
            return False
        is_made = self._was_made((status.st_ino, status.st_ctime_ns), ledger)
        return not is_made and not is_tracked(path, roots)

    def _untracked(self, path: str, was_hidden: set[str]) -> Iterator[str]:
        """Yield the fewest paths that cover all that git does not track at or under `path`."""
        roots = self._bounds.untrusted
        if os.path.islink(path) or is_tracked(path, roots, unchanged=_is_under(was_hidden, path)):
            return
        if os.path.isdir(path) and _holds_tracked_files(path, roots):
            for name in os.listdir(path):
                yield from self._untracked(f"{path}/{name}", was_hidden)
        else:
            yield path

    def _was_made(self, stamp: tuple[int, int], ledger: _Ledger) -> bool:
        return stamp in ledger.made or self._command_times.includes(stamp[1])

    def _load(self) -> _Ledger:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(read_file(self._path) or b"{}", type=_Ledger)
        return _Ledger()

    def _save(self, ledger: _Ledger) -> None:
        folder, name = os.path.split(self._path)
        with _saving:
            make_private_folder(folder)
            put_file(folder, name, msgspec.json.encode(ledger))


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_ctime_ns
    return None


def _is_under(folders: Container[str], path: str) -> bool:
    return any(each in folders for each in (path, *parents(path)))


def _holds_tracked_files(folder: str, roots: tuple[str, ...]) -> bool:
    if not (repository := repository_around(folder, roots)):
        return False
    prefix = f"{relative_to(repository.work_tree, folder)}/"
    return any(name.startswith(prefix) for name in repository.read_index().blob_ids())


def repository_around(path: str, roots: tuple[str, ...]) -> Repository | None:
    for folder in parents(path):
        if is_within_any(roots, folder) and exists(f"{folder}/.git"):
            return open_repository(folder)
    return None


def is_tracked(path: str, roots: tuple[str, ...], *, unchanged: bool = False) -> bool:
    """Return whether git tracks a file. With `unchanged`, git must also hold its content."""
    if not (repository := repository_around(path, roots)):
        return False
    index = repository.read_index()
    blob_id = index.blob_ids().get(relative_to(repository.work_tree, path) or "")
    return blob_id is not None and (not unchanged or blob_id == index.blob_id_of(path))
