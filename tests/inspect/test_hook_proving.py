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
    mm.run(mm.agent(yolo=True), "-p", "Work.", status=0)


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
    cases = [case("read", "rewrite", path="a/../b.txt"), case("bash", "rewrite", command="ls")]
    mm.ctl("hook", "test", guards(mm, move, mm.hook("last"), cases=cases), status=0)
    (first, of_bash), (second, _) = mm.hook_inputs("move"), mm.hook_inputs("last")
    assert first["path"] == f"{first['cwd']}/b.txt"
    assert second["path"] == f"{mm.env['HOME']}/moved"
    assert "path" not in of_bash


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
    [file] = [path for path in mm.stored(b"SQLite format 3") if "state" in path.parts]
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
