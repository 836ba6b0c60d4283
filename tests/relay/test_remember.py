"""`remember: true`: one conversation with a callee for the caller's whole session."""

import pytest

from tests.support import Held, calls, wait_until
from tests.support.peers import SDK_AGENT, ask, joining, local, relay, remote

any_mm = pytest.mark.parametrize("kind", [local, joining, remote])


@pytest.fixture(autouse=True)
def recalling(model):
    """The callee's model answers with every question in its conversation."""
    model.always(lambda request: ", ".join(request.contents("user")), to="coder")


def front(mm, entry, **keys):
    return mm.agent(yolo=True, mmConfigs={"coder": entry | {"remember": True}}, **keys)


def said(mm, agent, prompt, *options):
    return mm.run(agent, "-p", f"/ask-coder {prompt}", *options, status=0).stdout.strip()


@any_mm
def test_it_lasts_across_continuing_and_a_restart_but_no_further(mm, kind):
    agent = front(mm, kind(mm, "coder"))
    assert said(mm, agent, "one") == "one"
    assert said(mm, agent, "two", "-c") == "one, two"
    mm.stop_daemon()
    assert said(mm, agent, "three", "-c") == "one, two, three"
    assert said(mm, agent, "four") == "four"


@any_mm
def test_relays_to_it_queue_in_order(mm, model, kind):
    model.say(calls(*(ask("coder", word) for word in "abc")), "Done.")
    mm.run(front(mm, kind(mm, "coder")), "-p", "go", status=0)
    assert model.requests[-1].contents("tool") == ["a", "a, b", "a, b, c"]


@pytest.mark.parametrize(
    "kind, save", [(local, True), (local, False), (joining, True), (remote, True)]
)
def test_it_follows_a_reload(mm, model, kind, save):
    client = mm.connect(front(mm, kind(mm, "coder", systemPrompt="old")), save=save)
    session = client.new_session()
    relay(client, session, "one")
    kind(mm, "coder", systemPrompt="new")
    client.prompt(session, "/reload")
    assert relay(client, session, "two") == "one, two"
    assert model.requests[-1].system.startswith("new")


@pytest.mark.parametrize("kind", [local, joining])
def test_a_guard_added_by_a_reload_reaches_it(mm, model, kind):
    coder = kind(mm, "coder", yolo=True, mmConfigs={"leaf": local(mm, "leaf")})
    client = mm.connect(front(mm, coder))
    session = client.new_session()
    relay(client, session, "one")
    front(mm, coder, hooks={"preToolCall": [mm.hook("guard", {"action": "deny"})]})
    client.prompt(session, "/reload")
    model.say(ask("leaf"), to="coder")
    relay(client, session, "two")
    assert "hook guard" in model.requests[-1].last


@pytest.mark.parametrize("kind", [local, joining])
def test_with_no_save_it_is_kept_in_memory_alone(mm, kind):
    client = mm.connect(front(mm, kind(mm, "coder")), save=False)
    session = client.new_session()
    relay(client, session, "unusual")
    assert relay(client, session, "two") == "unusual, two"
    assert mm.stored(b"unusual") == []


@any_mm
def test_it_goes_on_after_a_cancel(mm, model, kind):
    client, held = mm.connect(front(mm, kind(mm, "coder"))), Held()
    session = client.new_session()
    relay(client, session, "one")
    model.say(held, to="coder")
    turn = client.start_prompt(session, "/ask-coder two")
    wait_until(held.arrived.is_set)
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"
    assert relay(client, session, "three") == "one, three"


@pytest.mark.parametrize("back", [{"path": "agent.yaml"}, {"command": "mm agent.yaml --acp"}])
@pytest.mark.parametrize("kind", [local, joining])
def test_a_cycle_does_not_deadlock(mm, model, kind, back):
    coder = kind(mm, "coder", yolo=True, mmConfigs={"coder": back | {"remember": True}})
    for name in ("agent", "coder"):
        model.always(
            lambda r: r.last if r.messages[-1]["role"] == "tool" else ask("coder"), to=name
        )
    agent = front(mm, coder)
    assert "depth limit" in mm.run(agent, "-p", "go", status=0).stdout
    assert "depth limit" in mm.run(agent, "-c", "-p", "go", status=0).stdout


def test_a_name_that_now_means_another_agent_starts_afresh(mm, model):
    said(mm, front(mm, local(mm, "coder")), "one")
    model.say("Hello.", to="other")
    said(mm, front(mm, local(mm, "other")), "two", "-c")
    assert model.requests[-1].contents("user") == ["two"]


@pytest.mark.parametrize("flag, recalled", [("--durable", "one, recall"), ("", "nothing")])
def test_an_acp_agent_remembers_as_long_as_it_can(mm, flag, recalled):
    agent = front(mm, {"command": f"{SDK_AGENT} {flag}"})
    said(mm, agent, "one")
    assert said(mm, agent, "recall", "-c") == "one"
    mm.stop_daemon()
    done = mm.run(agent, "-c", "-p", "/ask-coder recall", status=0)
    assert (done.stdout, "starts anew" in done.stderr) == (f"{recalled}\n", not flag)


def test_sessions_never_share_a_conversation_though_the_agent_reuses_its_ids(mm):
    client = mm.connect(front(mm, {"command": SDK_AGENT}))
    sessions = {word: client.new_session() for word in ("mine", "yours")}
    for word, session in sessions.items():
        relay(client, session, word)
    assert [relay(client, session, "recall") for session in sessions.values()] == [*sessions]
