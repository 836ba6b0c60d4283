"""`mmctl hook test`, `hook replay` and `check` tell the truth, and touch nothing real."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import call, calls, is_running, wait_until
from tests.support.wasm_modules import COPY_INPUT, PASS, opening, replying

DENY = {"action": "deny", "reason": "no"}
OUTSIDE = """
if not event["path"].startswith(event["cwd"] + "/"): reply = {"action": "deny"}
"""


def case(tool="bash", expect="pass", **arguments):
    expect = {"outcome": expect} if isinstance(expect, str) else expect
    given = {"tool": {"name": tool, "input": arguments}}
    return {"event": "preToolCall", "input": given, "expect": expect}


def guards(mm, *hooks, cases=None):
    return mm.agent("guards", hooks={"preToolCall": hooks}, hookTests=cases)


def wasm(mm, code, **keys):
    return {"wasm": mm.write("guard.wasm", code), **keys}


def work(mm, model, *made):
    model.say(calls(*made), "Done.")
    mm.run(mm.agent(yolo=True, sandbox=False), "-p", "Work.", status=0)


def replay(mm, file, *options):
    return json.loads(mm.ctl("hook", "replay", file, "--json", *options, status=0).stdout)


def test_no_model_no_tool_and_no_real_log(mm, model):
    work(mm, model, call("bash", command="echo x >> ran"))
    mm.write("logs/input", "real")
    script = mm.hook("script", code="open('logs/input', 'a').write('more')")
    logger = wasm(mm, COPY_INPUT, write=["logs"])
    file = guards(mm, logger, script, cases=[case(command="echo x >> ran")])
    sessions = mm.ctl("sessions", "--json").stdout

    mm.ctl("check", file, status=0)
    mm.ctl("hook", "test", file, status=0)
    assert replay(mm, file, "--scripts")["different"] == 0
    assert (len(model.requests), mm.read("ran"), mm.read("logs/input")) == (2, "x\n", "real")
    assert mm.ctl("sessions", "--json").stdout == sessions
    scratches = [Path(event["cwd"]) for event in mm.hook_inputs("script")]
    assert [folder.exists() for folder in scratches] == [False, False]


def test_a_file_tool_gets_its_path_and_a_new_one_after_a_rewrite(mm):
    move = mm.hook("move", {"input": {"path": "~/moved"}})
    cases = [case("read", "rewrite", path="a/../b.txt"), case("db__get", "rewrite", key="a")]
    mm.ctl("hook", "test", guards(mm, move, mm.hook("last"), cases=cases), status=0)
    (first, of_mcp), (second, _) = mm.hook_inputs("move"), mm.hook_inputs("last")
    assert first["path"] == f"{first['cwd']}/b.txt"
    assert second["path"] == f"{mm.env['HOME']}/moved"
    assert "path" not in of_mcp


def test_a_case_may_give_the_path_that_a_link_leads_to(mm):
    linked = case("read", "deny", path="link")
    linked["input"]["path"] = "/elsewhere/file"
    file = guards(mm, mm.hook("inside", code=OUTSIDE), cases=[linked, case("read", path="link")])
    mm.ctl("hook", "test", file, status=0)


def test_replay_keeps_a_file_inside_or_outside_the_directory(mm, model):
    outside = str(mm.root / "outside")
    work(mm, model, call("write", path="in", content=""), call("write", path=outside, content=""))
    found = replay(mm, guards(mm, mm.hook("inside", code=OUTSIDE)), "--scripts")
    assert [change["summary"] for change in found["differences"]] == [outside]


@pytest.mark.parametrize("on_error", ["fail", "continue"])
@pytest.mark.parametrize("expect", ["pass", "deny", {"input": {"command": "ls"}}])
def test_a_failed_hook_fails_the_case(mm, on_error, expect):
    broken = mm.hook("broken", code="sys.exit('boom')", onError=on_error)
    file = guards(mm, broken, mm.hook("later", DENY), cases=[case(expect=expect, command="ls")])
    assert "broken: exited with status 1" in mm.ctl("hook", "test", file, status=1).stdout


def test_a_case_may_expect_a_failure(mm):
    file = guards(mm, mm.hook("broken", code="sys.exit(1)"), cases=[case(expect="error")])
    mm.ctl("hook", "test", file, status=0)


def test_replay_shows_a_failure_that_a_later_reply_would_hide(mm, model):
    work(mm, model, call("bash", command="true"))
    broken = wasm(mm, PASS, read=["absent"], onError="continue")
    file = guards(mm, broken, mm.hook("later", {"context": "fine"}))
    shown = mm.ctl("hook", "replay", file, "--scripts", status=0).stdout
    assert "pass → error" in shown and "needs the folder absent" in shown
    assert "A hook failed on 1 event." in shown


def test_read_folders_are_copied_and_write_folders_start_empty(mm):
    mm.write("data/rules/list", "real")
    mm.write("data/logs/old", "real")
    (mm.cwd / "data/rules/link").symlink_to("list")
    reader = wasm(mm, PASS, read=["data", "data/rules"], write=["data/logs"])
    look = "reply = {'context': str([sorted(os.listdir(f'data/{n}')) for n in ('rules', 'logs')])}"
    cases = [case(expect={"context": "[['link', 'list'], []]"})]
    mm.ctl("hook", "test", guards(mm, reader, mm.hook("look", code=look), cases=cases), status=0)


def test_a_read_folder_that_a_session_would_refuse_fails_too(mm):
    (mm.cwd / "rules").symlink_to(mm.write(mm.root / "outside/list", "").parent)
    file = guards(mm, wasm(mm, opening("list"), read=["rules"]), cases=[case()])
    assert "needs the folder rules" in mm.ctl("hook", "test", file, status=1).stdout
    assert "guard.wasm would fail here" in mm.ctl("check", file, status=0).stdout


def test_replay_gives_a_callees_calls_only_to_inherited_guards(mm, model):
    model.say(call("bash", command="true"), "Done.", to="expert")
    front = mm.agent(mmConfigs={"expert": {"path": mm.agent("expert", yolo=True)}})
    mm.run(front, "--ask", "expert", "Work.", status=0)
    for inherit in (True, False):
        found = replay(mm, guards(mm, wasm(mm, replying(**DENY), inherit=inherit)))
        assert (found["events"], found["different"]) == (2, int(inherit))


def test_a_client_that_leaves_ends_its_replay(mm, model):
    work(mm, model, call("bash", command="true"), call("bash", command="true"))
    code = f"open('{mm.write('pid', '')}', 'w').write(str(os.getpid())); time.sleep(600)"
    file = guards(mm, mm.hook("stuck", code=code, timeout=600))
    client = mm.spawn("mmctl", "hook", "replay", file, "--scripts")
    pid = wait_until(lambda: mm.read("pid"))
    client.kill()
    wait_until(lambda: not is_running(pid))
    [event] = mm.hook_inputs("stuck")
    wait_until(lambda: not (Path(event["cwd"])).exists())


def test_replay_does_not_hold_the_history_in_memory(mm, model):
    size, copies = 32 << 10, 2048
    work(mm, model, call("write", path="big", content="x" * size))
    mm.stop_daemon()
    file = mm.home / "state/sessions.db"
    with closing(sqlite3.connect(file)) as database, database:
        for _ in range(copies.bit_length() - 1):
            database.execute("INSERT INTO guarded_events SELECT * FROM guarded_events")
    file = guards(mm, wasm(mm, replying(**DENY)))
    mm.ctl("check", file, status=0)

    def peak_bytes():
        status = Path(f"/proc/{mm.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    before = peak_bytes()
    assert replay(mm, file)["different"] == copies
    assert peak_bytes() - before < size * copies / 2


def test_check_cuts_a_tree_that_is_too_large_to_list(mm):
    for number in range(510):
        mm.write(f"{number}.yaml", f"mmConfigs: {{next: {{path: {number + 1}.yaml}}}}")
    [report] = json.loads(mm.ctl("check", "0.yaml", "--json", status=0).stdout)["files"]
    assert report["agents"][0]["notices"] == ["only 500 agents are listed"]


def test_a_rewrite_that_the_tool_would_refuse_fails_the_case(mm):
    typo = mm.hook("typo", {"input": {"cmd": "ls"}})
    for expect in ("rewrite", {"input": {"cmd": "ls"}}):
        file = guards(mm, typo, cases=[case(expect=expect, command="ls")])
        shown = mm.ctl("hook", "test", file, status=1).stdout
        assert "decided by typo: rewrote the input to arguments that bash refuses" in shown


def test_a_case_brings_its_files(mm):
    mm.write("rules/words", "copied")
    show = mm.hook("show", code="reply = {'context': open('rules/words').read()}")
    cases = [
        case(expect={"context": "written"}) | {"files": {"rules/words": "written"}},
        case(expect={"context": "copied"}) | {"files": ["rules"]},
        case(expect={"context": "copied"}) | {"files": ["rules/words"]},
        case(expect="error"),
    ]
    mm.ctl("hook", "test", guards(mm, show, cases=cases), status=0)
    missing = guards(mm, show, cases=[case() | {"files": ["absent"]}])
    assert "cannot bring the case's files" in mm.ctl("hook", "test", missing, status=2).stderr


def test_the_files_of_a_case_never_replace_real_ones(mm):
    real = mm.write("notes", "real")
    (mm.cwd / "rules").mkdir()
    (mm.cwd / "rules/link").symlink_to(real)
    cases = [case() | {"files": {"rules/link": "new"}}]
    mm.ctl("hook", "test", guards(mm, wasm(mm, PASS, read=["rules"]), cases=cases), status=2)
    assert real.read_text() == "real"


def test_cases_go_through_rules_after_the_hooks(mm):
    code = "if event['tool']['input'] == {'command': 'ship'}: reply = SHIP"
    hook = mm.hook("ship", code=code.replace("SHIP", "{'input': {'command': 'git push -f'}}"))
    rules = {
        "deny": ["bash(git push -f)", "read(customers/*)", f"edit({mm.cwd}/a.lock)", "db__drop*"],
        "ask": ["bash(git reset --hard)", "ask_agent(expert)"],
    }
    cases = [
        case(expect={"outcome": "deny", "hook": "bash(git push -f)"}, command="sudo git push -uf"),
        case(expect="deny", command="ship"),
        case(expect="ask", command="git push $flags"),
        case(expect="ask", command="git reset HEAD --hard"),
        case(command="git push"),
        case("read", "deny", path="./customers/list"),
        case("read", path="customers.md"),
        case("write", "deny", path="a.lock"),
        case("db__drop_table", "deny"),
        case("ask_agent", "ask", agent="expert"),
    ]
    callees = {"expert": {"path": mm.agent("expert")}}
    keys = {"hooks": {"preToolCall": [hook]}, "hookTests": cases, "mmConfigs": callees}
    keys["mcpServers"] = {"db": {"command": "true"}}
    mm.ctl("hook", "test", mm.agent(**keys, **rules), status=0)


def test_the_policy_is_tested_last_and_a_shipped_guard_alone(mm):
    hooks = {"preToolCall": [mm.hook("last", {"context": "policy"})]}
    own = [case(expect={"context": "policy"}, command="ls")]
    policy = {"hooks": hooks, "deny": ["bash(rm)"], "hookTests": own}
    policy_file = mm.write(mm.home / "config/policy.yaml", json.dumps(policy))
    hooks = {
        "preToolCall": [mm.hook("first", {"context": "own"})],
        "postToolCall": [mm.hook("blank", {"output": ""})],
    }
    cases = [
        case(expect={"context": "own\n\npolicy"}, command="ls"),
        case(expect="deny", command="rm a"),
    ]
    agent = mm.agent(include=["mm:secrets"], hooks=hooks, hookTests=cases)
    mm.ctl("hook", "test", agent, policy_file, status=0)


def test_replay_shows_what_a_rule_changes_and_no_more(mm, model):
    model.say(calls(call("bash", command="rm -f a"), call("write", path="a/b", content="")), "Ok.")
    old = mm.agent(yolo=True, deny=["bash(rm)"])
    mm.run(old, "-p", "Work.", status=0)
    assert replay(mm, old)["different"] == 0
    found = replay(mm, mm.agent("new", ask=["write(a/*)"]))["differences"]
    assert [(change["was"], change["now"], change["hook"]) for change in found] == [
        ("deny", "pass", "bash(rm)"),
        ("pass", "ask", "write(a/*)"),
    ]
