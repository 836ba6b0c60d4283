"""The audit in `mmctl trace`: what left the sandbox, who said yes, and the hosts asked for."""

import json

import pytest

from tests.support import call, wait_until
from tests.support.tool_user import ToolUser

pytestmark = pytest.mark.sandbox


def traced_calls(mm):
    def walk(spans):
        for span in spans:
            yield span
            yield from walk(span["children"])

    spans = json.loads(mm.ctl("trace", "--json", status=0).stdout)["spans"]
    return [span for span in walk(spans) if span["kind"] == "tool"]


def test_each_kind_of_yes_is_told_apart(mm, model):
    mm.write("notes.txt", "milk")
    guard = mm.hook("guard", code="if 'by-hook' in str(event): reply = {'action': 'allow'}")
    agent = mm.agent(allow=["bash(echo *)"], deny=["bash(rm)"], hooks={"preToolCall": [guard]})
    use = ToolUser(mm, model, agent)
    use("read", path="notes.txt")
    use("bash", command="echo by-rule")
    use("bash", command="touch by-hook")
    use("bash", command="rm notes.txt")
    for option in ("no", "once", "session"):
        use.answer(option)
        use("bash", command=f"touch {option}")
    use("write", path="later", content="")

    calls = traced_calls(mm)
    assert [(each["approvedBy"], each["outcome"]) for each in calls] == [
        ("default", "ok"),
        ("rule", "ok"),
        ("hook", "ok"),
        (None, "refused"),
        (None, "declined"),
        ("user", "ok"),
        ("user", "ok"),
        ("session", "ok"),
    ]
    assert [each["waitedMs"] > 0 for each in calls] == [False] * 4 + [True] * 3 + [False]
    assert all(each["sandboxed"] for each in calls if each["approvedBy"])
    assert calls[3]["input"] == {"command": "rm notes.txt"}
    summary = "8 calls · none outside the sandbox · 2 allowed by you · 2 refused"
    assert summary in mm.ctl("trace", status=0).stdout


def test_what_left_the_sandbox_is_marked_at_any_depth(mm, model):
    beside = mm.write(mm.root / "beside.txt", "milk")
    long_line = "echo " + "word " * 400 + "end"
    model.say(call("bash", command=long_line), "Done.", to="expert")
    model.say(
        call("read", path=str(beside)),
        call("bash", command="true"),
        call("ask_agent", agent="expert", prompt="Go."),
        call("bash", command="touch unasked", outside=True),
        "Done.",
    )
    agent = mm.agent(
        yolo=True,
        allow=[f"read({beside})"],
        sandbox={"outside": ["echo *"]},
        mmConfigs={"expert": {"path": mm.agent("expert", yolo=True)}},
    )
    mm.run(agent, "-p", "Go.", status=4)

    read, inside, _, outside, refused = traced_calls(mm)
    shown = mm.ctl("trace", status=0).stdout
    assert (read["sandboxed"], read["approvedBy"]) == (False, "rule")
    assert (inside["sandboxed"], inside["approvedBy"]) == (True, "yolo")
    assert (outside["sandboxed"], outside["input"]) == (False, {"command": long_line})
    assert (refused["approvedBy"], refused["input"]["outside"]) == (None, True)
    assert shown.count("⚠ outside the sandbox") == 2
    assert f"$ {long_line}\n" in shown
    assert "5 calls · 2 outside the sandbox · 1 refused" in shown


def test_with_the_sandbox_off_no_command_passes_for_confined(mm, model):
    model.say(call("bash", command="true"), "Done.")
    mm.run(mm.agent(yolo=True), "--no-sandbox", "-p", "Go.", status=0)
    assert [each["sandboxed"] for each in traced_calls(mm)] == [False]
    assert "1 call · 1 outside the sandbox" in mm.ctl("trace", status=0).stdout


def fetch(url):
    return f"python3 -c 'import urllib.request as u; u.urlopen(\"{url}\")'"


def test_hosts_stay_with_their_call_and_outlive_the_daemon(mm, model):
    model.pages["/page"] = {}
    listed = model.origin.replace("http://127.0.0.1", "localhost")
    model.say(
        call("bash", command=fetch(f"http://{listed}/page")),
        call("bash", command="true"),
        call("bash", command=fetch("http://docs.example.invalid")),
        "Done.",
    )
    mm.run(mm.agent(yolo=True, sandbox={"network": [listed]}), "-p", "Go.", status=4)
    mm.stop_daemon()
    assert [each["hosts"] for each in traced_calls(mm)] == [
        [{"host": listed, "allowed": True}],
        [],
        [{"host": "docs.example.invalid", "allowed": False}],
    ]
    summary = f"hosts allowed: {listed}\nhosts refused: docs.example.invalid\n"
    assert mm.ctl("trace", status=0).stdout.endswith(summary)


def test_a_cancelled_command_keeps_its_hosts(mm, model):
    line = f"{fetch('http://docs.example.invalid')}; touch asked; sleep 600"
    model.say(call("bash", command=line))
    process = mm.spawn("mm", mm.agent(yolo=True), "-p", "Go.")
    wait_until((mm.cwd / "asked").exists)
    process.terminate()
    assert process.wait() == 143
    (cancelled,) = traced_calls(mm)
    assert (cancelled["outcome"], cancelled["approvedBy"]) == ("cancelled", "yolo")
    assert cancelled["hosts"] == [{"host": "docs.example.invalid", "allowed": False}]
