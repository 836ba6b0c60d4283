"""The undo store: every session's records, and every project's vault. Its methods block."""

import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mmclient import platform
from mmd.sandbox.protected import is_protected_name
from mmd.undo import patch, restore
from mmd.undo.changes import Change, Comparison, left_out, moved_refs
from mmd.undo.copies import Copies
from mmd.undo.disk import CTIME, split
from mmd.undo.pauses import Pauses
from mmd.undo.records import BY_OTHERS, Record, RecordFile, SessionRecords, Stage
from mmd.undo.scan import Project
from mmd.undo.snapshot import Entry, Kind, Snapshot
from mmd.undo.vault import Vault, read_snapshot, vault_name

MAX_SMALL_NAMES = 3000
_HEAP_SLACK_BYTES = 8 << 20

Direction = Literal["undo", "redo"]


class _Stages(NamedTuple):
    start: Stage
    under_way: Stage
    end: Stage


_STAGES: dict[Direction, _Stages] = {
    "undo": _Stages("done", "undoing", "undone"),
    "redo": _Stages("undone", "redoing", "done"),
}
_HALFWAY: tuple[Stage, ...] = ("undoing", "redoing")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stopping = False
        """Set this to end every scan."""
        self.added_bytes = 0
        self.small_projects: set[str] = set()
        """The roots that have a snapshot, and so few names that another scan takes no time."""

    def records(self, session: str) -> SessionRecords:
        return SessionRecords(self.folder / "sessions" / session)

    def all_records(self) -> list[SessionRecords]:
        return [SessionRecords(folder) for folder in self.folder.glob("sessions/*")]

    def vault_folders(self) -> list[Path]:
        return list(self.folder.glob("projects/*"))

    def vault(self, name: str) -> AbstractContextManager[Vault]:
        return Vault.locked(self.folder / "projects" / name)

    # Recording. `reuse` is the id of a snapshot that is recent enough, if there is one.

    def scan_ahead(
        self,
        project: Project,
        file: RecordFile | None,
        pauses: Pauses,
        should_stop: Callable[[], bool],
    ) -> bytes:
        """Take a snapshot that opening a record, or closing `file`, can reuse. Return its id."""
        with self.vault(vault_name(project.root)) as vault:
            before = read_snapshot(file.before) if file else None
            now = self._snapshot(vault, project, before, b"", should_stop)
            if file and before and now.id != before.id:
                # Deletions are dated now, before later calls touch their folders.
                Comparison(before, now, _Exclusions(Record(project.root, ""), file, pauses))
            return now.id

    def open(
        self, session: str, project: Project, record: Record, reuse: bytes
    ) -> tuple[RecordFile, list[bytes]]:
        """Record a project as it is. Also return the files that are too large for that."""
        self._recover(session)
        records, name = self.records(session), vault_name(project.root)
        with self.vault(name) as vault:
            before = self._snapshot(vault, project, None, reuse)
            record.protected = list(map(os.fsencode, project.protected()))
            records.folder.mkdir(0o700, parents=True, exist_ok=True)
            file = records.new(name, "open")
            file.before.unlink(missing_ok=True)
            os.link(vault.latest, file.before)
            file.write(record)
        return file, before.too_large()

    def close(
        self,
        file: RecordFile,
        project: Project,
        record: Record,
        reuse: bytes,
        pauses: Pauses | None = None,
    ) -> None:
        """Complete a record with what has changed since it was opened."""
        with self.vault(file.project) as vault:
            before = read_snapshot(file.before)
            after = self._snapshot(vault, project, before, reuse) if before.id else before
            if after.id != before.id:
                record.protected = list({*record.protected, *map(os.fsencode, project.protected())})
                comparison = Comparison(before, after, _Exclusions(record, file, pauses))
                record.changes = comparison.changes
                record.unrecorded = comparison.unrecorded
                if any(change.before is None for change in record.changes):
                    record.lost = comparison.lost
                record.refs = moved_refs(before, after)
                vault.own(record.sizes())
            record.unrecorded = left_out(after, record.written) | record.unrecorded
            if record.is_empty:
                os.utime(file.path)
                file.path.rename(file._replace(stage="blank").path)
            else:
                file._replace(stage="done").write(record)
            file.remove()
            SessionRecords(file.folder).trim()

    def _snapshot(
        self,
        vault: Vault,
        project: Project,
        before: Snapshot | None,
        reuse: bytes,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Snapshot:
        snapshot = vault.snapshot(project, before, lambda: self.stopping or should_stop(), reuse)
        if snapshot.names <= MAX_SMALL_NAMES:
            self.small_projects.add(os.fsdecode(project.root))
        else:
            self.small_projects.discard(os.fsdecode(project.root))
            platform.limit_heap_slack(_HEAP_SLACK_BYTES)
        self.added_bytes += vault.copies.added_bytes
        return snapshot

    def _recover(self, session: str) -> None:
        """Complete the records that a daemon left open when it died."""
        for file in self.records(session).files("open"):
            if file._replace(stage="done").path.exists():
                file.remove()
                continue
            record = file.read()
            record.interrupted = True
            self.close(file, Project(record.root), record, b"")

    # Reading and restoring.

    def diff(self, session: str) -> tuple[Record, str] | None:
        """Return the record that undo would take back, with its patch."""
        if not (file := self._next(session, "undo")):
            return None
        with self.vault(file.project) as vault:
            record = file.read()
            return record, patch.render(record.changes, vault.copies)

    def restore(self, session: str, direction: Direction) -> tuple[Record, restore.Outcome] | None:
        """Undo or redo one question. Return None if there is none."""
        if not (file := self._next(session, direction)):
            return None
        records, stages = self.records(session), _STAGES[direction]
        with self.vault(file.project) as vault:
            record = file.read()
            changes = record.changes
            if direction == "undo":
                changes = [change.reversed() for change in changes]
            file = records.advance(file, stages.under_way)
            outcome = restore.apply(record.root, changes, vault.copies)
            if direction == "undo":
                unrestored = [change.reversed() for change in record.lost]
            else:
                unrestored = [change for change in changes if change.path in outcome.left_alone]
            outcome.set_aside = _set_aside(unrestored, vault.copies, records)
            records.advance(file, stages.end)
        return record, outcome

    def skipped(self, session: str, *, anywhere: bool) -> list[RecordFile]:
        """Return the blank questions since the one that undo would take back, the oldest first.

        With `anywhere`, those of the project's other sessions count too.
        """
        if not (file := self._next(session, "undo")):
            return []
        own = self.records(session).files("blank")
        found = [(blank.path.stat().st_mtime_ns, blank) for blank in own if blank > file]
        since = file.path.stat().st_mtime_ns
        for records in self.all_records() if anywhere else ():
            for blank in records.files("blank") if records.folder != file.folder else ():
                with suppress(FileNotFoundError):
                    ended = blank.path.stat().st_mtime_ns
                    if blank.project == file.project and ended > since:
                        found.append((ended, blank))
        return [blank for _, blank in sorted(found)]

    def next_question(self, session: str) -> str:
        file = self._next(session, "undo")
        return file.read().question if file else ""

    def _next(self, session: str, direction: Direction) -> RecordFile | None:
        """Return the record to undo or redo. One that was cut short can go either way."""
        self._recover(session)
        files = self.records(session).files(_STAGES[direction].start, *_HALFWAY)
        return files[-1] if files else None

    def latest_session(self, cwd: str, direction: Direction) -> str | None:
        """Return the session with the latest question to undo or redo in the project of `cwd`."""
        folder = Path(os.path.realpath(cwd))
        projects = {vault_name(bytes(each)) for each in (folder, *folder.parents)}
        stages = (_STAGES[direction].start, *_HALFWAY, *(("open",) if direction == "undo" else ()))
        found = []
        for records in self.all_records():
            for file in records.files(*stages):
                with suppress(FileNotFoundError):
                    if file.project in projects:
                        found.append((file.path.stat().st_mtime_ns, records.folder.name))
        return max(found)[1] if found else None

    def remove_records(self, session: str) -> set[str]:
        """Remove a session's records, and return the names of their vaults."""
        records = self.records(session)
        projects = {file.project for file in records.files()}
        with suppress(FileNotFoundError):
            shutil.rmtree(records.folder)
        return projects


def _set_aside(changes: list[Change], copies: Copies, to: SessionRecords) -> dict[bytes, bytes]:
    """Save what these changes would have written. Return where each now is."""
    places = {}
    for change in changes:
        if change.after and change.after.digest:
            digest = change.after.digest
            with suppress(OSError):  # the record still has it
                place = to.set_aside(split(change.path)[1], digest, copies.get(digest))
                places[change.path] = bytes(place)
    return places


class _Exclusions:
    """Tells which of the changed paths are not the question's to undo."""

    def __init__(self, record: Record, file: RecordFile, pauses: Pauses | None) -> None:
        self._record = record
        self._pauses = pauses
        status = file.path.stat()
        self._last_active = status.st_mtime_ns
        self._has_our_clock = False
        with suppress(OSError):
            self._has_our_clock = os.stat(record.root).st_dev == status.st_dev

    def by_protection(self, path: bytes) -> str:
        whole = os.path.join(self._record.root, path) + b"/"
        is_listed = any(whole.startswith(each + b"/") for each in self._record.protected)
        if is_listed or is_protected_name(os.fsdecode(b"/" + path)):
            return "a protected file"
        return ""

    def by_timing(self, path: bytes, now: Entry | None) -> str:
        pauses = self._pauses
        if now is None:
            whole = os.path.join(self._record.root, path)
            is_others = pauses and pauses.include_deletion(whole, self._has_our_clock)
        elif now.kind is Kind.FOLDER:
            return ""
        elif self._record.interrupted and now.stamp[CTIME] > self._last_active:
            return "changed after mm stopped"
        else:
            is_others = pauses and pauses.at(now.stamp[CTIME], self._has_our_clock) is not None
        return BY_OTHERS if is_others else ""
