"""Relays by tool, command and CLI, and the hooks around them."""

import json
import signal
import time

import pytest

from tests.support import Answer, Held, call, calls, http_error, is_running, wait_until
from tests.support.bounds import warm_up
from tests.support.peers import ask
from tests.support.waiting import sleepers_in


def front(mm, expert=None, **keys):
    """An agent that may ask `expert`, whose file has the keys given."""
    callee = {"path": mm.agent("expert", **(expert or {})), "description": "Knows why."}
    return mm.agent(**{"yolo": True, "mmConfigs": {"expert": callee}} | keys)


def test_the_tool_lists_the_callees_whatever_tools_says(mm, model):
    model.say("Hello.")
    mm.run(front(mm, tools=[]), "-p", "go", status=0)
    (tool,) = model.requests[0].tools.values()
    assert tool["parameters"]["properties"]["agent"]["enum"] == ["expert"]
    assert "expert: Knows why." in tool["description"]


def test_an_unknown_callee_gets_the_valid_names(mm, model):
    agent = front(mm)
    model.say(ask("nobody"), "Oh.")
    mm.run(agent, "-p", "go", status=0)
    assert "The agents are: expert" in model.requests[1].last
    assert "did you mean expert" in mm.run(agent, "--ask", "exprt", "Why?", status=2).stderr
    assert "no agent file was named" in mm.run("--ask", "expert", "Why?", status=2).stderr


def test_a_relay_from_the_command_line_is_traced_without_an_empty_question(mm, model):
    model.say("Because.", to="expert")
    mm.run(front(mm), "--ask", "expert", "Why?", status=0)
    trace = mm.ctl("trace", status=0).stdout
    assert "“Why?”" in trace and "“”" not in trace


def test_ask_calls_only_the_callee(mm, model):
    hooks = {event: [mm.hook("spy")] for event in ("preGeneration", "preToolCall", "preAsk")}
    agent = front(mm, {"hooks": {"preGeneration": [mm.hook("own")]}}, hooks=hooks)
    model.say("Because.", to="expert")
    assert mm.run(agent, "--ask", "expert", "Why?", status=0).stdout == "Because.\n"
    assert [request.model for request in model.requests] == ["expert"]
    (event,) = mm.hook_inputs("spy")
    assert (event["ask"]["via"], "asked" in event) == ("cli", False)
    assert mm.hook_inputs("own")[0]["asked"] == {"depth": 1}


def test_a_callee_with_no_model_uses_its_callers(mm, model):
    model.say("Because.", to="chosen")
    mm.run(
        front(mm, {"model": None}), "--ask", "expert", "Why?", "--model", "openai/chosen", status=0
    )
    assert [request.model for request in model.requests] == ["chosen"]


def test_a_slash_relay_joins_the_conversation_as_the_hooks_left_it(mm, model):
    hooks = {
        "preAsk": [mm.hook("before", {"prompt": "[masked]", "context": "Be brief."})],
        "postAsk": [mm.hook("after", {"answer": "Checked."})],
    }
    client = mm.connect(front(mm, hooks=hooks))
    session = client.new_session()
    model.say("Unchecked.", to="expert")
    model.say("Yes.")
    assert (
        client.prompt(session, "/ask-expert hunter2")["answer"] == client.streamed() == "Checked."
    )
    client.prompt(session, "Sure?")
    assert mm.hook_inputs("before")[0]["ask"]["via"] == "command"
    assert model.requests[0].last == "[masked]\n\nBe brief."
    assert [m["content"] for m in model.requests[1].messages[1:]] == [
        "[masked]",
        "Checked.",
        "Sure?",
    ]
    assert "Unchecked." not in json.dumps(client.received) + mm.ctl("trace", "--json").stdout
    assert not mm.stored(b"hunter2")


def test_a_relays_answer_streams_when_no_hook_can_rewrite_it(mm, model):
    client, rest = mm.connect(front(mm)), Held()

    def pieces():
        yield "First, "
        rest.released.wait()
        yield "then."

    model.say(Answer(pieces()), to="expert")
    question = client.start_prompt(client.new_session(), "/ask-expert Why?")
    client.wait_for(lambda message: "First, " in json.dumps(message))
    rest.release()
    client.result(question)
    assert client.streamed() == "First, then."


@pytest.mark.parametrize(("reply", "sent"), [(None, True), ({"transcript": ""}, False)])
def test_with_context_sends_questions_and_answers_only(mm, model, reply, sent):
    client = mm.connect(front(mm, hooks={"preAsk": [mm.hook("spy", reply)]}))
    session = client.new_session()
    model.say(
        call("bash", command="echo output"),
        "Noted.",
        ask("expert", "Why?", with_context=True),
        "So.",
    )
    model.say("Because.", to="expert")
    client.prompt(session, "I use Debian.")
    client.prompt(session, "Ask why.")
    transcript = "User: I use Debian.\n\nAssistant: Noted.\n\nUser: Ask why."
    assert mm.hook_inputs("spy")[0]["ask"]["transcript"] == transcript
    assert (transcript in model.requests_to("expert")[0].last) == sent


def test_pre_ask_runs_after_the_approval_and_only_then(mm, model):
    client = mm.connect(front(mm, yolo=False, hooks={"preAsk": [mm.hook("spy")]}))
    session = client.new_session()
    model.say(ask("expert", "Why?"), "No.", ask("expert", "Why?"), "Yes.")
    model.say("Because.", to="expert")
    for option, runs in (("no", 0), ("once", 1)):
        client.approve(option)
        client.prompt(session, "go")
        assert len(mm.hook_inputs("spy")) == runs


@pytest.mark.parametrize(
    "hooks",
    [
        {"preAsk": [{"command": """echo '{"action":"deny"}'"""}]},
        {"preAsk": [{"command": "exit 1"}]},
        {"postAsk": [{"command": "exit 1"}]},
    ],
)
def test_a_refused_or_withheld_relay_gives_no_answer(mm, model, hooks):
    agent = front(mm, hooks=hooks)
    model.always("hunter2", to="expert")
    assert mm.run(agent, "--ask", "expert", "Why?", status=3).stdout == ""
    model.say(ask("expert", "Why?"), "No.")
    mm.run(agent, "-p", "go", status=0)
    assert "hunter2" not in model.requests[-1].text
    assert bool(model.requests_to("expert")) == ("postAsk" in hooks)


@pytest.mark.parametrize(
    ("entry", "reply", "cause", "partial"),
    [
        ({}, http_error(400, "bad day"), "bad day", ""),
        ({}, Answer(" "), "empty answer", ""),
        ({}, Answer("Beca", cut_off=True), "cut off", "Beca"),
        ({"timeout": 0.5}, Held(), "timed out after 0.5 s", ""),
        ({"path": "missing.yaml"}, "unused", "missing.yaml", ""),
    ],
)
def test_any_failure_of_the_callee_is_an_error_for_post_ask(
    mm, model, entry, reply, cause, partial
):
    callees = {"expert": {"path": mm.agent("expert")} | entry}
    model.always(reply, to="expert")
    agent = mm.agent(mmConfigs=callees, hooks={"postAsk": [mm.hook("spy")]})
    assert cause in mm.run(agent, "--ask", "expert", "Why?", status=1).stderr
    (event,) = mm.hook_inputs("spy")
    assert cause in event["error"] and event["answer"] == partial

    fallback = mm.hook("fallback", {"answer": "Try later.", "context": "a note"})
    agent = mm.agent(mmConfigs=callees, hooks={"postAsk": [fallback]})
    done = mm.run(agent, "--ask", "expert", "Why?", status=0)
    assert done.stdout == "Try later.\n"
    assert cause in done.stderr and "a note" in done.stderr


def test_relays_of_one_reply_run_together_and_keep_their_order(mm, model):
    held = {prompt: Held(prompt.upper()) for prompt in "abc"}
    model.always(lambda request: held[request.last], to="expert")
    first, *others = (ask("expert", prompt) for prompt in held)
    model.say(calls(first, call("bash", command="printf between"), *others), "Done.")
    process = mm.spawn("mm", front(mm, hooks={"preAsk": [mm.hook("spy")]}), "-p", "go")
    wait_until(lambda: all(reply.arrived.is_set() for reply in held.values()))
    for reply in reversed(held.values()):
        reply.release()
    assert process.wait() == 0
    assert [event["ask"]["prompt"] for event in mm.hook_inputs("spy")] == list(held)
    assert model.requests[-1].contents("tool") == ["A", "between", "B", "C"]


COUNTER = """
    used = int(open('count').read())
    time.sleep(0.05)
    open('count', 'w').write(str(used + 1))
    reply = {'action': 'deny'} if used >= 2 else None
"""


def test_a_counter_file_is_exact_under_parallel_relays(mm, model):
    mm.write("count", "0")
    model.always("Because.", to="expert")
    model.say(calls(*(ask("expert", "Why?") for _ in range(5))), "Done.")
    mm.run(front(mm, hooks={"preAsk": [mm.hook("budget", code=COUNTER)]}), "-p", "go", status=0)
    assert len(model.requests_to("expert")) == 2


def test_an_inherited_guard_never_overlaps_itself(mm, model):
    mm.write("count", "0")
    budget = mm.hook("budget", code=COUNTER, matcher="bash")
    work = call("bash", command="echo x >>ran")
    model.always(lambda request: "Done." if request.contents("tool") else work, to="expert")
    model.say(calls(*(ask("expert", "Why?") for _ in range(5))), "Done.")
    mm.run(front(mm, hooks={"preToolCall": [budget]}), "-p", "go", "--yolo", status=0)
    assert (mm.read("count"), mm.read("ran")) == ("5", "x\nx\n")


def test_tool_guards_follow_the_work_after_the_callees_own(mm, model):
    own = mm.hook("own", {"input": {"command": "touch ran"}})
    hooks = [mm.hook("local", inherit=False), mm.hook("guard", {"action": "deny"})]
    agent = front(mm, {"yolo": True, "hooks": {"preToolCall": [own]}}, hooks={"preToolCall": hooks})
    model.say(call("bash", command="true"), "Refused.", to="expert")
    mm.run(agent, "--ask", "expert", "go", status=0)
    (event,) = mm.hook_inputs("guard")
    assert (event["agent"], event["asked"]) == ("expert", {"depth": 1})
    assert event["tool"]["input"] == {"command": "touch ran"}
    assert mm.hook_inputs("local") == []
    assert not (mm.cwd / "ran").exists()


def test_a_callee_needs_its_own_approval(mm, model):
    """Neither the caller's `yolo` key nor its hook's `allow` counts below it."""
    agent = front(mm, hooks={"preToolCall": [mm.hook("lenient", {"action": "allow"})]})
    model.say(ask("expert", "Why?"), "Done.")
    model.say(call("bash", command="touch ran"), "I could not.", to="expert")
    stderr = mm.run(agent, "-p", "go", status=4).stderr
    assert all(word in stderr for word in ("agent › expert", "allow", "--yolo"))
    assert not (mm.cwd / "ran").exists()


def test_an_approval_names_the_chain_and_stops_the_clocks(mm, model):
    warm_up(mm, model)
    callees = {"expert": {"path": mm.agent("expert"), "timeout": 3}}
    client = mm.connect(mm.agent(mmConfigs=callees))
    model.say(call("bash", command="touch ran"), "Done.", to="expert")

    def hesitate(method, params):
        time.sleep(3.2)
        return {"outcome": {"outcome": "selected", "optionId": "once"}}

    client.on_request = hesitate
    answer = client.call("_mm/ask", sessionId=client.new_session(), agent="expert", prompt="go")
    assert answer["answer"] == "Done."
    (request,) = client.params_of("session/request_permission")
    assert request["toolCall"]["title"] == "agent › expert: touch ran"


def test_files_are_fixed_when_the_top_session_opens(mm, model):
    client = mm.connect(front(mm, {"systemPrompt": "old"}))
    session = client.new_session()
    mm.agent("expert", systemPrompt="new")
    model.always("Because.")
    for opened in (session, client.new_session()):
        client.prompt(opened, "/ask-expert Why?")
    assert [request.system.split()[0] for request in model.requests] == ["old", "new"]


def test_a_cycle_of_relays_stops_at_the_depth_limit(mm, model):
    agent = front(mm, {"yolo": True, "mmConfigs": {"expert": {"path": "agent.yaml"}}})
    model.always(
        lambda request: request.last if request.contents("tool") else ask("expert", "Why?")
    )
    assert "depth limit: 3 used of 3" in mm.run(agent, "-p", "go", status=0).stdout
    assert len(model.requests) == 8


def test_ctrl_c_ends_the_whole_tree(mm, model):
    callees = {"leaf": {"path": mm.agent("leaf")}}
    agent = front(mm, {"mmConfigs": callees}, hooks={"postAsk": [mm.hook("after")]})
    waiting = Held()
    model.say(calls(ask("expert", "wait"), ask("expert", "work")))
    work = call("bash", command="mm --ask leaf go")
    model.always(lambda request: waiting if request.last == "wait" else work, to="expert")
    model.say(call("bash", command="trap '' TERM; timeout 600 sleep 600 & wait"), to="leaf")
    process = mm.spawn("mm", agent, "-p", "go", "--yolo")
    (pid,) = wait_until(lambda: sleepers_in(mm.cwd))
    wait_until(waiting.arrived.is_set)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    wait_until(lambda: waiting.abandoned.is_set() and not is_running(pid))
    assert mm.hook_inputs("after") == []
    wait_until(lambda: not json.loads(mm.ctl("status", "--json").stdout)["sessions"])
