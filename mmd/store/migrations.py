"""The store's format. `user_version` counts the migrations applied, so only append to them."""

import sqlite3

from mmd.errors import MmError

MIGRATIONS = (
    """
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY, tree TEXT NOT NULL, parent TEXT, kind TEXT NOT NULL,
        cwd TEXT NOT NULL, file TEXT, agent TEXT NOT NULL, model TEXT NOT NULL,
        hooks_digest TEXT NOT NULL, title TEXT NOT NULL, updated REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX callees ON sessions (tree) WHERE parent IS NOT NULL;
    CREATE INDEX recent ON sessions (updated) WHERE parent IS NULL;
    CREATE INDEX chats ON sessions (cwd, updated) WHERE kind = 'chat' AND title != '';
    CREATE INDEX chats_of_file ON sessions (cwd, file, updated) WHERE kind = 'chat' AND title != '';

    CREATE TABLE messages (session TEXT NOT NULL, body BLOB NOT NULL);
    CREATE INDEX conversations ON messages (session);

    CREATE TABLE spans (
        tree TEXT NOT NULL, number INTEGER NOT NULL, parent INTEGER, session TEXT NOT NULL,
        agent TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, detail TEXT NOT NULL,
        started REAL NOT NULL, outcome TEXT, reason TEXT, duration_ms REAL,
        tokens INTEGER NOT NULL, PRIMARY KEY (tree, number)
    ) WITHOUT ROWID;

    CREATE TABLE guarded_events (tree TEXT NOT NULL, at REAL NOT NULL, body BLOB NOT NULL);
    CREATE INDEX guarded_events_by_tree ON guarded_events (tree);

    CREATE TABLE remembered (
        session TEXT NOT NULL, callee TEXT NOT NULL, conversation TEXT NOT NULL,
        PRIMARY KEY (session, callee)
    ) WITHOUT ROWID
    """,
    """
    ALTER TABLE sessions RENAME COLUMN updated TO recency;
    ALTER TABLE sessions ADD COLUMN updated REAL NOT NULL DEFAULT 0;
    UPDATE sessions SET updated = recency;

    ALTER TABLE spans ADD COLUMN audit BLOB;

    CREATE TABLE images (
        tree TEXT NOT NULL, digest TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (tree, digest)
    )
    """,
)


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection, path: str) -> None:
    """Bring the store up to date in one transaction. One that is up to date needs no lock."""
    if _version(database) == len(MIGRATIONS):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        version = _version(database)
        if version > len(MIGRATIONS):
            raise MmError(
                f"{path} was written by a newer version of mm (format {version}; "
                f"this one reads up to {len(MIGRATIONS)}). Upgrade mm to open it"
            )
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            for statement in migration.split(";"):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {number}")
