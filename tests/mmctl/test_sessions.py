"""`mmctl sessions`, `show`, `trace`, `cancel` and `rm`."""

import json
import re

import pytest

from tests.support import ROOT, Held, call, wait_until


def sessions(mm, *options):
    return json.loads(mm.ctl("sessions", "--json", *options).stdout)["sessions"]


def untimed(text):
    return re.sub(r"\[[\d.]+ m?s", "[", text)


def ask(mm, model, question="Hi."):
    model.say("Hello.")
    return json.loads(mm.run(mm.agent(), "--json", "-p", question, status=0).stdout)["sessionId"]


@pytest.fixture
def relayed(mm, model):
    """A question whose relay meets a guard."""
    guard = mm.hook("guard", {"action": "deny", "reason": "not today"}, matcher="^bash$")
    mm.agent("expert", yolo=True)
    callees = {"expert": {"path": "expert.yaml"}}
    front = mm.agent("front", yolo=True, mmConfigs=callees, hooks={"preToolCall": [guard]})
    model.say(call("ask_agent", agent="expert", prompt="Push it."), "It could not.", to="front")
    model.say(call("bash", command="git push -f"), "I could not.", to="expert")
    return json.loads(mm.run(front, "--json", "-p", "Ship it.", status=0).stdout)["sessionId"]


def test_trace_shows_who_asked_whom_and_what_was_stopped(mm, relayed):
    text = mm.ctl("trace", status=0).stdout
    assert text == mm.ctl("trace", relayed, status=0).stdout
    manual = (ROOT / "docs/reference/commands.md").read_text()
    assert untimed(text.partition("\n\n")[2]) in untimed(manual)


def test_show_prints_a_conversation_as_markdown(mm, model):
    mm.write("notes.md", "```\nfenced\n```\n")
    model.say(call("bash", command="cat notes.md"), call("read", path="absent"), "It is **short**.")
    mm.run(mm.agent(yolo=True), "-p", "Read it.", status=0)
    text = mm.ctl("show", status=0).stdout
    assert "## You\n\nRead it.\n\n## agent\n\n### `bash`\n\n```sh\ncat notes.md\n```" in text
    assert "Result:\n\n````text\n```\nfenced\n```\n````" in text
    assert '"path": "absent"\n}\n```\n\nFailed:' in text
    assert text.endswith("\n\nIt is **short**.\n")
    assert text.count("## agent") == 1
    messages = json.loads(mm.ctl("show", "--json", status=0).stdout)["messages"]
    assert [message["role"] for message in messages[:3]] == ["user", "assistant", "tool"]
    assert "unknown" in mm.ctl("show", "unknown").stderr


def test_a_failed_ask_is_listed_with_its_question_as_the_hooks_left_it(mm):
    hooks = {"preAsk": [mm.hook("mask", {"prompt": "Masked?"})]}
    file = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}, hooks=hooks)
    mm.run(file, "--ask", "expert", "Secret?", status=1)
    assert [session["title"] for session in sessions(mm)] == ["Masked?"]


def test_sessions_are_listed_with_their_callees(mm, relayed):
    _, front, expert = mm.ctl("sessions", status=0).stdout.splitlines()
    assert front.startswith(relayed) and front.endswith("Ship it.")
    assert "└ expert" in expert and expert.endswith("Push it.")


def test_stored_text_cannot_act_on_the_terminal(mm, model):
    ask(mm, model, "\x1b[2J\u202e\x9b\nsecond line")
    for command in ("sessions", "trace", "show"):
        assert "\\x1b[2J\\u202e\\x9b" in mm.ctl(command, status=0).stdout
        assert mm.ctl(command, "--json", status=0).stdout.replace("\n", "").isprintable()


def test_cancel_ends_another_clients_turn(mm, model):
    model.say(held := Held())
    client = mm.spawn("mm", mm.agent(), "-p", "Think.")
    wait_until(held.arrived.is_set)
    (session,) = sessions(mm)
    assert "running" in mm.ctl("sessions").stdout
    mm.ctl("cancel", session["sessionId"], status=0)
    assert client.wait() == 130
    wait_until(held.abandoned.is_set)
    assert "✗ cancelled" in mm.ctl("trace", status=0).stdout
    assert mm.ctl("cancel", session["sessionId"]).returncode != 0


def test_rm_goes_on_past_an_unknown_session(mm, model):
    first, second = ask(mm, model), ask(mm, model)
    assert [s["sessionId"] for s in sessions(mm, "--limit", "1")] == [second]
    done = mm.ctl("rm", "unknown", first)
    assert done.returncode != 0 and "unknown" in done.stderr
    assert done.stdout == "Removed 1 session\n"
    assert [s["sessionId"] for s in sessions(mm)] == [second]


def test_rm_by_age(mm, model):
    ask(mm, model)
    assert mm.ctl("rm", "--older-than", "30d", status=0).stdout == "Removed 0 sessions\n"
    wait_until(lambda: json.loads(mm.ctl("rm", "--older-than", "0s", "--json").stdout)["removed"])
    assert mm.ctl("sessions", status=0).stdout == ""
    assert len(mm.ctl("trace").stderr.splitlines()) == 1
