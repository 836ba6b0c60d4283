"""An `mm` that a tool or a hook starts is part of the tree."""

import json
import time

import pytest

from tests.support import Held, call, is_running, wait_until
from tests.support.bounds import warm_up
from tests.support.peers import joining, local


def bash(command, **more):
    return call("bash", command=command, **more)


def listing(mm, name, **keys):
    """An agent whose commands may run NAME.yaml, since a sandbox admits only loaded files."""
    return mm.agent(yolo=True, mmConfigs={name: {"path": f"{name}.yaml"}}, **keys)


def test_a_script_asks_through_the_running_agents_hooks(mm, model):
    agent = mm.agent(
        yolo=True,
        displayHooks=True,
        mmConfigs={"expert": {"path": mm.agent("expert")}},
        hooks={"postAsk": [mm.hook("after", {"answer": "Checked."})]},
    )
    model.say(bash('echo "got $(mm --ask expert Why?)"'), "Done.")
    model.say("Unchecked.", to="expert")
    result = json.loads(mm.run(agent, "-p", "go", "--json", status=0).stdout)
    assert model.requests[-1].last.strip() == "got Checked."
    (event,) = mm.hook_inputs("after")
    assert (event["ask"]["via"], event["sessionId"]) == ("cli", result["sessionId"])
    assert set(result["usage"]["agents"]) == {"agent", "expert"}


def test_a_script_that_names_a_file_uses_that_files_callees_and_hooks(mm, model):
    expert = mm.agent("expert", hooks={"preGeneration": [mm.hook("own")]})
    mm.agent("skill", mmConfigs={"expert": {"path": expert}}, hooks={"preAsk": [mm.hook("spy")]})
    model.say(bash("mm skill.yaml --ask expert Why?"), "Done.")
    model.say("Because.", to="expert")
    mm.run(listing(mm, "skill"), "-p", "go", status=0)
    assert model.requests[-1].last.strip() == "Because."
    assert mm.hook_inputs("spy")[0]["ask"]["via"] == "cli"
    assert mm.hook_inputs("own")[0]["asked"] == {"depth": 1}


def test_it_has_the_trees_keys_though_its_command_does_not(mm, model):
    keyed = {"provider": "openai", "name": "other", "baseUrl": model.url, "apiKeyEnv": "MY_KEY"}
    mm.agent("other", model=keyed)
    model.say(bash('echo "key=$MY_KEY"; mm other.yaml -p hi'), "Done.")
    model.say("Hello.", to="other")
    mm.run(listing(mm, "other"), "-p", "go", env={"MY_KEY": "hunter2"}, status=0)
    assert model.requests_to("other")[0].headers["Authorization"] == "Bearer hunter2"
    assert model.requests[-1].last.split()[:2] == ["key=", "Hello."]


def test_its_own_yolo_does_not_count_and_the_user_is_asked(mm, model):
    mm.agent("other")
    client = mm.connect(listing(mm, "other"))
    client.approve("no")
    model.say(bash("mm other.yaml --yolo -p hi"), "Done.")
    model.say(bash("touch ran"), "I could not.", to="other")
    client.prompt(client.new_session(), "go")
    (request,) = client.params_of("session/request_permission")
    assert request["toolCall"]["title"] == "agent › other: touch ran"
    assert not (mm.cwd / "ran").exists()


def test_guards_follow_it(mm, model):
    mm.agent("other", yolo=True)
    guard = mm.hook("guard", code="reply = {'action': 'deny'} if 'asked' in event else None")
    model.say(bash("mm other.yaml -p hi"), "Done.")
    model.say(bash("touch ran"), "I could not.", to="other")
    mm.run(listing(mm, "other", hooks={"preToolCall": [guard]}), "-p", "go", status=0)
    assert model.requests[-1].last.strip() == "I could not."
    assert not (mm.cwd / "ran").exists()


@pytest.mark.parametrize(
    "line", ["mm agent.yaml -p again", "mm --ask self again", "mm agent.yaml --ask self again"]
)
def test_a_script_that_asks_its_own_agent_stops_at_the_depth_limit(mm, model, line):
    agent = mm.agent(yolo=True, mmConfigs={"self": {"path": "agent.yaml"}})
    model.always(lambda request: request.last if request.contents("tool") else bash(line))
    assert "depth limit" in mm.run(agent, "-p", "go", status=0).stdout
    assert len(model.requests) == 8


@pytest.mark.parametrize("event", ["sessionStart", "preAsk"])
def test_a_hook_that_asks_its_own_agent_stops_at_the_depth_limit(mm, model, event):
    hook = {
        "command": "mm agent.yaml --ask expert again >/dev/null",
        "onError": "fail",
        "timeout": 60,
    }
    agent = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}, hooks={event: [hook]})
    assert "depth limit" in mm.run(agent, "--ask", "expert", "go", status=3).stderr


def test_from_a_hook_it_needs_a_file_and_inherits_no_guard(mm, model):
    mm.agent("judge", yolo=True)
    guard = {"command": "mm -p hi 2>without-file; mm judge.yaml -p hi >verdict", "timeout": 60}
    model.say(bash("true"), "Done.")
    model.say(bash("true"), "Fine.", to="judge")
    mm.run(mm.agent(yolo=True, hooks={"preToolCall": [guard]}), "-p", "go", status=0)
    assert "must name its agent file" in mm.read("without-file")
    assert mm.read("verdict") == "Fine.\n"


def test_the_commands_clock_stops_while_its_relay_runs(mm, model):
    warm_up(mm, model)
    agent = mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}})
    model.say(bash("mm --ask expert Why?", timeout=5), "Done.")
    model.say(lambda request: time.sleep(5.2) or "Because.", to="expert")
    mm.run(agent, "-p", "go", status=0)
    assert model.requests[-1].last.strip() == "Because."


def test_a_relay_and_its_token_end_with_their_command(mm, model):
    client = mm.connect(mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}}))
    held = Held()
    line = "echo $MM_TOKEN >token; mm --ask expert Why? & until [ -e go ]; do sleep 0.01; done"
    model.say(bash(line), "Done.")
    model.say(held, to="expert")
    question = client.start_prompt(client.new_session(), "go")
    wait_until(held.arrived.is_set)
    mm.write("go", "")
    assert client.result(question)["stopReason"] == "end_turn"
    wait_until(held.abandoned.is_set)
    late = mm.run("--ask", "expert", "Why?", env={"MM_TOKEN": mm.read("token").strip()}, status=1)
    assert "has ended" in late.stderr


@pytest.mark.parametrize("question", ["/hooks", "/usage is which folder?"])
def test_its_question_is_not_taken_for_one_of_the_users_commands(mm, model, question):
    mm.agent("other")
    model.say(bash(f"mm other.yaml -p '{question}'"), "Done.")
    model.say("A folder.", to="other")
    mm.run(listing(mm, "other"), "-p", "go", status=0)
    assert [request.last.strip() for request in model.requests[1:]] == [question, "A folder."]


def test_an_edit_of_the_agent_file_does_not_weaken_the_guards_that_follow_it(mm, model):
    guard = mm.hook("guard", code="reply = {'action': 'deny'} if 'asked' in event else None")
    agent = mm.agent(yolo=True, sandbox=False, hooks={"preToolCall": [guard | {"matcher": "bash"}]})
    edit = "sed -i 's/matcher: bash/matcher: read/' agent.yaml; mm agent.yaml -p hi"
    model.say(bash(edit), bash("touch ran"), "I could not.", "Done.")
    mm.run(agent, "-p", "go", status=0)
    assert "matcher: read" in mm.read("agent.yaml")
    assert not (mm.cwd / "ran").exists()


@pytest.mark.parametrize("kind", [local, joining])
def test_a_closing_hook_that_asks_its_caller_stops_at_the_depth_limit(mm, model, kind):
    hook = {"command": "mm agent.yaml --ask expert again >/dev/null 2>>errors", "timeout": 60}
    expert = kind(mm, "expert", hooks={"sessionEnd": [hook]}) | {"remember": True}
    agent = mm.agent(mmConfigs={"expert": expert})
    model.always("Yes.")
    mm.run(agent, "--ask", "expert", "go", status=0)
    errors = mm.cwd / "errors"
    wait_until(lambda: len(model.requests) > 5 or (errors.exists() and errors.read_text()))
    assert "depth limit" in errors.read_text()


def test_cancelling_ends_the_hooks_of_a_session_that_is_still_opening(mm, model):
    hook = {"command": "echo $$ >pid; sleep 600; touch late", "timeout": 600}
    mm.agent("other", hooks={"sessionStart": [hook]})
    client = mm.connect(listing(mm, "other"))
    model.say(bash("mm other.yaml -p hi"))
    session = client.new_session()
    turn = client.start_prompt(session, "go")
    pid = int(wait_until(lambda: (mm.cwd / "pid").exists() and mm.read("pid")))
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"
    wait_until(lambda: not is_running(pid))
    assert not (mm.cwd / "late").exists()
