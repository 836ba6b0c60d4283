"""`kill -9` at seeded random points of a relay with tools. MM_TEST_KILLS sets how many."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest

from tests.support import call, calls, wait_until
from tests.support.conversations import fault_in, query, stored_entries
from tests.support.waiting import processes_in

KILLS = int(os.environ.get("MM_TEST_KILLS", 6))
QUESTIONS = 2
MESSAGES_PER_QUESTION = 24
"""No more than the daemon sends, so that the point is always reached."""


def mark(name):
    """A call that logs its run, and leaves processes behind in its group and outside it."""
    lingering = "sleep 300 & setsid sleep 300 &"
    return call("bash", command=f"echo {name} >> runs; {lingering} sleep 0.01; echo ran-{name}")


def script(model):
    for n in range(QUESTIONS):
        relays = [call("ask_agent", agent=name, prompt="Work.") for name in ("keeper", "expert")]
        model.say(calls(mark(f"before{n}"), *relays), mark(f"after{n}"), f"Answer {n}.")
        for name in ("keeper", "expert"):
            model.say(calls(mark(f"{name}{n}a"), mark(f"{name}{n}b")), f"{name} {n}.", to=name)


def run_until_killed(mm, client, session, chance):
    """The point is a count of messages from the daemon, and then a pause."""
    pid, asked = mm.pid, 1
    client.start_prompt(session, "Question 0.")
    for _ in range(chance.randint(1, QUESTIONS * MESSAGES_PER_QUESTION)):
        if "result" in client.receive() and asked < QUESTIONS:
            client.start_prompt(session, f"Question {asked}.")
            asked += 1
    time.sleep(chance.choice([0, chance.uniform(0, 0.002), chance.uniform(0, 0.02)]))
    os.kill(pid, signal.SIGKILL)
    with suppress(EOFError, ConnectionResetError, ValueError):  # the last line may be cut
        while True:
            client.receive()
    wait_until(lambda: mm.pid is None)  # its threads hold the socket until the last has ended


def reported_finished(client):
    """Texts that the store must hold: those of the calls and answers that the client saw end."""
    titles = {update["toolCallId"]: update["title"] for update in client.updates("tool_call")}
    for update in client.updates("tool_call_update"):
        if update["status"] == "completed" and "ran-" in titles[update["toolCallId"]]:
            yield titles[update["toolCallId"]].split()[-1]
        elif update["status"] == "completed":
            yield update["content"][0]["content"]["text"]
    for message in client.received:
        if "stopReason" in message.get("result", ()):
            yield message["result"]["_meta"]["mm"]["answer"]


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_daemon_loses_nothing_finished_and_repeats_nothing(mm, model, seed):
    callees = {
        "keeper": {"path": mm.agent("keeper"), "remember": True},
        "expert": {"path": mm.agent("expert")},
    }
    file, runs = mm.agent(mmConfigs=callees), mm.write("runs", "")
    script(model)
    client = mm.connect(file, yolo=True)
    session = client.new_session()
    client.wait_for(lambda message: message.get("method") == "session/update")
    run_until_killed(mm, client, session, random.Random(seed))

    wait_until(lambda: not processes_in(mm.cwd))
    ran = runs.read_text().split()
    assert len(ran) == len(set(ran))
    resumed = mm.connect(file, yolo=True)
    assert query(mm, "PRAGMA integrity_check") == [("ok",)]
    sessions = query(mm, "SELECT id FROM sessions")
    entries = [entry for (one,) in sessions for entry in stored_entries(mm, one)]
    texts = {entry.get("text", "").partition("\n")[0] for entry in entries}
    assert set(reported_finished(client)) <= texts
    assert all(f"echo {name} " in str(entries) for name in ran), "a call ran unrecorded"

    model.forget()
    model.always("Resumed.")
    resumed.call("session/load", sessionId=session, cwd=str(mm.cwd), mcpServers=[])
    assert len(resumed.updates("tool_call")) == len(resumed.updates("tool_call_update"))
    for question in ("Go on.", "/ask-keeper Go on."):
        assert resumed.prompt(session, question)["answer"] == "Resumed."
        assert fault_in(model.requests[-1].messages) is None
    assert runs.read_text().split() == ran
