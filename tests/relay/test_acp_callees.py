"""`command:` callees, against an agent built on the official ACP SDK."""

import json

import pytest

from mmd.messages import Usage
from mmd.peers.wire import read_ending
from tests.support import RpcError, calls, is_running, wait_until
from tests.support.bounds import start_with
from tests.support.peers import SDK_AGENT, ask, relay, traced, waiting_pid


def front(mm, entry=None, **keys):
    return mm.agent(mmConfigs={"coder": {"command": SDK_AGENT} | (entry or {})}, **keys)


def connected(mm, agent, **hello):
    client = mm.connect(agent, **hello)
    return client, client.new_session()


def test_pre_ask_and_post_ask_guard_it(mm):
    code = "reply = {'action': 'deny'} if 'no' in event['ask']['prompt'] else reply"
    hooks = {
        "preAsk": [mm.hook("before", {"prompt": "[masked]", "context": "Be brief."}, code=code)],
        "postAsk": [mm.hook("after", {"answer": "Checked."})],
    }
    agent = front(mm, hooks=hooks)
    mm.run(agent, "--ask", "coder", "no", status=3)
    assert json.loads(mm.ctl("status", "--json").stdout)["warm"]["callees"] == []
    assert mm.run(agent, "--ask", "coder", "a secret", status=0).stdout == "Checked.\n"
    assert mm.hook_inputs("after")[0]["answer"] == "You said: [masked]\n\nBe brief."


def test_it_stays_warm_for_the_same_environment_and_starts_each_relay_afresh(mm):
    agent = front(mm)

    def said(prompt, **env):
        return mm.run(agent, "--ask", "coder", prompt, env=env, status=0).stdout

    assert said("pid") == said("pid") != said("pid", OTHER_KEY="1")
    assert said("recall") == "nothing\n"
    assert said("/logout") == "You said: The question: /logout\n"


def test_parallel_relays_get_a_process_each(mm, model):
    model.say(calls(ask("coder", "pid"), ask("coder", "pid")), "Done.")
    mm.run(front(mm, yolo=True), "-p", "go", status=0)
    assert len(set(map(int, model.requests[1].contents("tool")))) == 2


@pytest.mark.parametrize("cwd, started_in", [(None, ""), ("sub", "sub"), ("/only/over/there", "")])
def test_its_directory_and_environment(mm, cwd, started_in):
    mm.write("sub/file", "")
    agent = front(mm, cwd and {"cwd": cwd})
    seen = json.loads(mm.run(agent, "--ask", "coder", "where", env={"ITS_KEY": "k"}).stdout)
    assert (seen["told"], seen["cwd"]) == (str(mm.cwd / (cwd or "")), str(mm.cwd / started_in))
    assert (seen["env"]["ITS_KEY"], seen["env"]["MM_CONFIG_DIR"]) == ("k", str(mm.cwd))


def test_it_gets_no_files_and_no_terminal(mm):
    answer = mm.run(front(mm), "--ask", "coder", "snoop", "--yolo", status=0).stdout
    assert json.loads(answer) == [[False] * 3, [-32601] * 3]


def test_its_permission_requests_reach_the_user(mm):
    client, session = connected(mm, front(mm))
    for choice, told in [("once", "allow_once"), ("no", "reject_once"), ("session", "allow_once")]:
        client.approve(choice)
        assert relay(client, session, "run ls") == told
    client.approve("no")
    assert relay(client, session, "run ls") == "allow_once"
    assert relay(client, session, "run rm") == "reject_once"
    asked = [request["toolCall"] for request in client.params_of("session/request_permission")]
    assert (asked[0]["title"], asked[0]["rawInput"]) == ("agent › coder: Run ls", {"line": "ls"})
    assert len(asked) == 4
    outcomes = [span[3] for span in traced(mm) if span[1:3] == ("tool", "coder")]
    assert outcomes == ["ok", "declined", "ok", "ok", "declined"]


def test_only_the_users_yolo_approves_for_it(mm):
    agent = front(mm, yolo=True)
    done = mm.run(agent, "--ask", "coder", "run ls", status=4)
    assert (done.stdout, "--yolo" in done.stderr) == ("reject_once\n", True)
    assert mm.run(agent, "--ask", "coder", "run ls", "--yolo", status=0).stdout == "allow_once\n"


def test_it_is_never_allowed_always(mm):
    done = mm.run(front(mm), "--ask", "coder", "insist", "--yolo", status=0)
    assert (done.stdout, "just once" in done.stderr) == ("reject_once\n", True)


def test_the_terminal_shows_all_that_is_to_be_approved(mm, window):
    shown = window(front(mm), "--ask", "coder", "patch", rows=50)
    shown.see_last("n]")
    prompt = shown.text.partition("agent › coder wants to use")[2]
    parts = ("Patch up", "-first old", "+second new", "/b.txt", "/c.txt", "restarts", "reboot")
    assert [part for part in parts if part not in prompt] == []
    shown.answer("y")
    assert shown.status() == 0


@pytest.mark.parametrize("prompt, obeys", [("wait", True), ("freeze", False)])
def test_cancelling_reaches_it_or_ends_it(mm, prompt, obeys):
    if obeys:
        start_with(mm, {"peers.process._GRACE_SECONDS": 30})
    client, session = connected(mm, front(mm, hooks={"postAsk": [mm.hook("after")]}))
    turn = client.start_prompt(session, f"/ask-coder {prompt}")
    pid = waiting_pid(mm)
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"
    assert ((mm.cwd / "cancelled").exists(), mm.hook_inputs("after")) == (obeys, [])
    wait_until(lambda: is_running(pid) == obeys)
    assert (int(relay(client, session, "pid")) == pid) == obeys


def test_cancelling_withdraws_its_permission_request(mm):
    client, session = connected(mm, front(mm))
    client.on_request = lambda *_: client.notify("session/cancel", sessionId=session)
    assert client.prompt(session, "/ask-coder run ls")["status"] == 130
    assert len(client.params_of("$/cancel_request")) == 1


@pytest.mark.parametrize(
    "entry, prompt, cause",
    [
        ({"command": "echo a private remark >&2; exec ./absent"}, "go", "status 127"),
        ({"command": "echo a private remark; cat"}, "go", "not ACP"),
        ({"command": "echo a private remark >&2; sleep 600", "timeout": 2}, "go", "timed out"),
        ({"command": "echo a private remark >&2; exec sleep 600 >&-"}, "go", "closed its output"),
        ({}, "die", "status 7"),
        ({}, "login", "needs a login"),
        ({}, "babble", "not ACP"),
    ],
)
def test_a_broken_callee_is_an_error_and_is_started_anew(mm, model, entry, prompt, cause):
    entry = entry | {"command": f"echo $$ >>starts; {entry.get('command', SDK_AGENT)}"}
    model.say(ask("coder", prompt), ask("coder", prompt), "Oh.")
    agent = front(mm, entry, yolo=True, hooks={"postAsk": [mm.hook("after")]})
    assert mm.run(agent, "-p", "go", status=0).stderr.count("a private remark") == 2
    first = mm.hook_inputs("after")[0]
    assert cause in first["error"]
    assert first["answer"] == ("Half" if prompt == "die" else "")
    assert cause in model.requests[-1].last
    assert "private" not in model.requests[-1].text + json.dumps(first)
    pids = mm.read("starts").split()
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_turn_that_ends_badly_is_no_answer_but_costs_no_process(mm):
    client, session = connected(mm, front(mm, {"remember": True}))
    for prompt, status, cause in [
        ("stop max_tokens", 1, "stopped early"),
        ("stop refusal", 3, "refused"),
        ("mute", 1, "empty answer"),
        ("fail", 1, "the model is busy"),
    ]:
        with pytest.raises(RpcError, match=cause) as failure:
            relay(client, session, prompt)
        assert failure.value.data["status"] == status
    assert relay(client, session, "recall") == "stop max_tokens, stop refusal, mute, fail"


def test_it_does_not_outlive_the_daemon(mm):
    pid = int(mm.run(front(mm), "--ask", "coder", "pid", status=0).stdout)
    mm.ctl("stop", status=0)
    wait_until(lambda: not is_running(pid))


def canned(*results):
    """A callee that gives these results to mm's requests, in order."""
    replies = ({"jsonrpc": "2.0", "id": n, "result": r} for n, r in enumerate(results, 1))
    return {"command": "".join(f"read -r _; echo '{json.dumps(r)}'; " for r in replies) + "cat"}


OPENED = ({"protocolVersion": 1}, {"sessionId": "s"})


@pytest.mark.parametrize(
    "results, cause",
    [
        (({"protocolVersion": 99},), "version 1 of ACP"),
        (({"protocolVersion": 1}, None), "opened no session"),
        ((*OPENED, {"stopReason": 3}), "not ACP"),
    ],
)
def test_replies_that_are_not_acp_are_named(mm, results, cause):
    assert cause in mm.run(front(mm, canned(*results)), "--ask", "coder", "go", status=1).stderr


@pytest.mark.parametrize("reported, counted", [(70, 70), (-70, 1), (None, 1)])
def test_the_tokens_it_reports_are_counted_if_they_make_sense(mm, reported, counted):
    ending = {"stopReason": "max_tokens", "usage": {"inputTokens": reported, "outputTokens": 5}}
    done = mm.run(front(mm, canned(*OPENED, ending)), "--ask", "coder", "go", "--json", status=1)
    usage = json.loads(done.stdout)["usage"]
    assert (usage["inputTokens"], usage["estimated"]) == (counted, counted != reported)


@pytest.mark.parametrize("options, mode", [((), "default"), (("--yolo",), "bypassPermissions")])
def test_it_is_put_in_a_mode_that_asks(mm, options, mode):
    agent = mm.agent(mmConfigs={"coder": {"command": f"{SDK_AGENT} --modes"}})
    done = mm.run(agent, *options, "--ask", "coder", "mode", status=0)
    assert done.stdout == f"{mode}\n" and f"coder works in its mode {mode}" in done.stderr


@pytest.mark.parametrize("input_tokens", [40, 54_040], ids=["cache apart", "cache included"])
def test_its_cached_tokens_are_counted_once(input_tokens):
    reported = {"inputTokens": input_tokens, "outputTokens": 50, "totalTokens": 54_090}
    reported |= {"cachedReadTokens": 50_000, "cachedWriteTokens": 4000}
    usage = read_ending({"stopReason": "end_turn", "usage": reported}).usage
    assert usage == Usage(54_040, 50, cached_tokens=50_000, cache_write_tokens=4000)
