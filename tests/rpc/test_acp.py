"""An editor's view, through the official client: on the socket, and through `mm FILE --acp`."""

import json
import shutil
import signal
import sys
from contextlib import ExitStack, closing

import acp
import pytest
from acp.schema import (
    AudioContentBlock,
    EmbeddedResourceContentBlock,
    ImageContentBlock,
    McpServerStdio,
    ResourceContentBlock,
)
from jsonschema import ValidationError

from tests.support import ROOT, Answer, Held, call, http_error, wait_until
from tests.support.conversations import fault_in
from tests.support.docs import examples
from tests.support.editor import Editor, validate

RAN = ["pending", "in_progress", "completed"]


@pytest.fixture(params=["socket", "stdio"])
def edit(mm, request):
    """Opens an editor on an agent file."""
    if request.param == "socket":
        mm.ctl("start", status=0)
    with ExitStack() as editors:
        yield lambda file, **options: editors.enter_context(
            closing(Editor(mm, file, request.param, **options))
        )


one_way = pytest.mark.parametrize("edit", ["socket"], indirect=True)


def link(path):
    return ResourceContentBlock(name=path.name, uri=path.as_uri())


def failure_of(action, *arguments):
    with pytest.raises(acp.RequestError) as caught:
        action(*arguments)
    return caught.value.code, str(caught.value)


def test_the_schema_check_can_fail():
    update = {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "done"}
    with pytest.raises(ValidationError):
        validate("session/update", "Notification", {"sessionId": "s", "update": update})


def test_text_thoughts_calls_and_usage_stream(mm, model, edit):
    choice = {"provider": "openai", "name": "agent", "baseUrl": model.url, "contextWindow": 9000}
    editor = edit(mm.agent(model=choice))
    model.say(call("bash", command="echo hi"), call("write", path="new.txt", content="new\n"))

    def slowly():
        yield "All "
        wait_until(editor.said)
        yield "done."

    model.say(Answer(slowly(), thought="Hmm."))
    assert editor.prompt(editor.new_session(), "Go.") == "end_turn"
    assert (editor.said(), editor.said("agent_thought_chunk")) == ("All done.", "Hmm.")
    assert [statuses for _, statuses in editor.calls()] == [RAN, RAN]
    assert editor.updates("usage_update")[-1] == {
        "sessionUpdate": "usage_update",
        "used": 15,
        "size": 9000,
    }
    diff = {"type": "diff", "path": f"{mm.cwd}/new.txt", "oldText": None, "newText": "new\n"}
    assert editor.approvals[1]["toolCall"]["content"] == [diff]
    assert not [m for m in editor.received if m.get("method", "").startswith("_")]


def test_an_approval_comes_from_any_depth(mm, model, edit):
    middle = mm.agent("middle", yolo=True, mmConfigs={"deep": {"path": mm.agent("deep")}})
    editor = edit(mm.agent(mmConfigs={"middle": {"path": middle, "description": "Passes on."}}))
    session = editor.new_session()
    model.say(call("ask_agent", agent="deep", prompt="Touch it."), "Relayed.", to="middle")
    model.say(call("bash", command="touch made"), "Touched.", to="deep")
    assert editor.prompt(session, "/ask-middle Go.") == "end_turn"
    (approval,) = editor.approvals
    assert approval["sessionId"] == session
    assert approval["toolCall"]["title"] == "agent › middle › deep: touch made"
    assert (mm.cwd / "made").exists() and editor.said() == "Relayed."
    assert [statuses for _, statuses in editor.calls()] == [RAN, RAN]


@one_way
@pytest.mark.parametrize(
    ("choice", "asked", "ran"), [("allow_always", 1, "x\nx\n"), ("reject_once", 2, "")]
)
def test_the_other_answers_to_an_approval(mm, model, edit, choice, asked, ran):
    editor, log = edit(mm.agent()), mm.write("log", "")
    editor.choice = choice
    model.say(*[call("bash", command="echo x >> log") for _ in range(2)], "Done.")
    assert editor.prompt(editor.new_session(), "Go.") == "end_turn"
    assert (len(editor.approvals), log.read_text()) == (asked, ran)


def test_commands_are_advertised_once_the_session_is_known(mm, edit):
    callees = {"expert": {"path": mm.agent("expert"), "description": "Knows things."}}
    editor = edit(mm.agent(mmConfigs=callees))
    session = editor.new_session()
    editor.wait_until(editor.updates)
    first = next(message for message in editor.received if session in str(message))
    assert first["result"]["sessionId"] == session
    commands = editor.updates()[0]["availableCommands"]
    names = ["ask-expert", "diff", "undo", "redo", "model", "hooks", "compact", "usage", "reload"]
    assert [command["name"] for command in commands] == names
    assert commands[0]["description"] == "Knows things."


@pytest.mark.parametrize("during", ["request", "approval", "command"])
def test_a_cancel_ends_the_turn_and_keeps_the_session(mm, model, edit, during):
    editor, held = edit(mm.agent()), Held()
    editor.choice = None if during == "approval" else "allow_once"
    model.say(held if during == "request" else call("bash", command="touch began; sleep 100"))
    session = editor.new_session()
    turn = editor.start_prompt(session, "Go.")
    reached = {"request": held.arrived.is_set, "command": (mm.cwd / "began").exists}
    editor.wait_until(reached.get(during, lambda: editor.approvals))
    assert editor.cancel(session, turn) == "cancelled"
    of_the_turn = [m for m in editor.received if "config_option_update" not in str(m)]
    assert "stopReason" in of_the_turn[-1]["result"], "updates come before the response"
    assert all(statuses[-1] == "failed" for _, statuses in editor.calls())
    assert len(editor.params_of("$/cancel_request")) == (during == "approval")
    model.say("Again.")
    assert editor.prompt(session, "Once more.") == "end_turn"
    assert fault_in(model.requests[-1].messages) is None


def test_closing_a_session_cancels_its_turn(mm, model, edit):
    editor = edit(mm.agent(hooks={"sessionEnd": [mm.hook("end")]}))
    model.say(held := Held())
    session = editor.new_session()
    turn = editor.start_prompt(session, "Go.")
    editor.wait_until(held.arrived.is_set)
    editor.run(editor.agent.close_session(session))
    assert editor.run(turn).stop_reason == "cancelled"
    assert len(mm.hook_inputs("end")) == 1
    assert failure_of(editor.prompt, session, "Still there?")[0] == -32002


def test_sessions_are_listed_loaded_resumed_and_deleted(mm, model, edit):
    file = mm.agent(yolo=True)
    first = edit(file)
    session = first.new_session()
    first.new_session()  # never used, so never listed
    model.say(call("bash", command="echo output"), "The answer.")
    first.prompt(session, "The question.")
    second = edit(file)
    assert "in use by another client" in failure_of(second.load, session)[1]
    first.run(first.agent.close_session(session))

    (listed,) = second.run(second.agent.list_sessions(cwd=second.cwd)).sessions
    assert (listed.session_id, listed.title, listed.cwd) == (session, "The question.", second.cwd)
    assert second.run(second.agent.list_sessions(cwd=str(mm.root))).sessions == []
    second.load(session)
    loaded = next(n for n, m in enumerate(second.received) if "_meta" in m.get("result", ()))
    replayed = [
        m["params"]["update"]["sessionUpdate"] for m in second.received[loaded - 4 : loaded]
    ]
    assert replayed == [
        "user_message_chunk",
        "tool_call",
        "tool_call_update",
        "agent_message_chunk",
    ]
    assert [(c["title"], c["kind"]) for c in second.updates("tool_call")] == [
        ("echo output", "execute")
    ]
    second.run(second.agent.close_session(session))

    first.run(first.agent.resume_session(session_id=session, cwd=first.cwd))
    assert first.updates("user_message_chunk") == []
    model.say("More.")
    first.prompt(session, "And?")
    assert "The answer." in model.requests[-1].text
    for _ in range(2):
        first.run(first.agent.delete_session(session))
    assert first.run(first.agent.list_sessions()).sessions == []
    assert failure_of(first.load, session)[0] == -32002


@one_way
def test_the_list_comes_in_pages(mm, model, edit):
    editor, made, listed, cursor = edit(mm.agent()), [], [], None
    model.always("Yes.")
    for _ in range(51):
        made.insert(0, editor.new_session())
        editor.prompt(made[0], "Well?")
    for _ in range(2):
        page = editor.run(editor.agent.list_sessions(cursor=cursor))
        listed, cursor = (
            listed + [session.session_id for session in page.sessions],
            page.next_cursor,
        )
    assert (listed, cursor) == (made, None)
    for bad in ({"cursor": "nan"}, {"cursor": "page two"}, {"cwd": "relative"}, {"cwd": "/\0"}):
        assert failure_of(editor.run, editor.agent.list_sessions(**bad))[0] == -32602


def test_hooks_see_attached_files(mm, model, edit):
    saved, unsaved = mm.write("a b.txt", "on disk"), mm.write("open.txt", "stale")
    file = mm.agent(hooks={"preGeneration": [mm.hook("guard")]})
    editor = edit(file, buffers={str(unsaved): "in a buffer"})
    model.say("Seen.")
    editor.prompt(
        editor.new_session(),
        "Compare",
        EmbeddedResourceContentBlock(resource={"uri": "file:///selection", "text": "embedded"}),
        link(saved),
        link(unsaved),
    )
    (seen,) = mm.hook_inputs("guard")
    assert all(text in seen["prompt"] for text in ("embedded", "on disk", "in a buffer"))
    assert model.requests[0].last == seen["prompt"]
    (listed,) = editor.run(editor.agent.list_sessions()).sessions
    assert listed.title == f"Compare file:///selection {saved.as_uri()} {unsaved.as_uri()}"


@one_way
def test_an_edit_goes_to_the_editors_buffer(mm, model, edit):
    path = str(mm.write("open.txt", "saved\n"))
    editor = edit(mm.agent(), buffers={path: "unsaved\n"})
    model.say(call("edit", path="open.txt", old="unsaved", new="edited"), "Done.")
    editor.prompt(editor.new_session(), "Edit it.")
    assert editor.buffers == {path: "edited\n"}


@one_way
def test_a_project_opened_through_a_link_keeps_the_editors_paths(mm, model, edit):
    mm.write("open.txt", "saved\n")
    (project := mm.root / "link").symlink_to(mm.cwd)
    path = str(project / "open.txt")
    editor = edit(mm.agent(), buffers={path: "unsaved\n"})
    editor.cwd = str(project)
    model.say(call("edit", path="open.txt", old="unsaved", new="edited"), "Done.")
    editor.prompt(editor.new_session(), "Edit it.")
    assert (editor.buffers, mm.read("open.txt")) == ({path: "edited\n"}, "saved\n")
    assert editor.approvals[0]["toolCall"]["locations"] == [{"path": path}]
    (listed,) = editor.run(editor.agent.list_sessions(cwd=editor.cwd)).sessions
    assert listed.cwd == editor.cwd
    assert str(mm.cwd) not in json.dumps(editor.updates())


@one_way
def test_the_editors_mcp_servers_are_connected(mm, model, edit):
    editor, script = edit(mm.agent()), str(ROOT / "tests/support/mcp_server.py")
    server = McpServerStdio(name="docs", command=sys.executable, args=[script], env=[])
    session = editor.run(editor.agent.new_session(cwd=editor.cwd, mcp_servers=[server])).session_id
    model.say(call("docs__echo", text="an echo"), "Done.")
    editor.prompt(session, "Go.")
    assert (model.requests[-1].last, len(editor.approvals)) == ("an echo", 1)


def test_unsupported_content_is_refused_by_name(mm, model, edit):
    editor, binary = edit(mm.agent()), mm.write("data.bin", b"\0\1\2\xff")
    session = editor.new_session()
    for block, cause in [
        (ImageContentBlock(data="AAAA", mime_type="image/png"), "not a PNG"),
        (AudioContentBlock(data="AAAA", mime_type="audio/wav"), "no audio content"),
        (EmbeddedResourceContentBlock(resource={"uri": "file:///a", "blob": "AAAA"}), "is binary"),
        (link(binary), "binary"),
        (link(mm.cwd / "gone"), "no such file"),
    ]:
        code, message = failure_of(editor.prompt, session, "Look.", block)
        assert code == -32602 and cause in message
    assert model.requests == []


DENY = {"reply": {"action": "deny", "reason": "THE CAUSE"}}
CRASH = {"code": "sys.exit('THE CAUSE')"}


@one_way
@pytest.mark.parametrize(
    ("event", "hook", "stop_reason"),
    [
        ("preGeneration", DENY, "refusal"),
        ("preGeneration", CRASH, "refusal"),
        ("preToolCall", DENY, "end_turn"),
        ("preToolCall", CRASH, "end_turn"),
        ("preToolCall", CRASH | {"onError": "continue"}, "end_turn"),
        ("preToolCall", {"reply": {"action": "ask", "reason": "THE CAUSE"}}, "end_turn"),
        ("preAsk", DENY, "end_turn"),
        ("postAsk", CRASH, "end_turn"),
        ("postToolCall", CRASH, "end_turn"),
        ("postGeneration", CRASH, "end_turn"),
        ("sessionStart", CRASH | {"onError": "continue"}, "end_turn"),
    ],
)
def test_what_a_hook_did_is_in_the_thread_once(mm, model, edit, event, hook, stop_reason):
    callees = {"expert": {"path": mm.agent("expert")}}
    editor = edit(mm.agent(yolo=True, mmConfigs=callees, hooks={event: [mm.hook("guard", **hook)]}))
    model.say(call("ask_agent", agent="expert", prompt="Well?"))
    model.always("Done.")
    assert editor.prompt(editor.new_session(), "Go.") == stop_reason
    assert "THE CAUSE" in editor.said()
    assert json.dumps(editor.updates()).count("THE CAUSE") == 1


@one_way
@pytest.mark.parametrize("display", [True, False])
def test_the_hook_list_follows_the_answer_if_the_file_asks_for_it(mm, model, edit, display):
    hooks = {"preToolCall": [mm.hook("guard")]}
    editor = edit(mm.agent(yolo=True, displayHooks=display, hooks=hooks))
    model.say(call("bash", command="true"), "Done.")
    editor.prompt(editor.new_session(), "Go.")
    listed = "\n\n> - 🪝 1. preToolCall bash · guard → pass\n\n" if display else ""
    assert editor.said() == f"Done.{listed}"


@one_way
def test_a_session_that_cannot_open_says_all_that_it_knows(mm, edit):
    editor = edit(mm.agent(hooks={"sessionStart": [mm.hook("setup", onError="fail", **CRASH)]}))
    code, message = failure_of(editor.new_session)
    assert code == -32001 and "setup" in message and "THE CAUSE" in message


@one_way
def test_how_a_turn_can_fall_short(mm, model, edit):
    editor = edit(mm.agent(yolo=True, limits={"steps": 1}))
    session = editor.new_session()
    model.say(Answer("Half", cut_off=True), call("bash", command="true"), http_error(401))
    assert editor.prompt(session, "One.") == "max_tokens"
    assert editor.prompt(session, "Two.") == "max_turn_requests"
    assert "limits.steps" in editor.said()
    code, message = failure_of(editor.prompt, session, "Three.")
    assert code == -32001, "-32000 would offer a sign-in that mm does not have"
    assert "apiKeyEnv" in message


@pytest.mark.skipif(
    not (shutil.which("systemd-socket-activate") and shutil.which("node")),
    reason="needs systemd and Node.js",
)
def test_the_relay_demo_under_systemd_with_an_approval_a_cancel_and_a_kill(mm, model):
    for demo in ("hooks-ask", "wasm-hooks"):
        shutil.copytree(ROOT / "demos" / demo, mm.root / demo)
    file = mm.root / "hooks-ask/agent.yaml"
    file.write_text(file.read_text().replace("allow: [ask_agent(expert)]\n", ""))
    env, daemon = {"MM_MODEL": "openai/agent"}, mm.activate()

    with closing(Editor(mm, str(file), "socket", env=env)) as editor:
        assert mm.pid == daemon.pid
        session = editor.new_session()
        model.say(call("ask_agent", agent="expert", prompt="Is sk-FAKE0000 an inode?"))
        model.say("No, a key.", "The expert says no.")
        assert editor.prompt(session, "What is it?") == "end_turn"
        assert len(editor.approvals) == 1 and "The expert says no.\n\n> - 🪝" in editor.said()
        assert model.requests[1].last.startswith("Is [masked] an inode?")

        model.say(call("ask_agent", agent="expert", prompt="Slowly."), held := Held())
        turn = editor.start_prompt(session, "Ask again.")
        editor.wait_until(held.arrived.is_set)
        assert editor.cancel(session, turn) == "cancelled"
        wait_until(held.abandoned.is_set)
        daemon.kill()
        assert daemon.wait() == -signal.SIGKILL

    mm.activate()  # systemd would have kept the socket open; its test tool does not
    with closing(Editor(mm, str(file), "socket", env=env)) as editor:
        editor.load(session)
        assert editor.said() == "The expert says no."
        assert [statuses[-1] for _, statuses in editor.calls()] == ["completed", "failed"]
        model.say("It was a key.")
        assert editor.prompt(session, "Remind me.") == "end_turn"
    assert "No, a key." in model.requests[-1].text
    assert fault_in(model.requests[-1].messages) is None


def test_the_command_in_the_editor_guide_works(mm):
    example = examples("how-to/use-mm-from-an-editor.md", "json")[0]
    settings = example.replace("/path/to/agent.yaml", mm.agent())
    server = json.loads(settings)["agent_servers"]["mm"]
    opening = {"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": {"cwd": str(mm.cwd)}}
    done = mm.command(
        server["command"], *server["args"], stdin=json.dumps(opening) + "\n", status=0
    )
    validate("session/new", "Response", json.loads(done.stdout.splitlines()[0])["result"])
