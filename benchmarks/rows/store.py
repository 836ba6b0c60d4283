"""The store"""

import json
import sqlite3
from contextlib import closing
from functools import partial

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import check, duration, size, under, within


def _multiply(daemon, copies):
    """Make `copies` sessions of the only one in the store, by copying all that it wrote."""
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "state/sessions.db")) as store, store:
        ((session,),) = store.execute("SELECT id FROM sessions")
        store.execute("CREATE TEMP TABLE copies (new_id)")
        for _ in range(copies - 1):
            store.execute("INSERT INTO copies VALUES (lower(hex(randomblob(8))))")
        for (table,) in list(store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")):
            columns = store.execute("SELECT name FROM pragma_table_info(?)", [table])
            values = ", ".join(f"iif({name} = ?1, new_id, {name})" for (name,) in columns)
            store.execute(f"INSERT INTO {table} SELECT {values} FROM copies, {table}", [session])
    daemon.start()


def saving(lab):
    daemon = Daemon(lab)
    for label, contestant in {
        "a new session's turn": partial(work.turn, daemon),
        "turn 20 of a conversation": partial(work.late_turn, daemon, 20),
        "a new session's turn, on a server that takes 10 ms": partial(
            work.turn, daemon, "think-10"
        ),
    }.items():
        saved, unsaved = lab.race(contestant(), contestant(hello={"save": False}), rounds=30)
        beside = f"with `--no-save`: {duration(unsaved)}"
        yield under(f"What the store adds to {label}", saved - unsaved, 0.0003, beside)


def full_store(lab):
    count, runs = lab.sized(100_000, 100), []
    for copies in (count, 1):
        daemon = Daemon(lab)
        daemon.run("mm", daemon.agent(), "-p", "ping")
        _multiply(daemon, copies)
        runs += [
            work.own_command(daemon, "mm", "-c", "-p", "ping"),
            work.own_command(daemon, "mmctl", "sessions", prints="ping", requests=0),
        ]
    times = lab.race(*runs, rounds=10)
    for name, full, empty in zip(("mm -c -p", "mmctl sessions"), times[:2], times[2:], strict=True):
        yield within(f"`{name}`, {count:,} stored sessions", full, "one session", empty, 1.5)


_BACK_TO_FORMAT_1 = """
    ALTER TABLE sessions DROP COLUMN updated;
    ALTER TABLE sessions RENAME COLUMN recency TO updated;
    ALTER TABLE spans DROP COLUMN audit;
    DROP TABLE images;
    PRAGMA user_version = 1;
"""


def upgrade(lab):
    daemon, count = Daemon(lab), lab.sized(100_000, 100)
    daemon.run("mm", daemon.agent(), "-p", "ping")
    _multiply(daemon, count)
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "state/sessions.db")) as store:
        store.executescript(_BACK_TO_FORMAT_1)
    resume = work.own_command(daemon, "mm", "-c", "-p", "ping")
    upgrading = resume()
    daemon.stop()
    label = f"The first `mm -c -p` on a format 1 store of {count:,} sessions"
    yield within(label, upgrading, "the next start", resume())


def _replay(lab, events):
    daemon = Daemon(lab)
    work.turn(daemon, "bash-20")()
    _multiply(daemon, events // 20)
    agent = daemon.agent(hooks={"preToolCall": [work.SMALL_GUARD]})
    seconds, output = daemon.run("mmctl", "hook", "replay", agent, "--json")
    result = json.loads(output)
    check("the replay", (result["events"], result["different"], result["skipped"]), (events, 0, []))
    return seconds, daemon.memory("VmHWM", with_children=False)


def replay(lab):
    count = lab.sized(100_000, 200)
    (seconds, peak), (_, small_peak) = _replay(lab, count), _replay(lab, count // 10)
    yield under(f"`mmctl hook replay`, {count:,} events", seconds, 40)
    yield within(
        "The daemon's peak memory in that replay",
        peak,
        f"{count // 10:,} events",
        small_peak,
        1.1,
        size,
    )


ROWS = (saving, full_store, upgrade, replay)
