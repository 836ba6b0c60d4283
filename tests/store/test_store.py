"""The SQLite file: its formats, its failures, and its size."""

import asyncio
import json
import random
import resource
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from mmd.messages import UserMessage
from mmd.store.archive import Archive
from mmd.store.database import Database
from mmd.store.journal import Journal
from mmd.store.records import SessionRecord, Span
from tests.support import ROOT, Answer, Held, RpcError, call, wait_until
from tests.support.bounds import start_with
from tests.support.conversations import fault_in, query, said, store_of, stored_entries

FIXTURES = ROOT / "tests/fixtures/store"


def build_format_1(mm, name="format-1.sql"):
    script = (FIXTURES / name).read_text()
    store_of(mm).parent.mkdir(mode=0o700)
    with closing(sqlite3.connect(store_of(mm))) as store:
        store.executescript(script.replace("$CWD", str(mm.cwd)))


def test_format_1_opens_whole(mm, model):
    build_format_1(mm)
    file = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert"), "remember": True}})
    client = mm.connect(file)
    (top,) = client.call("_mm/sessions")["sessions"]
    assert (top["title"], top["callees"][0]["sessionId"]) == ("First.", "below")
    (question,) = client.call("_mm/trace")["spans"]
    tool = question["children"][1]
    assert (question["tokens"], tool["outcome"]) == (22, "interrupted")
    assert tool["children"][0]["children"][0]["reason"] == "no"
    assert client.call("_mm/hook_replay", file=file)["events"] == 1

    client.call("session/load", sessionId="top", cwd=client.cwd)
    assert (client.streamed("user_message_chunk"), client.streamed()) == (
        "First.Second.Too long.",
        "Done.",
    )
    model.always("Yes.")
    client.prompt("top", "Third.")
    assert [message["content"] or "" for message in model.requests[-1].messages[1:]] == [
        "A summary.\n\nSecond.\n\nFrom a hook.",
        "",
        "Remembered.",
        "Done.",
        "Third.",
    ]
    client.prompt("top", "/ask-expert Again?")
    assert model.requests[-1].contents("assistant") == ["Remembered."]


def contains(now, then):
    """Whether JSON data holds all that it once did. It may have more fields."""
    if isinstance(then, dict):
        return all(contains(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(contains, now, then))
    return now == pytest.approx(then) if isinstance(then, float) else now == then


def test_a_store_that_the_first_release_wrote_opens_whole(mm, model):
    build_format_1(mm, "written-by-0.1.0.sql")
    file = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert"), "remember": True}})
    client = mm.connect(file)
    trace = json.loads((FIXTURES / "written-by-0.1.0.trace.json").read_text())
    assert contains(client.call("_mm/trace"), trace)
    assert client.call("_mm/hook_replay", file=file)["events"] == 4
    assert "expert: 15 tokens" in mm.run("-c", "-p", "/usage", status=0).stdout

    model.always("Yes.")
    mm.run("-c", "-p", "Next.", status=0)
    sent = model.requests[-1]
    assert fault_in(sent.messages) is None
    assert all(text in sent.text for text in ("is Kestrel", "größe", "no removals", "Port 8080."))
    # The question that was cancelled back then does not go out as part of the new one.
    cancelled, mark, question = (message["content"] for message in sent.messages[-3:])
    assert (cancelled, question) == ("Delete the backups.", "Next.") and "interrupted" in mark
    mm.run("-c", "-p", "/ask-expert Sure?", status=0)
    assert model.requests[-1].contents("assistant") == ["8080."]


def test_an_old_store_ends_up_with_the_schema_of_a_new_one(mm):
    def schema():
        mm.ctl("sessions", status=0)
        mm.stop_daemon()
        rows = query(mm, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL")
        return sorted("".join(sql.split()) for (sql,) in rows)

    build_format_1(mm)
    migrated = schema()
    store_of(mm).unlink()
    assert schema() == migrated


@pytest.mark.parametrize("cause", ["newer version of mm", "not a database"])
def test_a_store_that_cannot_be_read_is_named_and_left_alone(mm, model, cause):
    build_format_1(mm)
    query(mm, "PRAGMA user_version = 99")
    if cause == "not a database":
        store_of(mm).write_bytes(b"something else entirely" * 100)
    before = store_of(mm).read_bytes()
    model.always("Unsaved.")
    for done in (mm.run(mm.agent(), "-p", "Hi.", status=1), mm.ctl("sessions", status=1)):
        assert cause in done.stderr and str(store_of(mm)) in done.stderr
    assert mm.run(mm.agent(), "--no-save", "-p", "Hi.", status=0).stdout == "Unsaved.\n"
    assert store_of(mm).read_bytes() == before
    store_of(mm).unlink()
    mm.run(mm.agent(), "-p", "Hi.", status=0)


def allow_writes(mm, allowed):
    """A limit on file sizes fails the daemon's writes, as a full disk does."""
    limit = resource.RLIM_INFINITY if allowed else 1
    resource.prlimit(mm.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


@pytest.mark.parametrize(
    "reply", ["An answer.", call("bash", command="touch ran")], ids=["answer", "call"]
)
def test_a_full_disk_fails_the_turn_and_damages_nothing(mm, model, reply):
    client = mm.connect(mm.agent(yolo=True))
    model.say("Stored.", held := Held(reply), "Better.")
    client.prompt(session := client.new_session(), "One.")
    turn = client.start_prompt(session, "Two.")
    wait_until(held.arrived.is_set)
    allow_writes(mm, False)
    held.release()
    with pytest.raises(RpcError, match="cannot use the session store") as failure:
        client.result(turn)
    assert failure.value.data["answer"] == (reply if isinstance(reply, str) else None)
    assert not (mm.cwd / "ran").exists()
    assert len(client.updates("tool_call")) == len(client.updates("tool_call_update"))

    allow_writes(mm, True)
    assert client.prompt(session, "Three.")["answer"] == "Better."
    assert fault_in(model.requests[-1].messages) is None
    questions = [entry["text"] for entry in stored_entries(mm, session) if entry["type"] == "user"]
    assert questions == ["One.", "Two.", "Three."]
    assert query(mm, "PRAGMA integrity_check") == [("ok",)]


def test_a_question_is_stored_while_the_model_works_on_it(mm, model):
    client = mm.connect(mm.agent())
    model.say(Held("Never sent."))
    client.start_prompt(session := client.new_session(), "Still here?")
    wait_until(lambda: said(mm, session) == ["Still here?"])


def test_a_question_that_is_not_yet_stored_has_a_trace_and_is_stored_with_its_answer(mm, model):
    start_with(mm, {"store.journal.SOON_SECONDS": 1000})
    client = mm.connect(mm.agent())
    model.say("Quick.", held := Held("Slow."))
    client.prompt(first := client.new_session(), "One.")
    assert said(mm, first) == ["One.", "Quick."]

    client.start_prompt(second := client.new_session(), "Two.")
    wait_until(held.arrived.is_set)
    (question,) = client.call("_mm/trace", sessionId=second)["spans"]
    assert (question["detail"], question["outcome"]) == ("Two.", "running")


def test_a_relay_is_stored_before_it_leaves(mm, model):
    start_with(mm, {"store.journal.SOON_SECONDS": 1000})
    client = mm.connect(mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}}))
    model.say(call("ask_agent", agent="expert", prompt="Why?"))
    model.say(held := Held("Because."), to="expert")
    client.start_prompt(session := client.new_session(), "Ask.")
    wait_until(held.arrived.is_set)
    assert stored_entries(mm, session)[-1]["calls"][0]["name"] == "ask_agent"


def test_a_question_that_met_a_full_disk_is_stored_once_there_is_room(mm, model):
    start_with(mm, {"store.journal.SOON_SECONDS": 0})
    client = mm.connect(mm.agent())
    model.say(held := Held("Stored."))
    session = client.new_session()
    allow_writes(mm, False)
    turn = client.start_prompt(session, "One.")
    wait_until(held.arrived.is_set)
    assert stored_entries(mm, session) == []
    allow_writes(mm, True)
    held.release()
    client.result(turn)
    assert said(mm, session) == ["One.", "Stored."]


def test_a_store_that_is_deleted_under_the_daemon_takes_no_more_answers(mm, model):
    model.always("Noted.")
    client = mm.connect(mm.agent(tools=[]))  # or its sandbox may be making folders there
    client.prompt(session := client.new_session(), "One.")
    shutil.rmtree(store_of(mm).parent)
    with pytest.raises(RpcError, match="was deleted or replaced"):
        client.prompt(session, "Two.")
    assert "run `mmctl stop`" in mm.run(mm.agent(), "-p", "Hi.", status=1).stderr
    mm.ctl("stop", status=0)
    mm.run(mm.agent(), "-p", "Hi.", status=0)


def test_a_store_that_is_swapped_under_the_daemon_leaves_both_files_whole(mm, model):
    def titles():
        return [row["title"] for row in mm.connect().call("_mm/sessions")["sessions"]]

    model.always("Noted.")
    mm.run(mm.agent(), "-p", "Old.", status=0)
    mm.ctl("stop", status=0)
    backup = shutil.copy(store_of(mm), mm.root / "backup")
    mm.run(mm.agent(), "-p", "New.", status=0)
    moved = store_of(mm).rename(mm.root / "moved")
    backup.rename(store_of(mm))
    mm.ctl("stop", status=0)
    assert titles() == ["Old."]
    mm.ctl("stop", status=0)
    moved.rename(store_of(mm))
    assert titles() == ["New.", "Old."]


def test_rm_says_so_when_another_reader_keeps_the_text(mm, model):
    model.say("Noted.")
    session = json.loads(mm.run(mm.agent(), "-p", "PRIVATE", "--json").stdout)["sessionId"]
    with closing(sqlite3.connect(store_of(mm))) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM messages").fetchall()
        removal = mm.ctl("rm", session, status=1)
        assert "another program" in removal.stderr and not removal.stdout
    mm.ctl("stop", status=0)
    assert mm.stored(b"PRIVATE") == []


NUMBERS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"


def test_turns_go_on_while_a_long_session_is_removed(mm, model):
    build_format_1(mm)
    fill = "INSERT INTO messages SELECT 'top', zeroblob(2000) FROM n"
    query(mm, f"{NUMBERS} {fill}", 30_000)
    client, remover = mm.connect(mm.agent()), mm.connect()
    model.always("Yes.")
    client.prompt(session := client.new_session(), "Warm?")
    removal = remover.start("session/delete", sessionId="top")
    with pytest.raises(RpcError, match="no stored session"):
        remover.call("session/resume", sessionId="top", cwd=remover.cwd)
    assert client.prompt(session, "Still there?")["answer"] == "Yes."
    remover.result(removal)
    assert query(mm, "SELECT DISTINCT session FROM messages") == [(session,)]


def test_a_removal_leaves_no_scrap_of_rows_that_had_moved(tmp_path):
    async def check():
        database, chance = Database(str(tmp_path / "sessions.db")), random.Random(1)
        ids = [chance.randbytes(8).hex() for _ in range(100)]
        journals = [Journal(database, session) for session in ids]
        for number in range(2000):
            journal = chance.choice(journals)
            text = f"<{journal.tree}>" * chance.choice([1, 2, 5, 10, 40])
            journal.save_session(SessionRecord(journal.tree, journal.tree, None, "chat", "/", None))
            journal.save_span(Span(number, None, journal.tree, "a", "question", "a", text[:200], 0))
            journal.add_entry(journal.tree, UserMessage(text))
            await journal.commit()
        await Archive(database).prune(time.time(), ids[::2].__contains__)
        await database.scrub()
        files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert [session for session in ids if f"<{session}>".encode() in files] == ids[::2]
        await database.close()

    asyncio.run(check())


class Explained(Database):
    """The real store, which also notes how SQLite means to answer each query."""

    plan = ""

    async def scan(self, sql, values, convert):
        self.plan = "; ".join(row[3] for row in self.look_up(f"EXPLAIN QUERY PLAN {sql}", *values))
        return await super().scan(sql, values, convert)


def test_lists_use_indexes_with_100000_sessions(tmp_path):
    async def check():
        database = Explained(str(tmp_path / "sessions.db"))
        row = "i, i, NULL, 'chat', '/' || (i % 7), '/agent' || (i % 5), '', '', '', 'title', i, i"
        database.look_up(f"{NUMBERS} INSERT INTO sessions SELECT {row} FROM n", 100_000)
        archive = Archive(database)
        for lookup, index, newest in [
            (archive.chats("/3", None, 1), "chats (cwd=? AND", "99998"),
            (archive.chats("/3", "/agent1", 1), "chats_of_file (cwd=? AND file=? AND", "99991"),
            (archive.chats(None, None, 50, before=500), "recent (recency<?)", "499"),
            (archive.recent(20), "recent (recency<?)", "100000"),
        ]:
            assert (await lookup)[0].id == newest
            assert f"USING INDEX {index}" in database.plan and "B-TREE" not in database.plan
        assert await archive.callees(["1", "2"]) == []
        assert "USING INDEX callees (tree=?)" in database.plan
        await database.close()

    asyncio.run(check())


def test_another_programs_write_lock_holds_up_only_the_turns_that_write(mm, model):
    model.always("Noted.")
    saving, other = mm.connect(mm.agent()), mm.connect(mm.agent(), save=False)
    session = saving.new_session()
    with closing(sqlite3.connect(store_of(mm), isolation_level=None)) as locker:
        locker.execute("BEGIN IMMEDIATE")
        turn = saving.start_prompt(session, "Wait for the lock.")
        saving.wait_for(lambda _: saving.streamed())
        assert other.prompt(other.new_session(), "Go ahead.")["answer"] == "Noted."
        assert other.call("_mm/sessions")["sessions"] == []
    assert saving.result(turn)["stopReason"] == "end_turn"
    assert said(mm, session) == ["Wait for the lock.", "Noted."]


def test_the_latest_session_is_continued_after_the_clock_was_set_back(mm, model):
    model.always("Noted.")
    mm.run(mm.agent(), "-p", "Older.", status=0)
    query(mm, "UPDATE sessions SET recency = recency + 86400, updated = updated + 86400")
    mm.run(mm.agent(), "-p", "Newer.", status=0)
    mm.run("-c", "-p", "Which?", status=0)
    assert model.requests[-1].contents("user") == ["Newer.", "Which?"]
    assert mm.connect().call("_mm/sessions")["sessions"][0]["title"] == "Newer."


def test_a_turn_is_stored_as_a_unit_with_its_usage(mm, model):
    model.say(Answer("Noted.", usage=(70, 7)))
    session = json.loads(mm.run(mm.agent(), "-p", "Hi.", "--json").stdout)["sessionId"]
    start, _, _, end = stored_entries(mm, session)
    assert (start, end) == ({"type": "turnStart", "span": 0}, {"type": "turnEnd", "outcome": "ok"})
    ((name, audit),) = query(mm, "SELECT name, audit FROM spans WHERE kind = 'model'")
    usage = json.loads(audit)["usage"]
    assert (name, usage["inputTokens"], usage["outputTokens"]) == ("openai/agent", 70, 7)
