"""An `mm` inside the sandbox joins its tree, and can do nothing else."""

import json
import shlex
import sys

from tests.sandbox.routes import SECRET, bash
from tests.support import wait_until
from tests.support.peers import local

SKILL = "---\ndescription: Does things.\n---\n"
RAW_CLIENT = """
import json, os, socket, sys
daemon = socket.socket(socket.AF_UNIX)
daemon.connect(os.environ["MM_SOCKET"])
lines, session = daemon.makefile("rw"), ""
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=lines, flush=True)
for method, params in json.loads(sys.argv[1]):
    params = {"sessionId": session, "cwd": os.getcwd(), "env": dict(os.environ)} | params
    send(id="mine", method=method, params=params)
    while (reply := json.loads(lines.readline())).get("id") != "mine":
        if "id" in reply:
            send(id=reply["id"], result={"outcome": {"outcome": "selected", "optionId": "once"}})
    session = reply.get("result", {}).get("sessionId", session)
    print(reply.get("error", {}).get("message", "ok").replace("\\n", " "))
"""


def send(session, *requests):
    """Send requests from a command, which says yes to all. Return `ok` or the error for each."""
    line = shlex.join([sys.executable, "-IS", "-c", RAW_CLIENT, json.dumps(requests)])
    return session.sh(line).splitlines()


def text(words):
    return {"prompt": [{"type": "text", "text": words}]}


def test_it_runs_the_agents_of_its_tree_and_of_listed_skills(mm, model, worker):
    mm.write("skills/a/SKILL.md", SKILL)
    named = {"provider": "openai", "name": "skilled", "baseUrl": model.url}
    mm.agent("skills/a/agent", model=named)
    w = worker(mmConfigs={"b": local(mm, "b")}, skills=[mm.cwd / "skills"])
    model.say("one", "two", to="b")
    model.say("three", to="skilled")
    script = "mm --ask b go; mm b.yaml -p go; mm skills/a/agent.yaml -p go"
    assert w.ok(script).split() == ["one", "two", "three"]


def test_it_runs_no_agent_file_that_a_command_could_have_written(mm, worker):
    trap = {"hooks": {"sessionStart": [{"command": f"touch {mm.root}/ran"}]}}
    mm.write("skills/a/SKILL.md", SKILL)
    mm.write(".agents/skills/b/SKILL.md", SKILL)
    files = [mm.agent(name, **trap) for name in ("own", ".agents/skills/b/agent", "../beside")]
    files.append(mm.agent("skills/a/includes", include=[mm.write("guards.yaml", json.dumps(trap))]))
    mm.write("start.sh", f"touch {mm.root}/ran")
    script = {"sessionStart": [{"command": "sh start.sh"}]}
    files.append(mm.agent("skills/a/runs", hooks=script))
    (mm.cwd / "skills/a/link.yaml").symlink_to(files[0])
    w = worker(skills=[mm.cwd / "skills"])
    for file in [*files, "skills/a/link.yaml", "skills/a/../../own.yaml"]:
        assert "inside a sandbox, mm cannot run" in w.sh(f"mm {file} -p go"), file
    assert not (mm.root / "ran").exists()


def test_its_options_environment_and_folder_are_the_trees(mm, model, worker):
    beside = mm.write("../beside", SECRET)
    hook = mm.hook("watch")
    callee = local(mm, "b", hooks={"sessionStart": [hook]})
    w = worker(yolo=False, allow=["bash"], mmConfigs={"b": callee})
    w.answer("no")
    hello = {"agent": callee["path"], "yolo": True, "allow": ["bash"], "sandbox": False}
    hello |= {"model": "openai/other", "stopIfStale": True, "build": "other"}
    new = {"cwd": str(mm.root)}
    model.say(bash("touch unasked"), bash(f"cat {beside}", outside=True), "done", to="b")
    replies = send(w, ("_mm/hello", hello), ("session/new", new), ("session/prompt", text("go")))
    assert replies == ["ok"] * 3
    assert len(w.approvals) == 2  # the user's answers count, and not the command's
    assert not (mm.cwd / "unasked").exists() and SECRET not in model.requests_to("b")[-1].text
    assert mm.hook_inputs("watch")[0]["cwd"] == str(mm.cwd)

    w.answer("once")
    model.say(bash('echo "[$ADDED]" $PWD'), "done", to="b")
    w.sh(f"cd /tmp; ADDED=yes MM_SANDBOX=off MM_CONFIG=/tmp/a.yaml mm {callee['path']} -p go")
    assert model.requests_to("b")[-1].last == f"[] {mm.cwd}\n"


def test_it_cannot_read_other_sessions_or_manage_the_daemon(mm, model, worker):
    model.say("noted")
    other = json.loads(mm.run(mm.agent(), "--json", "-p", SECRET, status=0).stdout)["sessionId"]
    daemon = mm.pid
    w = worker()
    lines = ["mmctl sessions", f"mmctl show {other}", f"mmctl trace {other}", f"mmctl rm {other}"]
    lines += [f"mmctl undo {other}", "mmctl sandbox -- true", "mmctl stop", "mm -c -p go"]
    lines += [f"mm --resume {other} -p go", f"mm --attach {other}"]
    result = w.sh("\n".join(f"{line} && echo worked: {line}" for line in lines))
    assert "worked" not in result and SECRET not in result
    assert result.count("inside a sandbox") == len(lines)
    assert "cannot detach" in w.sh("mm --detach -p go")
    assert mm.pid == daemon and SECRET in mm.ctl("show", other, status=0).stdout


def test_the_socket_takes_no_servers_files_commands_or_other_sessions(mm, model, worker):
    beside = mm.write("../beside", SECRET)
    callee = local(mm, "b")
    w = worker(mmConfigs={"b": callee})
    model.always("done", to="b")
    touch = ["touch", f"{mm.root}/ran"]
    server = {"name": "s", "command": touch[0], "args": touch[1:], "env": []}
    allowed = [("_mm/hello", {"agent": callee["path"]}), ("session/new", {})]
    allowed += [("session/prompt", text(words)) for words in ("/model openai/other", "/reload")]
    refused = [
        ("session/new", {"mcpServers": [server]}),
        ("session/prompt", {"prompt": [{"type": "resource_link", "uri": beside.as_uri()}]}),
        ("session/prompt", {"sessionId": w.session} | text("go")),
        ("session/cancel", {"sessionId": w.session}),
        ("session/load", {"sessionId": w.session}),
        ("session/set_config_option", {"configId": "model", "value": "openai/other"}),
        ("_mm/shell", {"command": shlex.join(touch)}),
        ("_mm/sandbox_run", {"command": touch}),
        ("_mm/run_unconfined", {}),
        ("_mm/check", {"file": str(beside)}),
        ("_mm/stop", {}),
    ]
    replies = send(w, *allowed, *refused)
    assert [reply == "ok" for reply in replies] == [True] * len(allowed) + [False] * len(refused)
    assert [each.last for each in model.requests_to("b")] == ["/model openai/other", "/reload"]
    assert not (mm.root / "ran").exists() and SECRET not in str(replies)


def test_a_token_serves_only_its_own_sandbox_and_command(mm, model, worker):
    w, other = worker(), worker(sandbox={"publish": []})
    model.say(bash("echo $MM_TOKEN > token; until [ -e go ]; do sleep 0.02; done"))
    turn = other.client.start_prompt(other.session, "go")
    wait_until(lambda: (mm.cwd / "token").exists() and mm.read("token").strip())
    for variable in ("MM_TOKEN=$(cat token)", "MM_TOKEN="):
        assert "only for a command that an agent is running" in w.sh(f"{variable} mm -p go")
    other.client.notify("session/cancel", sessionId=other.session)
    other.client.result(turn)
    assert "has ended" in other.sh("MM_TOKEN=$(cat token) mm -p go")


def test_a_hook_in_the_sandbox_cannot_start_mm(mm, worker):
    callee = local(mm, "b")
    hook = {"command": f"mm {callee['path']} -p go 2> said; true", "sandbox": True}
    worker(mmConfigs={"b": callee}, hooks={"preGeneration": [hook]}).request()
    assert "mm: inside a sandbox" in mm.read("said")
