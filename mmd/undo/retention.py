"""Keeps the undo store within its age and its size. Every function here blocks."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmd.errors import MmError
from mmd.undo.records import SET_ASIDE, RecordFile
from mmd.undo.store import Store
from mmd.undo.vault import read_snapshot

MAX_AGE_SECONDS = 14 * 86_400
MAX_STORE_BYTES = 2 << 30


class _Item(NamedTuple):
    """What can be evicted: a record, or with no file a project's latest snapshot."""

    used: float
    project: str
    file: RecordFile | None


def sweep(store: Store, max_bytes: int = MAX_STORE_BYTES) -> None:
    """Evict what has expired, then the oldest of the rest until the store fits."""
    expiry = time.time() - MAX_AGE_SECONDS
    marker = store.folder / "swept"
    last_sweep = _modified(marker)
    marker.touch()
    _evict(store, [item for item in _items(store) if item.used < expiry])
    for records in store.all_records():
        for copy in records.folder.glob(f"{SET_ASIDE}/*"):
            if _modified(copy) < expiry:
                shutil.rmtree(copy, ignore_errors=True)
        if not records.files() and _modified(records.folder) < expiry:
            shutil.rmtree(records.folder, ignore_errors=True)
    for folder in store.vault_folders():
        if _modified(folder) >= last_sweep:
            _collect(store, folder.name, forget_latest=False)
    items = _evictable(_items(store))
    while items and not store.stopping and _size(store.folder) > max_bytes:
        count = len(items) // 8 + 1
        _evict(store, items[:count])
        del items[:count]


def remove_sessions(store: Store, sessions: Iterable[str]) -> None:
    """Remove these sessions' records, and every content that no other record needs."""
    projects = {project for session in sessions for project in store.remove_records(session)}
    in_use = {file.project for file in _record_files(store)}
    for folder in store.vault_folders():
        # A question that changed nothing leaves a snapshot, and no record that leads to it.
        if folder.name in projects or folder.name not in in_use:
            _collect(store, folder.name, forget_latest=True)


def _record_files(store: Store) -> list[RecordFile]:
    return [file for records in store.all_records() for file in records.files()]


def _items(store: Store) -> list[_Item]:
    items = [_Item(_modified(file.path), file.project, file) for file in _record_files(store)]
    items += [_Item(_modified(each / "latest"), each.name, None) for each in store.vault_folders()]
    return sorted((item for item in items if item.used), key=lambda item: item.used)


def _evictable(items: list[_Item]) -> list[_Item]:
    """Leave out the newest record, whatever its size, and those that are not finished."""
    finished = [item for item in items if item.file and item.file.stage in ("done", "undone")]
    older = set(finished[:-1])
    return [item for item in items if item.file is None or item in older]


def _evict(store: Store, items: list[_Item]) -> None:
    for item in items:
        if item.file:
            item.file.remove()
    snapshots = {item.project for item in items if item.file is None}
    for project in {item.project for item in items}:
        _collect(store, project, forget_latest=project in snapshots)


def _collect(store: Store, project: str, *, forget_latest: bool) -> None:
    """Drop the contents that nothing refers to. Records only change under their vault's lock."""
    with store.vault(project) as vault:
        files = [file for file in _record_files(store) if file.project == project]
        if forget_latest and not any(file.stage == "open" for file in files):
            vault.forget_latest()
            store.small_projects.clear()
        if not (files or vault.latest.exists()):
            vault.remove()
            return
        needed = set(read_snapshot(vault.latest).digests())
        for file in files:
            needed.update(read_snapshot(file.before).digests())
            with suppress(FileNotFoundError, MmError):
                needed.update(file.read().sizes())
        vault.copies.keep_only(needed)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def _size(folder: Path) -> int:
    """A borrowed object takes no room for as long as its project has it too."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                total += status.st_size if status.st_nlink == 1 else 0
    return total
