"""What mm keeps of one project: its latest snapshot, and the contents of its files."""

import fcntl
import hashlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from mmd.errors import MmError
from mmd.undo import disk
from mmd.undo.borrowed import Borrowed
from mmd.undo.copies import Copies
from mmd.undo.scan import Project, Scan
from mmd.undo.snapshot import Snapshot

_decode = msgspec.msgpack.Decoder(Snapshot).decode


def vault_name(root: bytes) -> str:
    return hashlib.sha256(root).hexdigest()[:24]


def read_snapshot(path: Path) -> Snapshot:
    """Return a stored snapshot, or an empty one with no id if it is missing or damaged."""
    try:
        return _decode(path.read_bytes())
    except (FileNotFoundError, msgspec.DecodeError):
        return Snapshot()


class Vault:
    """Use `Vault.locked`, which keeps other threads and other daemons out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.latest = folder / "latest"
        self.copies = Copies(folder / "copies.db")
        self._borrowed = Borrowed(folder / "borrowed")

    @classmethod
    @contextmanager
    def locked(cls, folder: Path) -> Iterator["Vault"]:
        vault = cls(folder)
        with disk.closing(_lock(folder)), closing(vault.copies):
            try:
                yield vault
            except sqlite3.OperationalError as error:
                raise MmError(f"mm's copies of the project cannot be used: {error}") from error
            except sqlite3.DatabaseError as error:
                vault.remove()
                raise MmError("mm's copies of the project were damaged, and are removed") from error

    def snapshot(
        self,
        project: Project,
        before: Snapshot | None,
        should_stop: Callable[[], bool],
        reuse: bytes,
    ) -> Snapshot:
        """Bring `latest` up to date and return it, unless its id is `reuse`."""
        latest = read_snapshot(self.latest)
        if reuse and latest.id == reuse:
            return latest
        snapshot = Scan(project, self.copies, self._borrowed, latest, before, should_stop).run()
        if snapshot is latest:
            self.latest.touch()
        else:
            disk.write_whole(self.latest, msgspec.msgpack.encode(snapshot))
        return snapshot

    def own(self, sizes: Mapping[bytes, int]) -> None:
        """Copy those of these contents that are only borrowed."""
        missing = {digest: size for digest, size in sizes.items() if digest not in self.copies}
        for content in self._borrowed.read(missing):
            self.copies.add(content)
        self.copies.commit()

    def forget_latest(self) -> None:
        """Drop what only speeds up the next snapshot. No open record may depend on it."""
        self.latest.unlink(missing_ok=True)
        self._borrowed.release()

    def remove(self) -> None:
        self.latest.unlink(missing_ok=True)  # first, since it vouches for the rest
        shutil.rmtree(self.folder, ignore_errors=True)


def _lock(folder: Path) -> int:
    """Lock a folder. Whoever held it before may have removed it."""
    while True:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError), disk.closing(os.open(folder, os.O_RDONLY)) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                return os.dup(descriptor)
