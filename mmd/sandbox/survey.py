"""Searches a folder for the files that need a mount of their own."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from mmd.paths import relative_to
from mmd.policy.secrets import is_secret_name
from mmd.sandbox.git.repository import Repository, open_repository
from mmd.sandbox.safe_files import change_mark, exists

MAX_FOLDERS = 100_000
DEPENDENCY_FOLDERS = frozenset(
    {"node_modules", "bower_components", "site-packages", "dist-packages", "vendor", "Pods"}
    | {".venv", "venv", ".tox", ".nox", ".pnpm-store", "__pycache__"}
)
_CONTROL_NAME = re.compile(r"\.git|\.mm|\.envrc|\.mcp\.json|settings.*\.json")
_CLOCK_TICK_NS = 20_000_000
_ANY_NAME = "\x01"
"""No rule names this file, so a rule that matches it has a wildcard there."""
_MODE = slice(24, 28)
"""Where an entry of git's index has the file's mode."""
_SUBMODULE_MODE = (0o160000).to_bytes(4)
_INDEXES_REMEMBERED = 64


class Findings(NamedTuple):
    controls: list[str]
    """The paths that may be protected for their name's sake."""
    secrets: list[str]
    denied: list[str]
    """The files that a `deny` rule hides, and the folders in which it hides everything."""
    locked: list[str]
    """The folders that could not be searched, though their owner could open them again."""
    complete: bool = True


class _Listing(NamedTuple):
    changed_ns: int
    folders: list[str]
    found: Findings


def is_in_dependency_folder(path: str, root: str) -> bool:
    return not DEPENDENCY_FOLDERS.isdisjoint((relative_to(root, path) or "").split("/")[:-1])


class Survey:
    """Remembers each folder's listing, so that another search costs one `stat` for each."""

    def __init__(self, root: str, is_denied: Callable[[str], bool] | None) -> None:
        self._root = root
        self._is_denied = is_denied
        self._listings: dict[str, _Listing] = {}

    def search(self, skipped: Container[str]) -> Findings:
        findings = Findings([], [], [], [])
        listings: dict[str, _Listing] = {}
        queue = deque([self._root])
        while queue and len(listings) < MAX_FOLDERS:
            folder = queue.popleft()
            if folder in skipped or not (listing := self._listing(folder)):
                continue
            listings[folder] = listing
            queue += listing.folders
            findings.controls.extend(listing.found.controls)
            findings.secrets.extend(listing.found.secrets)
            findings.denied.extend(listing.found.denied)
            findings.locked.extend(listing.found.locked)
        self._listings = listings
        for path in findings.controls:  # which grows, for submodules of submodules
            if path.endswith("/.git"):
                findings.controls.extend(self._unsearched_submodules(os.path.dirname(path)))
        return findings._replace(complete=not queue)

    def _unsearched_submodules(self, work_tree: str) -> Iterator[str]:
        """Yield the `.git` of each in a dependency folder. `git status` obeys its settings."""
        if not (repository := open_repository(work_tree)):
            return
        for folder in _submodules(repository, change_mark([f"{repository.git_dir}/index"])):
            path = f"{folder}/.git"
            is_unsearched = is_in_dependency_folder(path, self._root) and exists(path)
            if is_unsearched and os.path.realpath(folder) == folder:  # commands write the index
                yield path

    def _listing(self, folder: str) -> _Listing | None:
        try:
            status = os.lstat(folder)
        except OSError:
            return None
        known = self._listings.get(folder)
        if known and known.changed_ns == status.st_ctime_ns:
            return known
        # A second change within one tick of the file system's clock would go unseen.
        is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
        listing = _Listing(status.st_ctime_ns if is_settled else -1, [], Findings([], [], [], []))
        if os.access(folder, os.R_OK | os.X_OK):
            for entry in _entries(folder):
                self._sort(entry, listing)
        elif status.st_uid == os.geteuid():
            listing.found.locked.append(folder)
        return listing

    def _sort(self, entry: os.DirEntry[str], listing: _Listing) -> None:
        path = entry.path
        if _CONTROL_NAME.fullmatch(entry.name):
            listing.found.controls.append(path)
        if entry.name == ".git":
            return
        if not entry.is_dir(follow_symlinks=False):
            if is_secret_name(path):
                listing.found.secrets.append(path)
            if self._is_denied and self._is_denied(path):
                listing.found.denied.append(path)
        elif self._denies_all_in(path):
            listing.found.denied.append(path)
        elif entry.name not in DEPENDENCY_FOLDERS:
            listing.folders.append(path)

    def _denies_all_in(self, folder: str) -> bool:
        samples = (f"{folder}/{_ANY_NAME}", f"{folder}/{_ANY_NAME}/{_ANY_NAME}")
        return self._is_denied is not None and all(map(self._is_denied, samples))


@lru_cache(_INDEXES_REMEMBERED)
def _submodules(repository: Repository, mark: object) -> frozenset[str]:
    return frozenset(
        f"{repository.work_tree}/{os.fsdecode(name)}"
        for name, entry in repository.read_index().entries()
        if entry[_MODE] == _SUBMODULE_MODE
    )


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError:
        return
