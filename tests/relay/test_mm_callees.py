"""Another mm as a `command:` callee: one with its own daemon, and one that joins this tree."""

import json
import signal

import pytest

from tests.support import Answer, Call, Held, call, http_error, wait_until
from tests.support.bounds import start_with
from tests.support.peers import ask, joining, local, remote, traced

either = pytest.mark.parametrize("kind", [joining, remote])


def front(mm, entry, **keys):
    return mm.agent(mmConfigs={"coder": entry}, **keys)


@either
def test_its_answer_usage_and_calls_come_back_once(mm, model, kind):
    looking = Answer("Let me see.", [Call("bash", {"command": "true"})])
    model.say(looking, "Done.", to="coder")
    agent = front(mm, kind(mm, "coder", yolo=True), limits={"steps": 2})
    result = json.loads(mm.run(agent, "--ask", "coder", "/usage", "--json", status=0).stdout)
    assert result["answer"] == "Done."
    ((name, usage),) = result["usage"]["agents"].items()
    counted = {"inputTokens": 20, "outputTokens": 10, "cachedTokens": 0, "estimated": False}
    assert name == "coder" and counted.items() <= usage.items()
    assert [span[2:] for span in traced(mm) if span[1] == "tool"] == [("coder", "ok")]


@either
def test_an_approval_names_the_whole_chain_and_a_reason_travels_back(mm, model, kind):
    coder = kind(mm, "coder", yolo=True, mmConfigs={"leaf": local(mm, "leaf")})
    model.say(ask("leaf"), "Done.", to="coder")
    model.say(call("bash", command="touch ran"), "Oh.", to="leaf")
    client = mm.connect(front(mm, coder))
    no = {
        "outcome": {"outcome": "selected", "optionId": "no"},
        "_meta": {"mm": {"reason": "Later"}},
    }
    client.on_request = lambda *_: no
    assert client.prompt(client.new_session(), "/ask-coder go")["answer"] == "Done."
    (request,) = client.params_of("session/request_permission")
    assert request["toolCall"]["title"] == "agent › coder › leaf: touch ran"
    assert request["_meta"]["mm"]["tool"] == "bash"
    assert model.requests_to("leaf")[1].last == "The user declined this call.\n\nLater"


@either
@pytest.mark.parametrize("reply, status", [(None, 0), ({"action": "ask"}, 4)])
def test_yolo_reaches_it_but_not_past_a_hook_that_asks(mm, model, kind, reply, status):
    coder = kind(mm, "coder", hooks={"preToolCall": [mm.hook("guard", reply)]})
    model.say(call("bash", command="touch ran"), "Done.", to="coder")
    mm.run(front(mm, coder), "--ask", "coder", "go", "--yolo", status=status)
    assert (mm.cwd / "ran").exists() == (status == 0)


@pytest.mark.parametrize("kind, guarded", [(joining, True), (remote, False)])
def test_tool_guards_follow_it_within_one_daemon(mm, model, kind, guarded):
    hooks = {"preToolCall": [mm.hook("guard", {"action": "deny"})]}
    model.say(call("bash", command="touch ran"), "Done.", to="coder")
    mm.run(front(mm, kind(mm, "coder", yolo=True), hooks=hooks), "--ask", "coder", "go", status=0)
    assert (mm.cwd / "ran").exists() != guarded


@either
def test_ctrl_c_reaches_its_request_and_leaves_it_warm(mm, model, kind):
    start_with(mm, {"peers.process._GRACE_SECONDS": 30})
    coder, held = kind(mm, "coder"), Held()
    agent = front(mm, {"command": f"echo start >>starts; {coder['command']}"})
    model.say(held, "Done.", to="coder")
    process = mm.spawn("mm", agent, "--ask", "coder", "go", "--json")
    wait_until(held.arrived.is_set)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    wait_until(held.abandoned.is_set)
    assert mm.run(agent, "--ask", "coder", "go", status=0).stdout == "Done.\n"
    assert mm.read("starts") == "start\n"


@either
def test_its_failures_are_told_once_and_counted(mm, model, kind):
    model.say(call("bash", command="true"), http_error(400, "no such model"), to="coder")
    agent = front(mm, kind(mm, "coder", yolo=True))
    result = json.loads(mm.run(agent, "--ask", "coder", "go", "--json", status=1).stdout)
    assert "no such model" in result["error"]
    assert result["usage"]["outputTokens"] == 5
    kind(mm, "coder", hooks={"preGeneration": [mm.hook("guard", {"action": "deny"})]})
    assert mm.run(agent, "--ask", "coder", "go", status=3).stderr.count("hook guard") == 1
    kind(mm, "coder", toolz=[])
    assert "toolz" in mm.run(agent, "--ask", "coder", "go", status=1).stderr


@either
@pytest.mark.parametrize("limit, requests", [({"tokens": 40}, 3), ({"steps": 2}, 2)])
def test_it_keeps_to_its_callers_budget(mm, model, kind, limit, requests):
    model.always(lambda _: call("bash", command="true"))
    agent = front(mm, kind(mm, "coder", yolo=True, limits={"steps": 99}), limits=limit)
    assert f"(limits.{next(iter(limit))})" in mm.run(agent, "--ask", "coder", "go", status=1).stderr
    assert len(model.requests) == requests


@pytest.mark.parametrize("far", ["far", "home"])
def test_a_cycle_stops_at_the_depth_limit(mm, model, far):
    def leads_to(name, home):
        return {"other": {"command": f"MM_HOME={mm.root / home} mm {name}.yaml --acp"}}

    mm.agent("coder", yolo=True, mmConfigs=leads_to("agent", "home"))
    agent = mm.agent(yolo=True, mmConfigs=leads_to("coder", far))
    model.always(lambda request: request.last if request.contents("tool") else ask("other"))
    assert "depth limit" in mm.run(agent, "-p", "go", status=0).stdout
    assert len(model.requests) == 8
