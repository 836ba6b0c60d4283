"""Turns that go on without a client, and clients that attach to them."""

import pytest

from tests.support import Answer, Held, RpcError, call, wait_until
from tests.support.bounds import start_with


def start_detached(mm, agent, **hello):
    client = mm.connect(agent, **hello)
    session, prompt = client.new_session(), [{"type": "text", "text": "Work."}]
    reply = client.call(
        "session/prompt", sessionId=session, prompt=prompt, _meta={"mm": {"detach": True}}
    )
    assert reply["_meta"]["mm"]["detached"]
    client.close()
    return session


def row(mm):
    return next(iter(mm.call("_mm/sessions")["sessions"]), {})


def attach(mm, **which):
    client = mm.connect()
    opened = client.call("_mm/attach", cwd=client.cwd, **which)
    assert opened["_meta"]["mm"]["question"] == "Work."
    return client, client.start("_mm/wait", sessionId=opened["sessionId"])


def test_a_client_that_attaches_sees_what_it_missed_once_and_in_order(mm, model):
    def step(number):
        return Answer(f"Step {number}. ", call("bash", command=f"echo {number}").calls)

    first = mm.connect(mm.agent(yolo=True))
    model.say(step(1), before := Held(step(2)), step(3), after := Held("Done."))
    turn = first.start_prompt(session := first.new_session(), "Work.")
    wait_until(before.arrived.is_set)
    first.call("_mm/detach", sessionId=session)
    assert first.result(turn)["_meta"]["mm"]["detached"]
    first.close()
    before.release()
    wait_until(after.arrived.is_set)
    assert row(mm)["detached"] and row(mm)["running"]

    second, turn = attach(mm)
    second.wait_for(lambda _: "Step 3" in second.streamed())
    after.release()
    assert second.result(turn)["_meta"]["mm"]["answer"] == "Done."
    assert (first.streamed(), second.streamed()) == ("Step 1. ", "Step 2. Step 3. Done.")
    assert [update["title"] for update in second.updates("tool_call")] == ["echo 2", "echo 3"]
    model.say("More.")
    assert second.prompt(session, "And?")["answer"] == "More."


@pytest.mark.parametrize("approves, status", [(True, 0), (False, 4)])
def test_an_approval_waits_for_a_client(mm, model, approves, status):
    model.say(call("bash", command="touch ran"), "Done.")
    session = start_detached(mm, mm.agent(), approvals=False, stream=False)
    wait_until(lambda: row(mm).get("waiting"))
    with pytest.raises(RpcError, match="mm --attach"):
        mm.connect().call("session/resume", sessionId=session, cwd=str(mm.cwd))
    client = mm.connect(approvals=approves)
    client.approve()
    client.call("_mm/attach", cwd=client.cwd, sessionId=session)
    assert client.call("_mm/wait", sessionId=session)["_meta"]["mm"]["status"] == status
    assert (mm.cwd / "ran").exists() == approves


def test_an_open_approval_moves_to_the_next_client(mm, model):
    first = mm.connect(mm.agent())
    first.on_request = lambda *_: None
    model.say(call("bash", command="touch ran"), "Done.")
    first.start_prompt(session := first.new_session(), "Work.")
    first.wait_for(lambda _: first.params_of("session/request_permission"))
    first.call("_mm/detach", sessionId=session)
    second, turn = attach(mm)
    second.approve()
    second.result(turn)
    assert (mm.cwd / "ran").exists() and len(second.updates("tool_call")) == 1


@pytest.mark.parametrize("since", ["open", "expired", "restarted"])
def test_a_turn_that_has_ended_can_still_be_attached_to(mm, model, since):
    start_with(mm, {"host.manager.DETACHED_SECONDS": 0 if since == "expired" else 1000})
    model.say(call("bash", command="echo hi"), "Done.")
    start_detached(mm, mm.agent(yolo=True))
    wait_until(lambda: len(model.requests) == 2 and not row(mm)["running"])
    if since == "expired":
        wait_until(lambda: not mm.call("_mm/status")["sessions"])
    elif since == "restarted":
        mm.stop_daemon()
    client, turn = attach(mm)
    assert client.result(turn)["_meta"]["mm"]["answer"] == client.streamed() == "Done."
    assert len(client.updates("tool_call")) == 1


def test_a_detached_turn_can_be_cancelled_and_its_session_continued(mm, model):
    model.say(held := Held(), "Hello.")
    session = start_detached(mm, mm.agent())
    wait_until(held.arrived.is_set)
    mm.ctl("cancel", session, status=0)
    wait_until(held.abandoned.is_set)
    assert mm.run("-c", "-p", "Hi.", status=0).stdout == "Hello.\n"


def test_a_backlog_is_bounded_and_says_so(mm, model):
    start_with(mm, {"host.channel.MAX_MISSED_EVENTS": 3})
    model.say(*(call("bash", command=f"echo {n}") for n in range(3)), "Done.")
    start_detached(mm, mm.agent(yolo=True))
    wait_until(lambda: len(model.requests) == 4 and not row(mm)["running"])
    client, turn = attach(mm)
    client.result(turn)
    assert "earlier events were not kept" in client.streamed() and "Done." in client.streamed()
