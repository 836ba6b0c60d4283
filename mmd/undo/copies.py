"""The contents that mm has copied from a project, by digest."""

import sqlite3
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from mmd.undo.disk import digest_of

_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS contents (digest BLOB UNIQUE, content BLOB);
"""


class Copies:
    """What was added is lost unless `commit` is called."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.added_bytes = 0

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path)
        database.executescript(_SCHEMA)
        return database

    def __contains__(self, digest: bytes) -> bool:
        query = "SELECT 1 FROM contents WHERE digest = ?"
        return self._database.execute(query, (digest,)).fetchone() is not None

    def add(self, content: bytes) -> bytes:
        """Keep a content, and return its digest."""
        digest = digest_of(content)
        self._database.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, content))
        self.added_bytes += len(content)
        return digest

    def get(self, digest: bytes) -> bytes:
        query = "SELECT content FROM contents WHERE digest = ?"
        row = self._database.execute(query, (digest,)).fetchone()
        if row is None or digest_of(row[0]) != digest:
            raise OSError("mm's copy of it is missing or damaged")
        return bytes(row[0])

    def keep_only(self, digests: Collection[bytes]) -> None:
        rows = self._database.execute("SELECT digest FROM contents").fetchall()
        unused = (row for row in rows if row[0] not in digests)
        self._database.executemany("DELETE FROM contents WHERE digest = ?", unused)
        self.commit()

    def commit(self) -> None:
        if "_database" in vars(self):
            self._database.commit()

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()
