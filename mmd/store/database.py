"""The SQLite file, and which thread may do what with it.

A commit only appends to the write-ahead log. That survives `kill -9`, waits for no disk, and is
quick enough for the event loop. Whatever syncs or scans runs in a thread.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from mmd.errors import MmError
from mmd.store.migrations import migrate

T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]

_COMMITS_PER_CHECKPOINT = 256
_MAX_LOG_PAGES = 16384
"""Past this the writer checkpoints by itself, for a log that is never idle never starts over."""


class Database:
    def __init__(self, path: str) -> None:
        self._path = path
        self._commits = 0
        self._thread = ThreadPoolExecutor(1, "store")
        with self._explained():
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
            self._on_loop = self._connect()
            migrate(self._on_loop, path)
            self._on_loop.execute("PRAGMA journal_mode = WAL")
            self._on_loop.execute(f"PRAGMA wal_autocheckpoint = {_MAX_LOG_PAGES}")
            self._in_thread = self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_PAGES * 4096}")
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise MmError(f"cannot use the session store {self._path}: {error}") from error

    def commit(self, statements: Iterable[Statement]) -> None:
        with self._explained(), self._on_loop as connection:
            connection.execute("BEGIN IMMEDIATE")
            for sql, values in statements:
                connection.execute(sql, values)
        self._commits += 1
        if self._commits % _COMMITS_PER_CHECKPOINT == 0:
            self._thread.submit(self._in_thread.execute, "PRAGMA wal_checkpoint(PASSIVE)")

    def look_up(self, sql: str, *values: object) -> list[Any]:
        """A few rows, through an index."""
        with self._explained():
            return self._on_loop.execute(sql, values).fetchall()

    async def scan(self, sql: str, values: Sequence[object], convert: Callable[..., T]) -> list[T]:
        """Any number of rows, each given to `convert` in the store's thread."""

        def read() -> list[T]:
            with self._explained():
                return [convert(*row) for row in self._in_thread.execute(sql, values)]

        return await asyncio.get_running_loop().run_in_executor(self._thread, read)

    async def empty_log(self) -> None:
        """Leave no copy of deleted rows in the write-ahead log."""
        await self.scan("PRAGMA wal_checkpoint(PASSIVE)", (), lambda *counts: None)
        await self.scan("PRAGMA wal_checkpoint(TRUNCATE)", (), lambda *counts: None)

    def close(self) -> None:
        self._thread.shutdown()
        with suppress(sqlite3.Error):
            self._in_thread.close()
            self._on_loop.close()
