"""What a script can follow: `--events`, `--verbose`, `--json`, and detached turns."""

import json
import signal

import pytest

from tests.support import Answer, Held, call, calls, http_error, wait_until
from tests.support.docs import DOCS, follow

SECRET = "hunter2"


def events_of(output):
    return [json.loads(line) for line in output.splitlines()]


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def test_every_kind_of_event_is_printed_with_its_documented_fields(mm, model):
    model.say("Paris\u2028France", to="expert")
    steps = (call("bash", command="echo hi"), call("ask_agent", agent="expert", prompt="Capital?"))
    model.say(*steps, call("bash", command="rm x"), "Done.", to="agent")
    guard = mm.hook("guard", code="if 'rm x' in str(event): reply = {'action': 'deny'}")
    agent = mm.agent(
        yolo=True,
        mmConfigs={"expert": {"path": mm.agent("expert")}},
        hooks={"preToolCall": [guard]},
    )
    *events, done = events_of(mm.run(agent, "--events", "-p", "Go.", status=0).stdout)

    assert {event["sessionId"] for event in events} == {done["sessionId"]}
    assert (done["type"], done["answer"], done["calls"]) == ("done", "Done.", 3)
    assert "".join(event["text"] for event in of_type(events, "text")) == "Done."
    first, _, refused = results = of_type(events, "result")
    assert [each["id"] for each in results] == [each["id"] for each in of_type(events, "call")]
    assert of_type(events, "call")[0]["input"] == {"command": "echo hi"}
    assert (first["output"].strip(), first["approvedBy"], first["failed"]) == ("hi", "yolo", False)
    assert (refused["failed"], refused["outcome"]) == (True, "refused")
    assert [each["status"] for each in of_type(events, "relay")] == ["started", "ok"]
    assert [each["outcome"] for each in of_type(events, "hook")] == ["pass", "pass", "deny"]
    assert of_type(events, "notice")

    page = (DOCS / "reference/events.md").read_text()
    for event in (*events, done):
        section = page.partition(f"### `{event['type']}`")[2].partition("\n### ")[0]
        assert [
            name for name in event.keys() - {"type", "sessionId"} if f"`{name}`" not in section
        ] == []


def test_events_arrive_while_the_work_goes_on(mm, model):
    model.say(call("bash", command="true"), held := Held("Done."))
    process = mm.spawn("mm", mm.agent(yolo=True), "--events", "-p", "Go.")
    assert [json.loads(process.stdout.readline())["type"] for _ in "12"] == ["call", "result"]
    held.release()
    assert process.wait() == 0


@pytest.mark.parametrize("event", ["postToolCall", "postGeneration", "postAsk"])
def test_text_that_a_hook_withholds_is_in_no_event(mm, model, event):
    mm.write("notes", SECRET)
    steps = {
        "postToolCall": [call("bash", command="cat notes"), "Done."],
        "postGeneration": [Answer(SECRET, calls=call("bash", command="true").calls), SECRET],
        "postAsk": [call("ask_agent", agent="expert", prompt="Tell me."), "Done."],
    }
    model.say(*steps[event], to="agent")
    model.always(SECRET, to="expert")
    agent = mm.agent(
        yolo=True,
        mmConfigs={"expert": {"path": mm.agent("expert")}},
        hooks={event: [mm.hook("filter", {"action": "deny", "reason": "private"})]},
    )
    done = mm.run(agent, "--events", "--verbose", "-p", "Go.")
    assert SECRET in str(mm.hook_inputs("filter"))
    assert SECRET not in done.stdout + done.stderr


def test_verbose_prints_one_inert_line_for_each_call(mm, model):
    model.say(
        calls(call("bash", command="true\n: \x1b[2J"), call("bash", command="false")), "Done."
    )
    done = mm.run(mm.agent(yolo=True), "--verbose", "-p", "Go.", status=0)
    assert done.stdout == "Done.\n"
    assert done.stderr.splitlines() == ["→ bash: true : \\x1b[2J", "→ bash: false"]


def test_json_tells_the_kinds_of_failure_apart(mm, model):
    schema = {"type": "object", "required": ["n"]}
    deny = {"preGeneration": [mm.hook("guard", {"action": "deny"})]}
    cases = [
        (None, 0, '{"n": 1}', {"outputSchema": schema}),
        ("misfit", 1, "no JSON", {"outputSchema": schema}),
        ("model", 1, http_error(401), {}),
        ("limit", 1, call("bash", command="true"), {"limits": {"steps": 1}, "yolo": True}),
        ("refused", 3, "unused", {"hooks": deny}),
        ("usage", 2, "unused", {"noSuchKey": 1}),
    ]
    for kind, status, reply, keys in cases:
        model.always(reply, to=f"{kind}")
        done = mm.run(mm.agent(f"{kind}", **keys), "--json", "-p", "Go.", status=status)
        result = json.loads(done.stdout)
        assert (result["status"], result["errorKind"]) == (status, kind)
        assert result["data"] == (None if kind else {"n": 1})


@pytest.mark.parametrize("option", ["--json", "--events"])
@pytest.mark.parametrize("daemon", ["answers", "is suspended"])
def test_sigterm_still_prints_the_result(mm, model, option, daemon):
    model.say(call("bash", command="true"), held := Held())
    process = mm.spawn("mm", mm.agent(yolo=True), option, "-p", "Go.")
    wait_until(held.arrived.is_set)
    if daemon == "is suspended":
        mm.command("sh", "-c", f"kill -STOP {mm.pid}", status=0)
    process.terminate()
    process.terminate()
    result = events_of(process.communicate()[0])[-1]
    mm.command("sh", "-c", f"kill -CONT {mm.pid}", status=0)
    assert (process.returncode, result["status"], result["errorKind"]) == (143, 143, "cancelled")
    assert result["sessionId"] in mm.ctl("sessions").stdout
    if daemon == "answers":
        assert result["calls"] == 1 and result["usage"]["inputTokens"]
    wait_until(held.abandoned.is_set)


def test_a_reader_that_stalls_or_leaves_harms_only_its_own_run(mm, model):
    flood = call("bash", command="seq 6000")
    agents = {}
    for name in ("stalls", "leaves"):
        model.say(calls(*[flood] * 8), held := Held(), to=name)
        agents[name] = mm.spawn("mm", mm.agent(name, yolo=True), "--events", "-p", "Go."), held
    agents["leaves"][0].stdout.close()
    assert agents["leaves"][0].wait() == 1
    assert agents["leaves"][0].stderr.read() == ""

    stalled, held = agents["stalls"]
    wait_until(held.arrived.is_set)
    model.say("Fine.", to="agent")
    assert mm.run(mm.agent(), "-p", "Hi.", status=0).stdout == "Fine.\n"
    stalled.send_signal(signal.SIGTERM)
    assert stalled.wait() == 143
    wait_until(held.abandoned.is_set)


@pytest.mark.parametrize("attaches", ["during the turn", "after it"])
def test_a_detached_turn_is_reported_by_attach(mm, model, attaches):
    model.say(call("bash", command="echo hi"), held := Held("Done."))
    agent = mm.agent(yolo=True, hooks={"sessionEnd": [mm.hook("end")]})
    session = mm.run(agent, "--detach", "-p", "Go.", status=0).stdout.removesuffix("\n")
    wait_until(held.arrived.is_set)
    if attaches == "after it":
        held.release()
        wait_until(lambda: not mm.call("_mm/sessions")["sessions"][0]["running"])
        assert mm.run("--attach", status=0).stdout == "Done.\n"
    process = mm.spawn("mm", "--attach", session, "--events")
    assert json.loads(process.stdout.readline())["type"] == "call"
    held.release()
    *events, done = events_of(process.stdout.read())
    assert [event["type"] for event in events if event["type"] != "text"] == ["result"]
    assert (process.wait(), done["answer"], done["sessionId"]) == (0, "Done.", session)


def test_a_script_that_attaches_refuses_the_approval_that_waits(mm, model):
    model.say(call("bash", command="touch made"), "I could not.")
    left = json.loads(mm.run(mm.agent(), "--detach", "--json", "-p", "Go.", status=0).stdout)
    wait_until(lambda: mm.call("_mm/sessions")["sessions"][0]["waiting"])
    assert mm.run("--attach", left["sessionId"], status=4).stdout == "I could not.\n"
    assert not (mm.cwd / "made").exists()


def test_attach_names_a_session_that_does_not_exist(mm):
    assert "nowhere" in mm.run("--attach", "nowhere", status=2).stderr


def test_the_references_example(mm, model):
    mm.write("notes.txt", "Buy milk.\n")
    mm.agent()
    model.say(call("read", path="notes.txt"), "Milk.")
    follow(mm, "reference/events.md")
