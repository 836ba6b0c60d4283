"""Undo as users meet it: through `mm`, `mmctl` and the socket."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from mmd.undo.store import MAX_SMALL_NAMES
from tests.support import peers
from tests.support.client import RpcError
from tests.support.docs import follow
from tests.support.replies import Held, call
from tests.support.waiting import next_tick, wait_until
from tests.undo.projects import GIT_ENV, tree

TICK = 0.03
"""Longer than a step of the clock that stamps files."""
COMMIT = "git init -qb main; git add -A; git commit -qm start"
CHANGES = "echo more >> a.txt; rm -r docs; mkdir new; echo n > new/n; chmod +x run; ln -s a.txt l"


def sh(mm, script):
    return mm.command("bash", "-euc", script, status=0).stdout


def bash(command, **more):
    return call("bash", command=command, **more)


def ask(mm, model, *replies, options=(), status=0):
    model.say(*replies, "done")
    return mm.run("agent.yaml", *options, "-p", "change it", status=status)


def report(mm, action, *arguments):
    return json.loads(mm.ctl(action, *arguments, "--json", status=0).stdout)


def listed(found, key="files"):
    return {file["path"]: file["what"] for file in found[key]}


@pytest.fixture(autouse=True)
def project(mm):
    mm.env |= GIT_ENV
    mm.agent(yolo=True)
    mm.write("a.txt", b"one\r\ntwo\r\n")
    mm.write("docs/guide.md", "# Guide\n")
    mm.write("run", "true\n")


@pytest.mark.parametrize(
    ("setup", "more"),
    [("true", "true"), (COMMIT, "true"), (COMMIT, "git commit -qam x; rm -rf .git/objects")],
    ids=["no git", "git", "objects removed"],
)
def test_undo_and_redo_give_the_exact_bytes(mm, model, setup, more):
    sh(mm, setup)
    before = tree(mm.cwd)
    edit = call("edit", path="a.txt", old="one", new="1")
    ask(mm, model, edit, call("write", path="b.txt", content="b"), bash(f"{CHANGES}; {more}"))
    after = tree(mm.cwd)
    assert listed(report(mm, "diff")) == {
        **dict.fromkeys(["a.txt", "run"], "modified"),
        **dict.fromkeys(["b.txt", "l", "new/n"], "added"),
        "docs/guide.md": "deleted",
    }
    undone = mm.ctl("undo", status=0).stdout
    assert 'Undid "change it": 6 files.' in undone
    assert "restored docs/guide.md" in undone
    assert tree(mm.cwd) == before
    assert mm.ctl("undo", status=1).stderr == "There is nothing to undo.\n"
    mm.ctl("redo", status=0)
    assert tree(mm.cwd) == after


def test_undo_works_after_git_is_removed_and_the_daemon_has_restarted(mm, model):
    sh(mm, f"mkdir many; for n in $(seq 300); do echo $n > many/$n; done; sleep 0.05; {COMMIT}")
    before = tree(mm.cwd)
    ask(mm, model, bash("rm -rf .git many docs"), options=["--no-sandbox"])
    assert not (mm.cwd / ".git").exists()
    mm.stop_daemon()
    assert "the ref `refs/heads/main` was deleted" in mm.ctl("undo", status=0).stdout
    assert tree(mm.cwd) == before


@pytest.mark.parametrize("job", ["", "sleep 0 &"])
def test_a_large_project_is_recorded_from_scans_made_while_the_model_thinks(mm, model, job):
    def slowly(reply):
        return lambda request: time.sleep(0.3) or reply

    sh(mm, f"mkdir many; seq {MAX_SMALL_NAMES} | split -l1 -a3 - many/")
    before = tree(mm.cwd)
    model.say(slowly(bash(f"rm many/aaa; {job}")), slowly(bash("touch x")), bash("rm run"))
    model.say(slowly("done"))
    mm.run("agent.yaml", "-p", "go", status=0)
    assert report(mm, "undo")["count"] == 3
    assert tree(mm.cwd) == before


def test_a_piped_diff_is_a_patch_that_git_takes(mm, model):
    sh(mm, COMMIT)
    before = tree(mm.cwd)
    ask(mm, model, bash("sed -i s/two/2/ a.txt; echo b > b; git branch side"))
    sh(mm, "mmctl diff | git apply -R")
    assert tree(mm.cwd) == before


def test_questions_are_undone_one_at_a_time_and_the_model_is_told(mm, model):
    client = mm.connect(str(mm.cwd / "agent.yaml"))
    session = client.new_session()
    for name in ("first", "second"):
        model.say(bash(f"touch {name}"), "done")
        client.prompt(session, f"make {name}")
    model.say(bash("ls"), "nothing changed")
    client.prompt(session, "look")
    client.prompt(session, "/undo")
    assert 'Undo again to take back "make second".' in client.streamed()
    client.prompt(session, "/undo")
    assert 'Undid "make second": 1 file.\n\n- removed `second`' in client.streamed()
    assert [(mm.cwd / name).exists() for name in ("first", "second")] == [True, False]
    assert listed(report(mm, "undo", session)) == {"first": "removed"}
    client.prompt(session, "/redo")
    assert (mm.cwd / "first").exists()
    model.say("I see", "yes")
    client.prompt(session, "and now?")
    assert model.requests[-1].last.count("The user has undone") == 2
    assert "The user has put back" in model.requests[-1].last
    client.prompt(session, "sure?")
    assert model.requests[-1].last == "sure?"


def test_a_resumed_session_hears_of_an_undo(mm, model):
    ask(mm, model, bash("touch made"))
    mm.ctl("undo", status=0)
    mm.stop_daemon()
    ask(mm, model, options=["-c"])
    assert "removed `made`" in model.requests[-1].last


def test_a_users_later_edit_is_left_alone_and_named(mm, model):
    ask(mm, model, bash("echo model | tee a.txt run"))
    mm.write("a.txt", "mine\n")
    assert "Left alone:\n  a.txt: changed since" in mm.ctl("undo", status=0).stdout
    assert (mm.read("a.txt"), mm.read("run")) == ("mine\n", "true\n")


def test_what_the_user_saves_while_the_model_thinks_is_left_alone(mm, model):
    def after_saving(name, reply):
        def think(request):
            time.sleep(TICK)
            mm.write(name, "mine\n")
            time.sleep(TICK)
            return reply

        return think

    move = bash("mv docs manual; echo model > a.txt")
    model.say(move, after_saving("run", bash("touch made")), after_saving("a.txt", "done"))
    mm.run("agent.yaml", "-p", "go", status=0)
    found = report(mm, "undo")
    assert {*listed(found)} == {"docs/guide.md", "manual/guide.md", "made"}
    assert {*listed(found, "leftAlone")} == {"a.txt", "run"}
    assert mm.read("a.txt") == mm.read("run") == "mine\n"


@pytest.mark.parametrize("options", [[], ["--no-sandbox"]])
def test_what_a_background_job_changes_during_its_question_is_undone(mm, model, options):
    def think(request):
        (mm.cwd / "docs/guide.md").unlink()
        wait_until((mm.cwd / "late").exists)
        return "done"

    job = "(while [ -e docs/guide.md ]; do sleep 0.02; done; touch late) >/dev/null 2>&1 &"
    mm.write("start.sh", job)
    model.say(bash("sh start.sh"), think)
    mm.run("agent.yaml", *options, "-p", "go", status=0)
    assert listed(report(mm, "undo"))["late"] == "removed"


def meanwhile(mm, script, reply="done"):
    """A reply that the model gives once the user has run a script, with time for a scan first."""

    def think(request):
        time.sleep(0.5)
        sh(mm, script)
        time.sleep(TICK)
        return reply

    return think


def converse(mm, model, question, *replies, options=()):
    model.say(*replies)
    mm.run("agent.yaml", *options, "-p", question, status=0)


def test_a_question_whose_changes_were_all_left_alone_is_the_one_reported(mm, model):
    ask(mm, model, bash("touch first"))
    replies = bash("echo model > a.txt"), meanwhile(mm, "echo mine >> a.txt")
    converse(mm, model, "second", *replies, options=["-c"])
    for action in ("diff", "undo"):
        found = report(mm, action)
        assert (found["question"], [*listed(found, "leftAlone")]) == ("second", ["a.txt"])
    assert (mm.cwd / "first").exists()
    assert mm.read("a.txt") == "model\nmine\n"


@pytest.mark.parametrize("options", [["-c"], []], ids=["same session", "new session"])
def test_undo_stops_once_at_questions_of_which_nothing_was_recorded(mm, model, options):
    sh(mm, f"echo build > .gitignore; mkdir build; touch build/x; {COMMIT}")
    ask(mm, model, bash("touch first"))
    converse(mm, model, "look", bash("ls"), "done", options=options)
    converse(mm, model, "clean", bash("rm -rf build"), "done", options=options)
    said = 'The last question, "clean", and 1 before it changed no file that mm records'
    found = report(mm, "diff")
    assert said in found["summary"]
    assert listed(found) == {"first": "added"}
    assert said in mm.ctl("undo", status=1).stderr
    assert (mm.cwd / "first").exists()
    assert listed(report(mm, "undo")) == {"first": "removed"}


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ('echo "search & replace"', []),
        ('echo "search & replace"', ["--no-sandbox"]),
        ("sleep 0.01 & wait", ["--no-sandbox"]),
        pytest.param("sleep 0.01 &", [], marks=pytest.mark.sandbox),
    ],
)
def test_a_command_with_no_job_left_does_not_claim_the_users_work(mm, model, line, options):
    replies = bash(f"touch made; {line}"), meanwhile(mm, "echo mine | tee run notes.md")
    converse(mm, model, "go", *replies, options=options)
    assert listed(report(mm, "undo")) == {"made": "removed"}
    assert mm.read("run") == mm.read("notes.md") == "mine\n"


@pytest.mark.sandbox
def test_an_earlier_questions_job_does_not_claim_the_users_work(mm, model):
    client = mm.connect(str(mm.cwd / "agent.yaml"))
    session = client.call("session/new", cwd=str(mm.cwd), mcpServers=[])["sessionId"]
    job = "(until [ -e made ]; do sleep 0.02; done; (sleep 300 &); : > /tmp/forked; sleep 300) &"
    model.say(bash(job), "done")
    client.prompt(session, "start")
    line = "touch made & until [ -e /tmp/forked ]; do sleep 0.02; done"
    model.say(bash(line), meanwhile(mm, "echo mine > run"))
    client.prompt(session, "go")
    assert listed(report(mm, "undo")) == {"made": "removed"}


def test_a_redo_that_finds_a_file_changed_hands_over_its_copy(mm, model):
    ask(mm, model, bash("echo precious > run"))
    mm.ctl("undo", status=0)
    mm.write("run", "newer\n")
    found = report(mm, "redo")
    copy = Path(listed(found, "leftAlone")["run"].split("`")[1])
    assert (mm.read("run"), copy.read_text()) == ("newer\n", "precious\n")
    mm.ctl("rm", found["sessionId"], status=0)
    assert not copy.exists()


@pytest.mark.parametrize("then", ["true", "touch later; rm later"])
@pytest.mark.parametrize("script", ["mv run final", "mv docs manual", "rm -r docs run"])
def test_what_the_user_moves_or_deletes_while_the_model_thinks_stays_so(mm, model, script, then):
    last = meanwhile(mm, "true")
    converse(mm, model, "go", bash("touch made"), meanwhile(mm, script, bash(then)), last)
    expected = tree(mm.cwd)
    del expected[b"made"]
    found = report(mm, "undo")
    if then == "true":
        assert tree(mm.cwd) == expected
        assert listed(found) == {"made": "removed"}
    else:  # the folder's time is now the call's, so the files come back rather than get lost
        assert {b"run", b"docs/guide.md"} < {*tree(mm.cwd)}


def test_a_calls_deletion_is_undone_though_the_user_then_saves_beside_it(mm, model):
    converse(mm, model, "go", bash("rm run"), meanwhile(mm, "echo mine > notes.md"))
    assert listed(report(mm, "undo")) == {"run": "restored"}


def test_a_file_that_the_user_moved_and_the_agent_then_edited_is_not_lost(mm, model):
    edit = meanwhile(mm, "mv docs/guide.md guide.md", bash("sed -i s/Guide/Manual/ guide.md"))
    converse(mm, model, "go", bash("true"), edit, "done")
    copy = Path(listed(report(mm, "undo"), "leftAlone")["docs/guide.md"].split("`")[1])
    assert copy.read_text() == "# Guide\n"


def test_an_edit_between_questions_belongs_to_neither(mm, model):
    ask(mm, model, bash("touch first"))
    mm.write("a.txt", "mine\n")
    ask(mm, model, bash("echo model > a.txt"))
    mm.ctl("undo", status=0)
    mm.ctl("undo", status=0)
    assert mm.read("a.txt") == "mine\n"
    assert not (mm.cwd / "first").exists()


def test_a_steer_is_part_of_its_question_and_a_running_one_is_not_undone(mm, model):
    client = mm.connect(str(mm.cwd / "agent.yaml"))
    session, held = client.new_session(), Held("first answer")
    model.say(bash("touch first"), held, bash("touch second"), "done")
    turn = client.start_prompt(session, "make one")
    wait_until(lambda: len(model.requests) == 2)
    assert "is still working" in mm.ctl("undo", status=1).stderr
    client.call("_mm/steer", sessionId=session, text="and another")
    held.release()
    client.result(turn)
    assert listed(report(mm, "undo")) == {"first": "removed", "second": "removed"}


def test_a_cancelled_question_can_be_undone(mm, model):
    client = mm.connect(str(mm.cwd / "agent.yaml"))
    session = client.new_session()
    model.say(bash("touch made; sleep 60"))
    turn = client.start_prompt(session, "go")
    wait_until((mm.cwd / "made").exists)
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"
    assert listed(client.call("_mm/undo", sessionId=session)) == {"made": "removed"}


@pytest.mark.parametrize("kind", [peers.local, peers.remote, peers.joining])
@pytest.mark.parametrize("way", ["tool", "command", "option", "nested mm"])
def test_a_callees_changes_are_its_callers(mm, model, kind, way):
    mm.agent(yolo=True, mmConfigs={"coder": kind(mm, "coder", yolo=True)})
    model.say(call("write", path="by-callee", content="x"), "written", to="coder")
    if way == "command":
        mm.run("agent.yaml", "-p", "/ask-coder go", status=0)
    elif way == "option":
        mm.run("agent.yaml", "--ask", "coder", "go", status=0)
    else:
        ask(mm, model, peers.ask("coder") if way == "tool" else bash("mm --ask coder go"))
    assert listed(report(mm, "undo")) == {"by-callee": "removed"}
    assert not (mm.cwd / "by-callee").exists()


def test_what_hooks_change_after_a_call_is_recorded(mm, model):
    def touching(name):
        return [mm.hook(name, code=f"open({name!r}, 'w')")]

    mm.agent(yolo=True, hooks={"postToolCall": touching("x"), "postGeneration": touching("y")})
    ask(mm, model, bash("true"))
    assert listed(report(mm, "undo")) == {"x": "removed", "y": "removed"}


def test_an_mcp_tools_changes_are_recorded(mm, model):
    server = mm.write(
        mm.root / "server.py",
        """
        import json, sys
        for line in sys.stdin:
            request = json.loads(line)
            if request["method"] == "tools/call":
                open("by-server", "w").close()
            tools = [{"name": "make", "inputSchema": {"type": "object"}}]
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result |= {"serverInfo": {"name": "s", "version": "1"}, "tools": tools, "content": []}
            if "id" in request:
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))
                sys.stdout.flush()
        """,
    )
    mm.agent(yolo=True, mcpServers={"s": {"command": sys.executable, "args": [server]}})
    ask(mm, model, call("s__make"))
    found = report(mm, "undo")
    assert listed(found) == {"by-server": "removed"}
    assert found["irreversible"] == ["whatever this MCP server did beyond the project: `s`"]


@pytest.mark.sandbox
def test_what_cannot_be_taken_back_is_named(mm, model):
    sh(mm, f"mkdir ../lib; {COMMIT}")
    mm.agent(yolo=True, sandbox={"write": ["../lib"], "outside": ["date"]})
    write = call("write", path="../lib/x", content="x")
    ask(mm, model, bash("echo 1 > run; git commit -qm one run"), bash("date"), write)
    head = sh(mm, "git rev-parse HEAD")
    for action in ("diff", "undo"):
        shown = mm.ctl(action, status=0).stdout.partition("Undo can't take back:")[2]
        assert "the ref `refs/heads/main` moved from" in shown
        assert "a command that ran outside the sandbox: `date`" in shown
        assert f"`write` folder: `{mm.root}/lib`" in shown
        assert f"a file changed outside the project: `{mm.root}/lib/x`" in shown
    assert sh(mm, "git rev-parse HEAD") == head


def test_secret_protected_and_ignored_files_are_left_out(mm, model):
    mm.write(".gitignore", "build\n")
    sh(mm, COMMIT)
    mm.write(".env", "KEY=dummy-before")
    script = "echo x >> .env; echo '# x' >> agent.yaml; mkdir build; touch build/x made"
    ask(mm, model, bash(script), options=["--no-sandbox"])
    found = report(mm, "undo")
    assert listed(found) == {"made": "removed"}
    assert {"`.env`: a secret file", "`agent.yaml`: a protected file"} < {*found["irreversible"]}
    assert mm.read("agent.yaml").endswith("# x\n")
    assert (mm.cwd / "build/x").exists()
    assert not mm.stored(b"dummy-before")


def test_an_ignored_file_that_a_tool_wrote_is_named_and_no_earlier_question_is_undone(mm, model):
    mm.write(".gitignore", "build\n")
    mm.write("build/x", "")
    ask(mm, model, bash("touch made"))
    ask(mm, model, call("write", path="build/deep/y", content="y"))
    assert report(mm, "undo")["irreversible"] == ["`build/deep/y`: git ignores it"]
    assert (mm.cwd / "made").exists()


def test_a_record_names_the_question_as_hooks_left_it(mm, model):
    mm.agent(yolo=True, hooks={"preGeneration": [mm.hook("mask", {"prompt": "masked"})]})
    ask(mm, model, bash("touch made"))
    assert report(mm, "diff")["question"] == "masked"
    assert not mm.stored(b"change it")


def test_where_it_cannot_record_it_says_so(mm, model):
    with open(mm.cwd / "huge", "wb") as file:
        file.truncate(33 << 20)
    assert "changes to huge can't be undone" in ask(mm, model, bash("true")).stderr
    mm.env["HOME"] = str(mm.cwd)
    done = ask(mm, model, bash("true"), options=["--no-sandbox"])
    assert "can't be undone: a home folder is no project" in done.stderr


def test_nothing_is_recorded_with_no_save_or_without_a_change(mm, model):
    ask(mm, model, bash("touch made"), options=["--no-save"])
    assert not mm.stored(b"# Guide")
    assert "--no-save keeps none" in mm.run("--no-save", "agent.yaml", "-p", "/undo").stderr
    ask(mm, model, call("read", path="run"))
    assert not (mm.home / "state/undo/sessions").exists()
    assert mm.ctl("diff", status=0).stderr == "No question has changes to show.\n"


def test_rm_removes_the_records_and_the_copies(mm, model):
    ask(mm, model, bash("rm -r docs"))
    session = report(mm, "diff")["sessionId"]
    assert mm.stored(b"# Guide")
    mm.ctl("rm", session, status=0)
    assert not mm.stored(b"# Guide")
    assert "there is no stored session" in mm.ctl("undo", session, status=2).stderr


@pytest.mark.sandbox
def test_commands_see_neither_the_records_nor_their_methods(mm, model):
    mm.env["MM_HOME"] = str(mm.cwd / "mm-home")
    (mm.cwd / "mm-home").mkdir(0o700)
    ask(mm, model, bash("touch first"))
    assert list(mm.cwd.glob("mm-home/state/undo/projects/*/copies.db"))
    ask(mm, model, bash("find . -name copies.db; mmctl undo; touch second"))
    assert "copies.db" not in model.requests[-1].last
    assert (mm.cwd / "first").exists()
    assert listed(report(mm, "diff")) == {"second": "added"}


def test_only_this_projects_sessions_are_the_default(mm, model):
    ask(mm, model, bash("touch made"))
    (mm.root / "other").mkdir()
    mm.ctl("undo", cwd=mm.root / "other", status=1)
    with pytest.raises(RpcError, match="absolute path"):
        mm.connect().call("_mm/undo", cwd="work")
    mm.ctl("undo", cwd=mm.cwd / "docs", status=0)


def test_a_daemon_killed_while_it_records_leaves_a_question_that_can_be_undone(mm, model):
    before = tree(mm.cwd)
    model.say(bash(CHANGES), Held())
    mm.spawn("mm", "agent.yaml", "-p", "go")
    wait_until(lambda: len(model.requests) == 2)
    mm.stop_daemon(signal.SIGKILL)
    next_tick()
    mine = mm.write("mine", "written afterwards")
    undone = mm.ctl("undo", status=0).stdout
    assert "mm stopped during this question" in undone
    assert "`mine`: changed after mm stopped" in undone
    mine.unlink()
    assert tree(mm.cwd) == before


def test_a_daemon_killed_while_it_copies_the_project_spoils_no_later_record(mm, model):
    sh(mm, "mkdir many; seq 8000 | split -l1 -a4 - many/")
    doomed = mm.agent("doomed")  # it may die before it takes its reply
    before = tree(mm.cwd)
    model.say(Held(), to="doomed")
    mm.spawn("mm", doomed, "-p", "go")
    wait_until(lambda: list(mm.home.glob("state/undo/projects/*/copies.db")))
    mm.stop_daemon(signal.SIGKILL)
    ask(mm, model, bash("rm many/aaa* many/al*"))
    mm.ctl("undo", status=0)
    assert tree(mm.cwd) == before


@pytest.mark.parametrize("then", ["undo", "redo"])
def test_a_restore_that_was_killed_can_be_finished_either_way(mm, model, then):
    sh(mm, "mkdir many; seq 3000 | split -l1 -a3 - many/")
    before = tree(mm.cwd)
    ask(mm, model, bash("rm -r many"))
    after = tree(mm.cwd)
    mm.spawn("mmctl", "undo")
    while not (mm.cwd / "many/aab").exists():
        assert mm.pid
    mm.stop_daemon(signal.SIGKILL)
    assert tree(mm.cwd) not in (before, after)
    assert not report(mm, then)["leftAlone"]
    assert tree(mm.cwd) == (before if then == "undo" else after)


def test_a_removed_project_comes_back_by_the_sessions_id(mm, model):
    before = tree(mm.cwd)
    ask(mm, model, bash("rm -r docs"))
    session = report(mm, "diff")["sessionId"]
    shutil.rmtree(mm.cwd)
    mm.ctl("undo", session, cwd=mm.root, status=0)
    assert tree(mm.cwd) == {path: before[path] for path in (b"docs", b"docs/guide.md")}


@pytest.mark.sandbox
def test_the_manuals_example(mm, model):
    (mm.cwd / "agent.yaml").unlink()
    model.say(bash("sed -i s/Friday/Monday/ plan.txt"), "Done.")
    follow(mm, "reference/undo.md")
