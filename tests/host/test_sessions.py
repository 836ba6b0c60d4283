"""Conversations that are continued, kept off the disk, or removed."""

import json

import pytest

from tests.support import Held, RpcError, call, wait_until
from tests.support.bounds import start_with
from tests.support.conversations import fault_in, query, said
from tests.support.docs import examples


def ask(mm, model, *arguments, answer="Noted.", **options):
    model.say(answer)
    return json.loads(mm.run(*arguments, "--json", status=0, **options).stdout)["sessionId"]


def test_continue_takes_the_last_chat_of_this_folder_and_file(mm, model):
    file = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}})
    other, elsewhere = mm.agent("other"), mm.write("sub/file", "").parent
    (link := mm.cwd / "link.yaml").symlink_to(file)
    model.always("Noted.")
    ask(mm, model, file, "-p", "Older.")
    mine = ask(mm, model, link, "-p", "Mine.")
    latest = ask(mm, model, other, "-p", "Of another file.")
    ask(mm, model, file, "-p", "In another folder.", cwd=elsewhere)
    ask(mm, model, file, "--ask", "expert", "A relay.")
    assert ask(mm, model, "-c", "-p", "Go on.") == latest
    assert model.requests[-1].model == "other"
    assert ask(mm, model, file, "-c", "-p", "Go on.") == mine
    assert model.requests[-1].contents("user") == ["Mine.", "Go on."]


def test_what_cannot_be_resumed_says_why(mm, model):
    file = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}})
    assert "no conversation to continue" in mm.run("-c", "-p", "Hi.", status=1).stderr
    model.say("Relayed.", to="expert")
    top = ask(mm, model, file, "-p", "/ask-expert Hi.")
    ((callee,),) = query(mm, "SELECT id FROM sessions WHERE parent = ?", top)
    for arguments, cause in [
        (["--resume", "unknown"], "no stored session unknown"),
        (["--resume", callee], f"its top session is {top}"),
        ([mm.agent("other"), "--resume", top], f"belongs to {file}"),
    ]:
        assert cause in mm.run(*arguments, "-p", "Hi.", status=2).stderr
    (mm.cwd / "agent.yaml").unlink()
    assert file in mm.run("--resume", top, "-p", "Hi.", status=2).stderr


def test_a_resumed_session_reloads_its_file_and_tells_what_changed(mm, model):
    session = ask(mm, model, mm.agent(), "-p", "One.")
    mm.stop_daemon()
    model.always("Again.")
    assert mm.run("--resume", session, "-p", "Two.", status=0).stderr == ""
    mm.agent(model="openai/newer", hooks={"sessionStart": [mm.hook("start")]})
    told = mm.run("--resume", session, "-p", "Three.", status=0).stderr
    assert "from openai/agent to openai/newer" in told and "the hooks have changed" in told
    assert mm.hook_inputs("start")[0]["source"] == "resume"
    assert model.requests_to("newer")[0].contents("user") == ["One.", "Two.", "Three."]


def test_a_session_can_be_resumed_the_moment_its_client_is_gone(mm, model):
    file = mm.agent(hooks={"sessionEnd": [mm.hook("slow", code="time.sleep(0.3)")]})
    first, second = mm.connect(file), mm.connect(file)
    model.say(held := Held(), "Back.")
    first.start_prompt(session := first.new_session(), "One.")
    wait_until(held.arrived.is_set)
    first.close()
    wait_until(held.abandoned.is_set)
    second.call("session/resume", sessionId=session, cwd=second.cwd)
    assert second.prompt(session, "Two.")["answer"] == "Back."
    assert fault_in(model.requests[-1].messages) is None


def test_no_save_leaves_nothing_even_of_a_stored_session(mm, model):
    file = mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert"), "remember": True}})
    stored = ask(mm, model, file, "-p", "Stored.")
    for resuming in ([], ["-c"]):
        model.say(call("ask_agent", agent="expert", prompt="PRIVATE relay"))
        model.say("PRIVATE reply", to="expert")
        ask(mm, model, file, *resuming, "--no-save", "-p", "PRIVATE question", answer="PRIVATE end")
    assert "Stored." in model.requests[-1].text
    assert mm.stored(b"PRIVATE") == []
    assert query(mm, "SELECT id FROM sessions") == [(stored,)]


def test_neither_environments_nor_replaced_text_reach_the_disk(mm, model):
    mm.write("notes", "replaced output")  # undo copies the project's files as they are
    hooks = {
        "preGeneration": [mm.hook("prompt", {"prompt": "A clean question."})],
        "postToolCall": [mm.hook("output", {"output": "Clean output."}, matcher="bash")],
        "preAsk": [mm.hook("relay", {"prompt": "A clean relay."})],
    }
    file = mm.agent(yolo=True, hooks=hooks, mmConfigs={"expert": {"path": mm.agent("expert")}})
    env = {"OPENAI_API_KEY": "FROM-THE-ENVIRONMENT", "PLAIN": "FROM-THE-ENVIRONMENT"}
    model.always("Fine.")
    model.say(call("bash", command="tr a-z A-Z < notes"))
    for words in (["REPLACED"], ["/ask-expert REPLACED"], ["--ask", "expert", "REPLACED"]):
        mm.run(file, *([] if "--ask" in words else ["-p"]), *words, env=env, status=0)
    for stage in (lambda: None, mm.stop_daemon):
        stage()
        assert mm.stored(b"Clean output.") and mm.stored(b"A clean relay.")
        assert mm.stored(b"REPLACED") == mm.stored(b"FROM-THE-ENVIRONMENT") == []


@pytest.mark.parametrize("event", ["preGeneration", "preAsk"])
def test_a_refused_question_is_not_stored(mm, event):
    guard = mm.hook("guard", {"action": "deny", "reason": "no"})
    file = mm.agent(hooks={event: [guard]}, mmConfigs={"expert": {"path": mm.agent("expert")}})
    mm.run(file, "-p", "/ask-expert REFUSED" if event == "preAsk" else "REFUSED", status=3)
    assert "guard" in mm.ctl("trace", status=0).stdout
    assert mm.stored(b"REFUSED") == []


def test_rm_takes_the_text_out_of_the_files(mm, model):
    """Sessions that took turns share pages, and their rows have been moved about."""
    file = mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert"), "remember": True}})
    client = mm.connect(file)
    sessions = {f"MARK{n:02}": client.new_session() for n in range(12)}
    model.always(lambda request: request.last * 3)
    for turn in range(8):
        for mark, session in sessions.items():
            model.say(call("ask_agent", agent="expert", prompt=f"{mark} " * 3**turn))
            client.prompt(session, f"{mark} " * (turn * 5 + 1))
    assert "in use" in mm.ctl("rm", sessions["MARK00"], status=1).stderr
    for mark, session in sessions.items():
        assert mm.stored(mark.encode())
        client.call("session/delete", sessionId=session)
        assert mm.stored(mark.encode()) == []
    for table in ("sessions", "messages", "spans", "guarded_events", "remembered"):
        assert query(mm, f"SELECT * FROM {table}") == []


def test_rm_by_age_spares_open_sessions(mm, model):
    file = mm.agent()
    old = ask(mm, model, file, "-p", "OLD question")
    client = mm.connect(file)
    model.say("Noted.")
    client.prompt(session := client.new_session(), "Open.")
    wait_until(lambda: len(client.call("_mm/status")["sessions"]) == 1)
    assert client.call("_mm/prune", olderThanSeconds=0) == {"removed": [old]}
    assert query(mm, "SELECT id FROM sessions") == [(session,)]
    assert mm.stored(b"OLD") == []


def test_a_session_that_one_daemon_has_open_is_left_alone_by_another(mm, model):
    model.always("Noted.")
    client, other = mm.connect(mm.agent()), {"MM_SOCKET": str(mm.home / "other.sock")}
    client.prompt(session := client.new_session(), "One.")
    for refused in (mm.run("-c", "-p", "Two.", env=other), mm.ctl("rm", session, env=other)):
        assert refused.returncode == 1 and "in use by a daemon on another" in refused.stderr
    assert mm.ctl("rm", "--older-than", "0s", env=other).stdout == "Removed 0 sessions\n"

    client.call("session/close", sessionId=session)
    mm.run("-c", "-p", "Two.", env=other, status=0)
    assert model.requests[-1].contents("user") == ["One.", "Two."]


def test_a_session_follows_its_project_to_a_new_place(mm, model):
    session = ask(mm, model, mm.agent(), "-p", "One.")
    moved = mm.cwd.rename(mm.root / "moved")
    failed = mm.run("--resume", session, "-p", "Two.", cwd=moved, status=2)
    assert f"mm FILE --resume {session}" in failed.stderr

    model.always("Noted.")
    resumed = mm.run("agent.yaml", "--resume", session, "-p", "Two.", cwd=moved, status=0)
    assert "the agent file has changed" in resumed.stderr
    mm.run("agent.yaml", "-c", "-p", "Three.", cwd=moved, status=0)
    assert model.requests[-1].contents("user") == ["One.", "Two.", "Three."]


def test_a_session_is_not_replayed_in_the_middle_of_its_turn(mm, model):
    client = mm.connect(mm.agent())
    model.say(held := Held("Late."))
    client.start_prompt(session := client.new_session(), "One.")
    wait_until(held.arrived.is_set)
    with pytest.raises(RpcError, match="is busy"):
        client.call("session/load", sessionId=session, cwd=client.cwd)


def test_tracing_an_unused_session_stores_nothing(mm):
    client = mm.connect(mm.agent(hooks={"sessionStart": [mm.hook("setup")]}))
    mm.ctl("trace", client.new_session(), status=2)
    assert query(mm, "SELECT * FROM spans") == []


@pytest.mark.parametrize(
    ("event", "field"), [("preGeneration", "prompt"), ("postToolCall", "output")]
)
def test_an_agent_that_a_filter_asks_does_not_store_the_text(mm, model, event, field):
    mm.agent("judge", yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}})
    masked = json.dumps({field: "Masked."})
    hook = {"command": f"mm judge.yaml -p >/dev/null && echo '{masked}'", "timeout": 60}
    mm.write("notes", "private" if field == "output" else "Plain.")
    model.say(call("bash", command="tr a-z A-Z < notes"), "Done.")
    relay = call("ask_agent", agent="expert", prompt="Is PRIVATE private?")
    model.say(call("bash", command="echo PRIVATE"), relay, "PRIVATE is.", to="judge")
    listed = []
    model.say(lambda _: listed.append(mm.ctl("sessions").stdout) or "PRIVATE is.", to="expert")
    question = "PRIVATE" if field == "prompt" else "Read it."
    mm.run(mm.agent(yolo=True, hooks={event: [hook]}), "-p", question, status=0)
    assert "PRIVATE" in model.requests_to("judge")[0].text
    assert mm.stored(b"PRIVATE") == []
    assert "running" in listed[0] and "PRIVATE" not in listed[0]
    assert "judge › expert" in mm.ctl("trace", status=0).stdout


@pytest.mark.sandbox
def test_an_mm_in_a_sandbox_cannot_hide_its_work_with_no_save(mm, model):
    mm.write("notes", "PRIVATE")
    model.say(call("bash", command="mm helper.yaml --no-save -p <notes"), "Done.")
    mm.run(mm.agent(yolo=True, mmConfigs={"helper": {"path": mm.agent("helper")}}), "-p", "Go.")
    assert "cannot use --no-save" in model.requests[-1].last
    assert model.requests_to("helper") == []


def test_no_save_holds_for_an_mm_that_a_tool_starts(mm, model):
    mm.env["MM_SANDBOX"] = "off"
    mm.write("../notes", "PRIVATE")
    commands = ["mm helper.yaml --no-save -p <../notes", "mm --no-save --ask helper <../notes"]
    model.say(*(call("bash", command=command) for command in commands), "Done.")
    model.say("Read.", to="helper")
    mm.run(mm.agent(yolo=True, mmConfigs={"helper": {"path": mm.agent("helper")}}), "-p", "Go.")
    asked, refused = model.requests[-1].contents("tool")
    assert asked.strip() == "Read." and "--no-save needs a FILE" in refused
    assert mm.stored(b"PRIVATE") == []


def test_a_tool_can_read_another_conversation_but_not_add_to_it(mm, model):
    other = ask(mm, model, mm.agent(), "-p", "One.")
    commands = [f"mm --resume {other} {option} -p Two." for option in ("", "--no-save")]
    model.say(*(call("bash", command=command) for command in commands), "Done.", to="front")
    model.say("Read.")
    mm.run(mm.agent("front", yolo=True, sandbox=False), "-p", "Go.", status=0)
    refused, read = model.requests[-1].contents("tool")
    assert "not part of the running one" in refused and read.strip() == "Read."
    assert len(said(mm, other)) == 2


def test_no_save_reaches_an_mm_callee_that_has_its_own_daemon(mm, model):
    command = f"MM_SOCKET={mm.home}/other.sock mm {mm.agent('expert')} --acp"
    file = mm.agent(mmConfigs={"expert": {"command": command}})
    model.always("Noted.")
    mm.run(file, "--no-save", "--ask", "expert", "PRIVATE", status=0)
    assert mm.stored(b"PRIVATE") == []


def test_a_question_that_the_callees_hook_refuses_is_not_stored(mm):
    deny = mm.hook("guard", {"action": "deny", "reason": "no"})
    expert = mm.agent("expert", hooks={"preGeneration": [deny]})
    mm.run(mm.agent(mmConfigs={"expert": {"path": expert}}), "--ask", "expert", "PRIVATE", status=3)
    assert mm.stored(b"PRIVATE") == []


def test_a_remembered_callee_that_has_moved_is_said_to_start_anew(mm, model):
    model.always("Noted.")
    for name, options, told in [("old", (), False), ("new", ["-c"], True), ("new", ["-c"], False)]:
        file = mm.agent(mmConfigs={"expert": {"path": mm.agent(name), "remember": True}})
        done = mm.run(file, *options, "-p", "/ask-expert Well?", status=0)
        assert ("starts anew" in done.stderr) == told


def test_what_a_hook_asked_in_an_unused_session_can_be_removed(mm, model):
    model.say("HELPER answer", to="helper")
    hook = {"command": f"mm {mm.agent('helper')} -p Hello </dev/null >/dev/null"}
    client = mm.connect(mm.agent(hooks={"sessionStart": [hook]}))
    client.call("session/close", sessionId=client.new_session())
    assert mm.stored(b"HELPER")
    client.call("_mm/prune", olderThanSeconds=0)
    assert mm.stored(b"HELPER") == []


@pytest.mark.parametrize("save", [True, False])
def test_an_idle_session_leaves_memory_if_the_store_has_it(mm, model, save):
    start_with(mm, {"host.runner.IDLE_SECONDS": 0})
    client = mm.connect(mm.agent(), save=save)
    model.say("From memory.", "Fine.")
    client.prompt(session := client.new_session(), "One.")
    client.call("_mm/status")
    query(mm, "UPDATE messages SET body = CAST(replace(body, 'memory', 'the store') AS BLOB)")
    client.prompt(session, "Two.")
    assert model.requests[-1].contents("assistant") == [
        "From the store." if save else "From memory."
    ]


def test_the_memory_of_idle_sessions_goes_back_to_the_system(mm, model):
    start_with(mm, {"host.runner.IDLE_SECONDS": 0, "heap.SETTLE_SECONDS": 0})
    client = mm.connect(mm.agent())

    def memory():
        return client.call("_mm/status")["memoryBytes"]

    model.say("Warm.", *[held := Held("Read.")] * 200, "Done.")
    client.prompt(client.new_session(), "Hello.")
    before = memory()
    turns = [client.start_prompt(client.new_session(), "word " * 20_000) for _ in range(200)]
    wait_until(lambda: len(model.requests) > len(turns))
    taken = memory() - before
    held.release()
    for turn in turns:
        client.result(turn)
    # With no idle time, the last turns' trim can come before their requests are let go.
    client.prompt(client.new_session(), "Goodbye.")
    wait_until(lambda: memory() - before < taken / 2)


def test_a_damaged_message_is_reported_and_can_be_removed(mm, model):
    session = ask(mm, model, mm.agent(), "-p", "One.")
    query(mm, "UPDATE messages SET body = CAST('{' AS BLOB)")
    client = mm.connect()
    with pytest.raises(RpcError, match="cannot use the session store"):
        client.call("session/load", sessionId=session, cwd=client.cwd)
    client.call("session/delete", sessionId=session)
    assert query(mm, "SELECT * FROM messages") == []


def test_the_commands_in_the_guide_work(mm, model):
    mm.agent()
    model.always("Noted.")
    script = "".join(examples("how-to/continue-and-inspect-sessions.md", "sh"))
    assert "Removed 1 session\n" in mm.command("sh", "-ec", script, status=0).stdout
    assert [len(request.contents("user")) for request in model.requests] == [1, 2, 1, 2, 3]


def test_a_closed_session_frees_its_memory_at_once(mm, model):
    """A reference cycle would keep each of them until the collector's next run."""
    client = mm.connect(mm.agent(), save=False)
    model.always("Read.")

    def memory_after(sessions):
        for _ in range(sessions):
            client.prompt(session := client.new_session(), "x" * 1_000_000)
            client.call("session/close", sessionId=session)
            model.requests.clear()
        return client.call("_mm/status")["memoryBytes"]

    before = memory_after(5)
    assert memory_after(40) - before < 20_000_000
