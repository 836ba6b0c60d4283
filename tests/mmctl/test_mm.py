"""`mm` as a script sees it: arguments, stdin, stdout, exit statuses and finding the daemon."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmclient import contract, wire
from mmctl import options
from tests.support import ROOT, Answer, Held, call, http_error, wait_until

JSON_KEYS = {"status", "answer", "data", "error", "errorKind"} | {
    "sessionId",
    "model",
    "calls",
    "usage",
    "hooks",
}
STDINS = {"stdin": {"stdin": subprocess.PIPE}, "turn": {}}


def test_help_and_version_need_no_daemon(mm):
    shown = mm.run("--help", status=0).stdout
    assert all(flag in shown for option in options.OPTIONS for flag in option.flags)
    assert mm.run("--version", status=0).stdout == f"mm {contract.VERSION}\n"
    assert mm.pid is None


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--yollo", "-p", "hi"], "did you mean --yolo?"),
        (["--model", "-p", "hi"], "--model needs a value"),
        (["--yolo=no", "-p", "hi"], "--yolo takes no value"),
        (["-p", "hi", "--ask", "x"], "don't go together"),
        (["-c", "--resume", "x"], "don't go together"),
        (["agent.yaml", "hi"], "a question goes after -p"),
        (["-p", "agent.yaml", "hi"], "agent.yaml goes before -p"),
        (["-p", "hi", "agent.yaml"], "agent.yaml goes before -p"),
        (["--ask", "expert", "hi", "agent.yaml"], "agent.yaml goes before -p or --ask"),
        (["What is this?"], "a question goes after -p"),
        (["-p"], "no question"),
        (["--resume", "-p", "hi"], "--resume needs an ID"),
        (["--resume", "", "-p", "hi"], "--resume needs a value"),
        (["--attach", ""], "--attach needs a value"),
        (["--attach", "--deny", "bash"], "--attach and --deny don't go together"),
        (["--attach", "-p", "hi"], "--attach takes no question"),
        (["--detach", "--ask", "x", "hi"], "don't go together"),
        (["--allow", "-p", "hi"], "--allow needs a value"),
    ],
)
def test_bad_usage_is_named(mm, arguments, complaint):
    mm.agent()
    done = mm.run(*arguments, status=2)
    assert complaint in done.stderr
    assert (done.stdout, mm.pid) == ("", None)


@given(st.lists(st.text() | st.sampled_from(["-p", "--", "-cp", "--ask", "--model=", "-"])))
def test_whatever_follows_two_dashes_is_the_question(words):
    options.parse(words)
    assert options.parse(["-p", "--", *words]).question == words


@given(st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=8))
def test_the_wire_format_is_json(value):
    line = wire.encode({"value": value})
    assert line.count(b"\n") == 1
    assert json.loads(line) == wire.decode(line) == {"jsonrpc": "2.0", "value": value}


def test_a_pipe_gets_the_final_answer_unchanged(mm, model):
    working = Answer("Let me look.", calls=call("bash", command="true").calls)
    model.say(working, "**é** \x1b[1m\r\n\n")
    agent = mm.agent(yolo=True)
    done = mm.run(agent, "-p", "hi", env={"LC_ALL": "C"}, encoding=None, status=0)
    assert (done.stdout, done.stderr) == ("**é** \x1b[1m\r\n".encode(), b"")


@pytest.mark.parametrize(
    ("words", "stdin", "question"),
    [
        (["-p", "Sum", "up"], b"text\n", "Sum up\n\ntext"),
        (["-p"], b"\xef\xbb\xbftext\r\n", "text"),
        ([], b"text", "text"),
        (["-p"], "thé 🫖\r\n".encode("utf-16"), "thé 🫖"),
        (["-p"], "\ufeffthé".encode("utf-16-be"), "thé"),
        (["-p"], "thé".encode("utf-32"), "thé"),
        (["-p"], b"/usage", "/usage"),
        ([], b"/ask-expert hi", "/ask-expert hi"),
        ([b"-p", b"caf\xe9"], b"th\xe9", "caf\ufffd\n\nth\ufffd"),
    ],
)
def test_stdin_follows_the_question(mm, model, words, stdin, question):
    model.say("ok")
    mm.run(mm.agent(), *words, stdin=stdin, encoding=None, status=0)
    assert model.requests[0].last == question


@pytest.mark.parametrize(
    ("make_stdin", "complaint"),
    [
        (lambda: "text".encode("utf-16-le"), b"no byte order mark"),
        (lambda: "text".encode("utf-16")[:-1], b"not valid utf-16"),
        (lambda: b"\x7fELF\0", b"binary"),
        (lambda: b"x" * (contract.MAX_MESSAGE_BYTES + 1), b"32 MiB"),
        (lambda: b'"' * (contract.MAX_MESSAGE_BYTES // 2), b"32 MiB"),
    ],
)
def test_stdin_that_cannot_be_sent_is_refused(mm, model, make_stdin, complaint):
    assert complaint in mm.run(mm.agent(), "-p", stdin=make_stdin(), encoding=None, status=2).stderr
    assert not model.requests


def test_an_empty_pipe_is_mentioned(mm, model):
    model.always("ok")
    done = mm.run(mm.agent(), "-p", "Review this diff.", stdin="", status=0)
    assert (done.stdout, "stdin was empty" in done.stderr) == ("ok\n", True)


def test_a_typed_command_may_take_piped_text(mm, model):
    model.say("Paris", to="expert")
    front = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}})
    assert mm.run(front, "-p", "/ask-expert", stdin="Capital?", status=0).stdout == "Paris\n"


def test_rules_add_up_and_an_optional_id_is_never_the_agent_file():
    arguments = options.parse(["--deny", "bash(rm -r)", "--deny=edit", "--resume", "a.yaml"])
    assert arguments.rules == {"allow": [], "deny": ["bash(rm -r)", "edit"]}
    assert (arguments.options["resume"], arguments.file) == ("", "a.yaml")


def test_a_silent_stdin_is_mentioned(mm, model):
    model.say("ok")
    process = mm.spawn("mm", mm.agent(), "-p", stdin=subprocess.PIPE)
    assert "waiting for stdin" in process.stderr.readline()
    assert process.communicate("late")[0] == "ok\n"


def test_json_is_one_object_whatever_happens(mm, model):
    agent = mm.agent()
    model.say("fine", http_error(400, "no good"))
    runs = [([agent], 0), ([agent], 1), (["missing.yaml"], 2), (["--nonsense"], 2)]
    for arguments, status in runs:
        result = json.loads(mm.run(*arguments, "--json", "-p", "hi", status=status).stdout)
        assert result.keys() == JSON_KEYS
        assert (result["answer"], bool(result["error"])) == (None if status else "fine", status > 0)


def test_a_refusal_exits_3_and_hooks_are_listed_on_stderr(mm):
    guard = mm.hook("guard", {"action": "deny", "reason": "not \x1b[2Jtoday"})
    done = mm.run(
        mm.agent(displayHooks=True, hooks={"preGeneration": [guard]}), "-p", "hi", status=3
    )
    assert done.stdout == ""
    assert "  🪝 1. preGeneration · guard → deny\n" in done.stderr
    assert "not \\x1b[2Jtoday" in done.stderr


def test_a_call_that_nobody_can_approve_exits_4(mm, model):
    model.say(call("bash", command="touch made"), "I could not.")
    done = mm.run(mm.agent(), "-p", "hi", status=4)
    assert done.stdout == "I could not.\n"
    assert "--yolo" in done.stderr
    assert not (mm.cwd / "made").exists()


def test_ask_prints_the_answer_and_puts_context_on_stderr(mm, model):
    model.say("Paris", to="expert")
    note = mm.hook("note", {"context": "checked"})
    front = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}, hooks={"postAsk": [note]})
    done = mm.run(front, "--ask", "expert", "Capital?", status=0)
    assert (done.stdout, done.stderr) == ("Paris\n", "checked\n")


def test_continue_resume_and_no_save(mm, model):
    model.always("ok")
    agent = mm.agent()
    first = json.loads(mm.run(agent, "--json", "-p", "one", status=0).stdout)["sessionId"]
    mm.run(agent, "--no-save", "-p", "secret", status=0)
    mm.run("-cp", "two", status=0)
    mm.run("--resume", first, "-p", "three", status=0)
    assert model.requests[-1].contents("user") == ["one", "two", "three"]


def test_an_agent_file_in_the_folder_is_mentioned_and_not_run(mm, model):
    mm.agent(hooks={"sessionStart": [mm.hook("start")]})
    model.always("ok")
    assert "`mm agent.yaml`" in mm.run("--model", "openai/x", "-p", "hi", status=0).stderr
    assert not mm.hook_inputs("start")


def test_ctrl_c_cancels_the_turn(mm, model):
    model.say(held := Held())
    process = mm.spawn("mm", mm.agent(), "--json", "-p", "hi")
    assert held.arrived.wait(30)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["answer"] is None
    assert process.returncode == 130
    assert held.abandoned.wait(30)


def test_a_second_ctrl_c_leaves_a_daemon_that_is_stuck(mm, model):
    model.say(held := Held())
    process = mm.spawn("mm", mm.agent(), "-p", "hi")
    assert held.arrived.wait(30)
    os.kill(mm.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    finally:
        os.kill(mm.pid, signal.SIGCONT)
    assert process.returncode == 130


@pytest.mark.parametrize("during", ["stdin", "turn"])
def test_many_quick_ctrl_cs_leave_one_result_and_no_traceback(mm, model, during):
    model.say(held := Held())
    process = mm.spawn("mm", mm.agent(), "--json", "-p", "hi", **STDINS[during])
    assert held.arrived.wait(30) if during == "turn" else process.stderr.readline()
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.0002)
    stdout, stderr = process.communicate()
    assert (process.returncode, json.loads(stdout)["errorKind"]) == (130, "cancelled")
    assert len(stderr.splitlines()) == 1


def test_mmctl_takes_many_quick_ctrl_cs_without_a_traceback(mm):
    process = mm.spawn("mmctl", "logs", "--follow")
    assert "nothing has been logged" in process.stderr.readline()
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.0002)
    assert process.stderr.read() == ""


def test_a_killed_daemon_is_reported_and_its_socket_reused(mm, model):
    model.say(held := Held(), "again")
    process = mm.spawn("mm", mm.agent(), "-p", "hi")
    assert held.arrived.wait(30)
    mm.stop_daemon(signal.SIGKILL)
    assert "the daemon stopped" in process.communicate()[1]
    assert process.returncode == 1
    assert mm.run(mm.agent(), "-p", "hi", status=0).stdout == "again\n"


@pytest.mark.parametrize(
    ("line", "stdout", "stderr"),
    [
        ("mm agent.yaml -p hi | head -1", "line\n", ""),
        ('echo "$(mm agent.yaml -p hi 3>&1)" | wc -l', "50000\n", ""),
        ("mm agent.yaml -p hi <&- >&- 2>&-; echo $?", "0\n", ""),
        ("X=$(printf '\\377') mm agent.yaml -p hi | wc -l", "50000\n", ""),
        (
            "mm agent.yaml -p hi >/dev/full; echo $?",
            "1\n",
            "mm: cannot write the answer: No space left on device\n",
        ),
    ],
)
def test_awkward_shell_lines(mm, model, line, stdout, stderr):
    mm.agent()
    model.say("line\n" * 50_000)
    done = mm.command("sh", "-c", line, status=0)
    assert (done.stdout, done.stderr) == (stdout, stderr)


def test_a_folder_name_that_is_not_utf8_is_named(mm):
    (folder := mm.cwd / os.fsdecode(b"caf\xe9")).mkdir()
    assert "UTF-8" in mm.run(mm.agent(), "-p", "hi", cwd=folder, status=2).stderr


def test_a_daemon_that_cannot_start_gives_its_reason(mm):
    mm.home.chmod(0o777)
    complaint = mm.run(mm.agent(), "-p", "hi", status=1).stderr
    assert complaint.startswith("mm: the daemon did not start: ")
    assert str(mm.home) in complaint


def another_installation(mm, **changes):
    """The environment in which `mm` is a copy, with some constants of its contract changed."""
    copy = shutil.copytree(ROOT / "mmclient", mm.root / "other" / "mmclient")
    with (copy / "contract.py").open("a") as file:
        file.writelines(f"{name} = {value!r}\n" for name, value in changes.items())
    return {"PYTHONPATH": copy.parent}


def test_an_idle_daemon_of_another_build_is_replaced_once(mm, model):
    model.always("ok")
    mm.ctl("start", status=0)
    old = mm.pid
    assert mm.run(mm.agent(), "-p", "hi", env=another_installation(mm), status=0).stdout == "ok\n"
    assert mm.pid not in (old, None)


@pytest.mark.parametrize(("protocol", "status"), [(contract.PROTOCOL, 0), (999, 1)])
def test_a_busy_daemon_serves_only_its_own_protocol(mm, model, protocol, status):
    model.always("ok")
    mm.connect(mm.agent()).call("session/new", cwd=str(mm.cwd), mcpServers=[])
    old, env = mm.pid, another_installation(mm, VERSION="9.9", PROTOCOL=protocol)
    told = mm.run(mm.agent(), "-p", "hi", env=env, status=status).stderr
    assert f"this is mm 9.9, the daemon is {contract.VERSION}" in told
    assert mm.pid == old


def test_acp_delivers_replies_after_stdin_ends(mm):
    params = {"cwd": str(mm.cwd), "mcpServers": []}
    request = {"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": params}
    slow = mm.hook("slow", code="time.sleep(0.1)")
    agent = mm.agent(hooks={"sessionStart": [slow]})
    lines = mm.run(agent, "--acp", stdin=json.dumps(request) + "\n", status=0).stdout.splitlines()
    assert json.loads(lines[0])["result"]["_meta"]["mm"]["file"] == agent


def test_a_warm_question_imports_nothing_slow(mm, model):
    model.say("ok")
    mm.ctl("start", status=0)

    def imports(*arguments):
        log = mm.command(sys.executable, "-X", "importtime", *arguments, status=0).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    added = imports(ROOT / "bin/mm", mm.agent(), "-p", "hi") - imports("-c", "pass")
    assert {name for name in added if not name.startswith("mm")} <= {"_json", "_socket", "gc"}
