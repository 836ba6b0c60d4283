"""The eight events and the chain, with script hooks."""

import json
from pathlib import Path

import pytest

from tests.support import Answer, call, is_running, wait_until

DENY = {"action": "deny", "reason": "not today"}


def guarded(mm, *hooks, event="preToolCall", **keys):
    return mm.agent(**{"yolo": True, "hooks": {event: list(hooks)}} | keys)


def test_every_event_gets_its_input_in_order(mm, model):
    events = ["sessionStart", "preGeneration", "preToolCall", "preAsk", "postAsk", "postToolCall"]
    events += ["postGeneration", "sessionEnd"]
    agent = mm.agent(
        yolo=True,
        mmConfigs={"expert": {"path": mm.agent("expert")}},
        hooks={event: [mm.hook("spy", config={"team": "a"})] for event in events},
    )
    model.say(call("ask_agent", agent="expert", prompt="Why?"), "So.")
    model.say("Because.", to="expert")
    session = json.loads(mm.run(agent, "-p", "Hello", "--json", status=0).stdout)["sessionId"]

    seen = wait_until(lambda: len(mm.hook_inputs("spy")) == 8 and mm.hook_inputs("spy"))
    assert [event.pop("event") for event in seen] == events
    for event in seen:
        common = {key: event.pop(key) for key in ("cwd", "sessionId", "agent", "config")}
        assert common == {
            "cwd": str(mm.cwd),
            "sessionId": session,
            "agent": "agent",
            "config": {"team": "a"},
        }
    assert all(isinstance(seen[index].pop("durationMs"), int) for index in (4, 5))
    arguments = {"agent": "expert", "prompt": "Why?"}
    tool = {"id": seen[2]["tool"]["id"], "name": "ask_agent", "input": arguments}
    ask = {"agent": "expert", "via": "tool", "prompt": "Why?", "transcript": ""}
    assert seen == [
        {"source": "new"},
        {"prompt": "Hello"},
        {"tool": tool},
        {"ask": ask},
        {"ask": ask, "answer": "Because."},
        {"tool": tool, "output": "Because.", "approvedBy": "yolo"},
        {"answer": "So."},
        {},
    ]


def test_the_first_deny_ends_the_chain_and_the_model_reads_why(mm, model):
    agent = guarded(
        mm, mm.hook("first"), mm.hook("guard", DENY), mm.hook("last"), displayHooks=True
    )
    model.say(call("bash", command="touch ran"), "I could not.")
    done = mm.run(agent, "-p", "go", status=0)
    assert done.stdout == "I could not.\n"
    assert done.stderr.endswith(
        "  🪝 1. preToolCall bash · first → pass\n  🪝 2. preToolCall bash · guard → deny\n"
    )
    assert "not today" in model.requests[1].last
    assert not (mm.cwd / "ran").exists()
    assert mm.hook_inputs("last") == []


def test_refusals_are_shown_without_display_hooks(mm, model):
    model.say(call("bash", command="true"), "No.")
    stderr = mm.run(guarded(mm, mm.hook("guard", DENY)), "-p", "go", status=0).stderr
    assert "guard" in stderr and "not today" in stderr and "🪝" not in stderr


def test_a_matcher_picks_the_tools(mm, model):
    mm.write("note", "text")
    model.say(call("read", path="note"), call("bash", command="true"), "Done.")
    mm.run(guarded(mm, mm.hook("spy", matcher="^ba")), "-p", "go", status=0)
    assert [event["tool"]["name"] for event in mm.hook_inputs("spy")] == ["bash"]


def test_rewrites_build_on_each_other_and_contexts_add_up(mm, model):
    def appender(word):
        command = f"event['tool']['input']['command'] + ' {word}'"
        code = f"reply = {{'input': {{'command': {command}}}, 'context': 'note {word}'}}"
        return mm.hook(word, code=code)

    model.say(call("bash", command="echo"), "Done.")
    mm.run(guarded(mm, appender("one"), appender("two")), "-p", "go", status=0)
    assert model.requests[1].last.split() == ["one", "two", "note", "one", "note", "two"]


def test_a_later_hook_sees_the_path_of_a_rewritten_call(mm, model):
    mm.write("b", "bee")
    (mm.cwd / "link").symlink_to("b")
    agent = guarded(mm, mm.hook("move", {"input": {"path": "link"}}), mm.hook("spy"))
    model.say(call("read", path="a"), "Done.")
    mm.run(agent, "-p", "go", status=0)
    assert mm.hook_inputs("move")[0]["path"] == str(mm.cwd / "a")
    assert mm.hook_inputs("spy")[0]["path"] == str(mm.cwd / "b")
    assert "bee" in model.requests[1].last


def test_a_rewrite_into_an_invalid_call_runs_nothing(mm, model):
    agent = guarded(mm, mm.hook("mangle", {"input": {"cmd": "touch ran"}}), mm.hook("next"))
    model.say(call("bash", command="touch ran"), "Done.")
    mm.run(agent, "-p", "go", status=0)
    assert not (mm.cwd / "ran").exists()
    assert "command" in model.requests[1].last


@pytest.mark.parametrize(
    ("yolo", "replies", "asked"),
    [
        (False, [{"action": "allow"}], False),
        (True, [{"action": "ask"}], True),
        (True, [{"action": "ask"}, {"action": "allow"}], True),
        (False, [{"action": "allow"}, {"input": {"command": "echo other"}}], True),
        (False, [{"action": "allow", "input": {"command": "echo other"}}], False),
        (False, [{"action": "allow"}, {"input": {"command": "true"}}], False),
    ],
)
def test_ask_and_allow_decide_the_approval(mm, model, yolo, replies, asked):
    hooks = [mm.hook(f"hook{number}", reply) for number, reply in enumerate(replies)]
    client = mm.connect(guarded(mm, *hooks, yolo=False), yolo=yolo)
    client.approve()
    model.say(call("bash", command="true"), "Done.")
    assert client.prompt(client.new_session(), "go")["status"] == 0
    assert bool(client.params_of("session/request_permission")) == asked


FAILURES = {
    "echo oops >&2; exit 3": "exited with status 3",
    "no-such-program": "status 127",
    "kill -9 $$": "signal 9",
    "sleep 60": "timed out after 0.5 s",
    "echo starting; echo '{}'": "something other than one JSON object",
    "echo '{}{}'": "something other than one JSON object",
    "echo '[]'": "something other than one JSON object",
    r"printf '\377'": "something other than one JSON object",
    """echo '{"action":"block"}'""": "action 'block'",
    """echo '{"decision":"deny"}'""": "key 'decision'",
    """echo '{"input":"ls"}'""": "not an object",
    "yes": "more than 16 MiB",
}


def test_a_guard_that_fails_refuses_and_says_why(mm, model):
    for command, cause in FAILURES.items():
        timeout = "500ms" if "sleep" in command else 60
        agent = guarded(mm, {"command": command, "name": "guard", "timeout": timeout})
        model.say(call("bash", command="touch ran"), "No.")
        stderr = mm.run(agent, "-p", "go", status=0).stderr
        assert not (mm.cwd / "ran").exists()
        for told in (stderr, model.requests[-1].last):
            assert "guard" in told and cause in told and "onError: continue" in told
        assert ("oops" in stderr) == ("oops" in command)
        assert "oops" not in model.requests[-1].text


def test_on_error_continue_skips_a_failed_hook(mm, model):
    agent = guarded(mm, {"command": "exit 1", "name": "logger", "onError": "continue"})
    model.say(call("bash", command="touch ran"), "Done.")
    assert "logger exited with status 1" in mm.run(agent, "-p", "go", status=0).stderr
    assert (mm.cwd / "ran").exists()


@pytest.mark.parametrize("command", ["exit 1", "cat", """echo '{"output":"clean"}'"""])
def test_output_that_a_filter_failed_on_or_replaced_goes_nowhere(mm, model, command):
    client = mm.connect(guarded(mm, {"command": command}, event="postToolCall"), events=True)
    model.say(call("bash", command="echo hunter$((1+1))"), "Done.")
    client.prompt(client.new_session(), "go")
    assert ("clean" if "clean" in command else "withheld") in model.requests[1].last
    assert "hunter2" not in model.requests[1].text + json.dumps(client.received)
    assert not mm.stored(b"hunter2")


def test_an_empty_string_is_a_rewrite(mm, model):
    model.say(call("bash", command="echo hunter$((1+1))"), "Done.")
    agent = guarded(mm, mm.hook("blank", {"output": ""}), event="postToolCall")
    mm.run(agent, "-p", "go", status=0)
    assert "hunter2" not in model.requests[1].text


def test_a_hook_need_not_read_a_large_input(mm, model):
    model.say("Read.")
    agent = guarded(mm, {"command": "true"}, event="preGeneration")
    assert mm.run(agent, "-p", stdin="x" * 5_000_000, status=0).stdout == "Read.\n"


def test_a_background_child_of_a_hook_holds_nothing_up(mm, model):
    hook = {"command": 'sleep 600 & echo $! >pid; echo \'{"context":"hi"}\'', "timeout": 300}
    model.say("Done.")
    mm.run(guarded(mm, hook, event="preGeneration"), "-p", "go", status=0)
    assert model.requests[0].last == "go\n\nhi"
    wait_until(lambda: not is_running(int(mm.read("pid"))))


def test_a_time_out_ends_all_that_the_hook_started(mm, model):
    line = "trap '' TERM; setsid sleep 600 & echo $! >pids; sleep 600 & echo $! >>pids; wait"
    client = mm.connect(guarded(mm, {"command": line, "timeout": 3}, event="preGeneration"))
    assert client.prompt(client.new_session(), "go")["stopReason"] == "refusal"
    wait_until(lambda: not any(map(is_running, mm.read("pids").split())))


def test_a_script_gets_its_folders_and_the_clients_environment(mm, model):
    odd = 'l\'été "à" $HOME'
    hook = {"command": 'printf "%s\\n" "$MM_CONFIG_DIR" "$PWD" "$MM_HOOK_EVENT" "$MY_KEY" >seen'}
    agent = mm.write(f"{odd}/a.yaml", Path(guarded(mm, hook, event="preGeneration")).read_bytes())
    cwd = mm.write(f"{odd}/work/seen", "").parent
    model.say("Done.")
    mm.run(agent, "-p", "go", cwd=cwd, env={"MY_KEY": "mine"}, status=0)
    seen = (cwd / "seen").read_text().splitlines()
    assert seen == [str(agent.parent), str(cwd), "preGeneration", "mine"]


def test_a_refused_question_reaches_no_model_and_no_disk(mm, model):
    agent = guarded(mm, mm.hook("guard", DENY), event="preGeneration")
    done = mm.run(agent, "-p", "hunter2", status=3)
    assert (done.stdout, model.requests) == ("", [])
    assert "not today" in done.stderr
    assert not mm.stored(b"hunter2")


def test_the_model_gets_the_rewritten_question_and_every_context(mm, model):
    hooks = {
        "sessionStart": [mm.hook("start", {"context": "It is Monday."})],
        "preGeneration": [mm.hook("mask", {"prompt": "[masked]", "context": "Be brief."})],
    }
    client = mm.connect(mm.agent(hooks=hooks))
    session = client.new_session()
    model.say("One.", "Two.")
    first = client.prompt(session, "hunter2")
    client.prompt(session, "hunter2")
    assert model.requests[1].contents("user") == [
        "[masked]\n\nIt is Monday.\n\nBe brief.",
        "[masked]\n\nBe brief.",
    ]
    assert [run["event"] for run in first["hooks"]] == list(hooks)
    assert not mm.stored(b"hunter2")


def test_a_denied_answer_is_not_shown_and_the_model_works_on(mm, model):
    code = f"reply = {DENY} if 'draft' in event['answer'] else None"
    client = mm.connect(
        guarded(mm, mm.hook("review", code=code), event="postGeneration"), events=True
    )
    model.say(Answer(["a dr", "aft"], thought="a draft, I think"), "Final.")
    assert client.prompt(client.new_session(), "go")["answer"] == client.streamed() == "Final."
    assert "not today" in model.requests[1].last
    assert "draft" not in json.dumps(client.received)


def test_a_fourth_deny_refuses_the_answer(mm, model):
    model.always("Again.")
    agent = guarded(mm, mm.hook("review", DENY), event="postGeneration")
    assert mm.run(agent, "-p", "go", status=3).stdout == ""
    assert len(model.requests) == 4


@pytest.mark.parametrize(("on_error", "status"), [({}, 0), ({"onError": "fail"}, 3)])
def test_a_failed_session_start_stops_the_session_only_if_told_to(mm, model, on_error, status):
    model.always("Hello.")
    agent = guarded(mm, {"command": "exit 1"} | on_error, event="sessionStart")
    assert "exited with status 1" in mm.run(agent, "-p", "go", status=status).stderr


def test_the_opening_context_outlasts_a_question_that_never_reached_the_model(mm, model):
    server = {"command": "sh", "args": ["-c", "touch starting; sleep 60"]}
    hook = mm.hook("rules", {"context": "Never push."})
    client = mm.connect(guarded(mm, hook, event="sessionStart", mcpServers={"slow": server}))
    session = client.new_session()
    turn = client.start_prompt(session, "first")
    wait_until((mm.cwd / "starting").exists)
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"
    mm.agent()
    client.prompt(session, "/reload")
    model.say("Hello.")
    client.prompt(session, "second")
    assert model.requests[0].last == "second\n\nNever push."
