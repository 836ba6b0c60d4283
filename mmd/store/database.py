"""The SQLite file, and which thread may do what with it.

A commit only appends to the write-ahead log. That survives `kill -9`, waits for no disk, and is
quick enough for the event loop. Whatever scans, deletes or checkpoints runs in a thread.
"""

import asyncio
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

import msgspec

from mmd.errors import MmError
from mmd.store.claims import Claims
from mmd.store.migrations import MIGRATIONS, migrate

T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]

_PAGE_BYTES = 2048
"""Of a new store. A commit logs each page that it touches whole, and most add one short row."""
_COMMITS_PER_CHECKPOINT = 256
_MAX_LOG_BYTES = 64 << 20
"""Past this the writer checkpoints by itself, for a log that is never idle never starts over."""
_LOCK_SECONDS = 5
_ERASE_SECONDS = 0.002
"""How long deleting goes on before it commits, since a turn may be waiting to write."""
_ERASE_PAUSE_SECONDS = 0.01
"""Long enough for a waiting commit to try again."""
_MAX_BYTES_TO_REWRITE = 64 << 20
_STEPS_BETWEEN_LOOKS = 1000
_TRIES, _SECONDS_BETWEEN_TRIES = 20, 0.05


class StoreLocked(MmError):
    """Another connection is writing to the store."""


class Batch(Protocol):
    """Changes that wait for a commit."""

    def statements(self) -> Iterable[Statement]: ...

    def clear(self) -> None: ...


class Database:
    def __init__(self, path: str) -> None:
        self._path = path
        self._commits = 0
        self._group: dict[Batch, None] = {}
        self.writers_waiting = 0
        """How many commits are waiting for the write lock."""
        self._thread = ThreadPoolExecutor(1, "store")
        with self._explained():
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
            self._on_loop = self._connect()
            run = self._on_loop.execute
            run(f"PRAGMA page_size = {_PAGE_BYTES}")
            migrate(self._on_loop, path)
            run("PRAGMA journal_mode = WAL")
            ((self._page_bytes,),) = run("PRAGMA page_size")
            run(f"PRAGMA wal_autocheckpoint = {_MAX_LOG_BYTES // self._page_bytes}")
            run("PRAGMA busy_timeout = 0")  # the loop must never wait for a lock
            self._in_thread = self._connect()
            self._file, self.claims = os.stat(path), Claims(f"{path}-claims")

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                raise StoreLocked(
                    f"cannot use the session store {self._path}: another program has locked it"
                ) from error
            raise MmError(f"cannot use the session store {self._path}: {error}") from error

    def _require_in_place(self) -> None:
        """SQLite would go on writing to a file that has been deleted."""
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), self._file):
                return
        raise OSError("it was deleted or replaced; run `mmctl stop`, then try again")

    def claim(self, session_id: str) -> None:
        with self._explained():
            self._require_in_place()
            if not self.claims.take(session_id):
                raise MmError(f"session {session_id} is in use by a daemon on another socket")

    def commit(self, *batches: Batch) -> None:
        """Write the batches in one transaction, and clear them. Raises `StoreLocked` at once."""
        with self._explained(), self._on_loop as connection:
            self._require_in_place()
            run = connection.cursor().execute
            run("BEGIN IMMEDIATE")
            for batch in batches:
                for sql, values in batch.statements():
                    run(sql, values)
            run("COMMIT")  # cached, while `with` would parse its own each time
        for batch in batches:
            batch.clear()
        self._commits += 1
        if self._commits % _COMMITS_PER_CHECKPOINT == 0:
            self._thread.submit(self._checkpoint)

    def commit_in_group(self, batch: Batch) -> None:
        """Commit in the event loop's next pass, along with the other batches that ask by then.

        Most of a commit's cost is the same for one session as for many. After a failure, each
        batch is left for a commit of its own to report it.
        """
        if not self._group:
            asyncio.get_running_loop().call_soon(self._commit_group)
        self._group[batch] = None

    def _commit_group(self) -> None:
        group, self._group = self._group, {}
        with suppress(MmError):
            self.commit(*group)

    def _checkpoint(self) -> None:
        """The first write after a checkpoint syncs the log's header, so make that one here."""
        self._in_thread.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._in_thread.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def look_up(self, sql: str, *values: object) -> list[Any]:
        """Return a few rows that an index finds, without leaving the event loop."""
        with self._explained():
            return self._on_loop.execute(sql, values).fetchall()

    async def _off_loop(self, job: Callable[[], T]) -> T:
        with self._explained():
            return await asyncio.get_running_loop().run_in_executor(self._thread, job)

    async def scan(self, sql: str, values: Sequence[object], convert: Callable[..., T]) -> list[T]:
        """Return any number of rows, each given to `convert` in the store's thread."""
        return await self._off_loop(
            lambda: [convert(*row) for row in self._in_thread.execute(sql, values)]
        )

    async def erase(self, statements: Iterable[Statement]) -> None:
        """Repeat each statement until it deletes nothing, in short transactions."""
        left = deque(statements)

        def erase_some() -> None:
            with self._in_thread as connection:
                connection.execute("BEGIN IMMEDIATE")
                deadline = time.monotonic() + _ERASE_SECONDS
                while left and time.monotonic() < deadline:
                    if not connection.execute(*left[0]).rowcount:
                        left.popleft()

        while left:
            await self._off_loop(erase_some)
            if self.writers_waiting:
                await asyncio.sleep(_ERASE_PAUSE_SECONDS)

    async def scrub(self) -> None:
        """Leave no copy of deleted rows in the file or in its log."""
        await self._persist(self._rewrite)
        if not await self._persist(self._truncate_log):
            raise MmError(
                f"removed, but a copy stays in {self._path}-wal while another program reads the "
                "store; close that program, then run `mmctl stop`"
            )

    async def _persist(self, attempt: Callable[[], bool]) -> bool:
        for _ in range(_TRIES):
            if await self._off_loop(attempt):
                return True
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        return False

    def _rewrite(self) -> bool:
        """`secure_delete` misses scraps of rows that SQLite once moved between pages.

        A rewrite drops those. It locks writers out, so it gives way to any that comes.
        """
        connection = self._in_thread
        ((pages,),) = connection.execute("PRAGMA page_count")
        ((free,),) = connection.execute("PRAGMA freelist_count")
        if (pages - free) * self._page_bytes > _MAX_BYTES_TO_REWRITE:
            return True
        connection.set_progress_handler(lambda: self.writers_waiting, _STEPS_BETWEEN_LOOKS)
        try:
            connection.execute("VACUUM")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT  # or there is no room for it
        finally:
            connection.set_progress_handler(None, 0)
        return True

    def _truncate_log(self) -> bool:
        """Truncating locks writers out, so it gets little to copy, and waits for no reader."""
        run = self._in_thread.execute
        run("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        run("PRAGMA busy_timeout = 0")
        try:
            ((busy, _, _),) = run("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            run(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000}")
        return not busy

    async def close(self) -> None:
        self._on_loop.close()
        with suppress(MmError):  # SQLite leaves the log of a moved file, for the next to replay
            await self._off_loop(self._truncate_log)
        with suppress(MmError):
            await self._off_loop(self._in_thread.close)
        self._thread.shutdown(wait=False)
