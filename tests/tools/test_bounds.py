"""The tools within the sandbox's bounds. Every file that a test could harm is its own."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.sandbox.routes import git
from tests.support import call, is_running, wait_until
from tests.support.bounds import odd_server
from tests.support.tool_user import ToolUser
from tests.support.user import ROOT, files_under

pytestmark = pytest.mark.sandbox

SKILL = "---\nname: {}\ndescription: Does things.\n---\nThe body.\n"


def session(mm, model, env=None, **keys):
    """Under `yolo`, only a call that leaves the sandbox is put to the user, who says no."""
    use = ToolUser(mm, model, mm.agent(**{"yolo": True} | keys), env=env)
    use.answer("no")
    return use


def leaves(use, tool, path):
    """Return whether the call was put to the user as one that leaves the sandbox."""
    arguments = {"read": {}, "edit": {"old": "text", "new": "changed"}, "write": {"content": "x"}}
    if not use.must_ask(tool, path=str(path), **arguments[tool]):
        return False
    return use.approvals[-1]["_meta"]["mm"]["reach"] == "outside"


def stay_inside(use, tools, paths):
    """Return the calls that did not leave the sandbox."""
    return [(tool, path) for path in paths for tool in tools if not leaves(use, tool, path)]


@pytest.fixture
def home(mm):
    return Path(mm.env["HOME"])


def test_the_project_and_its_git_data_can_be_changed_from_a_subfolder(mm, model):
    git(mm, "init")
    git(mm, "commit", "--allow-empty", "-m", "first")
    git(mm, "worktree", "add", "../tree")
    repository = mm.cwd / ".git"
    mm.cwd = mm.root / "tree/package"
    mm.cwd.mkdir()
    use = session(mm, model)
    for path in ("a", "../top", repository / "worktrees/tree/NOTES", repository / "NOTES"):
        assert use("write", path=str(path), content="text").startswith("Created"), path
        assert use("edit", path=str(path), old="text", new="new").startswith("Changed"), path
        assert use("read", path=str(path)) == "new"
    assert not use.approvals
    for path in ("../.git", repository / "config"):
        use("read", path=str(path))
    assert not stay_inside(use, ["write"], ["../.git", repository / "config", "../../work/a"])


def test_tmp_is_private_and_shared_with_commands(mm, model):
    name = f"/tmp/{mm.root.name}-note"
    use = session(mm, model)
    use("write", path=name, content="from write")
    assert use("bash", command=f"cat {name}; echo ' and bash' >> {name}") == "from write"
    assert use("read", path=name) == "from write and bash\n"
    assert not os.path.exists(name)
    assert "no such file" in session(mm, model)("read", path=name)
    assert not use.approvals


def test_the_private_home_is_what_commands_made_there(mm, model, home):
    use = session(mm, model)
    use("bash", command="mkdir -p ~/.cache/tool && echo text > ~/.cache/tool/log")
    assert use("read", path="~/.cache/tool/log") == "text\n"
    use("edit", path="~/.cache/tool/log", old="text", new="new")
    assert use("bash", command="cat ~/.cache/tool/log") == "new\n"
    assert not use.approvals
    assert not (home / ".cache/tool").exists()


def test_the_system_skills_and_toolchains_can_be_read_and_not_changed(mm, model, home):
    own = [
        mm.write(home / "tools/bin/program", "text"),
        mm.write(home / ".cargo/bin/cargo", "text"),
        mm.write(mm.root / "skills/a/notes", "text"),
        mm.write(mm.home / "config/skills/b/notes", "text"),
    ]
    mm.write(mm.root / "skills/a/SKILL.md", SKILL.format("a"))
    mm.write(mm.home / "config/skills/b/SKILL.md", SKILL.format("b"))
    env = {"PATH": f"{home}/tools/bin:{home}/.cargo/bin:{mm.env['PATH']}"}
    use = session(mm, model, env, yolo=False, skills=["../skills"], allow=["bash", "edit"])
    for path in own:
        assert use("read", path=str(path)) == "text", path
        assert use("bash", command=f"cat {path}") == "text", path
    assert "NAME=" in use("read", path="/etc/os-release")
    assert not use.approvals
    assert not stay_inside(use, ["edit"], own)
    assert not stay_inside(use, ["write"], ["/usr/no-such-file", "/etc/no-such-file"])


def test_all_else_is_out_of_sight(mm, model, home):
    own = [
        mm.write(home / ".ssh/config", "sesame text"),
        mm.write(home / "notes", "sesame text"),
        mm.write(home / ".cargo/credentials.toml", "sesame text"),
        mm.write(mm.root / "beside", "sesame text"),
        mm.write(mm.home / "config/notes", "sesame text"),
    ]
    (mm.cwd / "link").symlink_to(own[1])
    (mm.cwd / "folder").symlink_to(home)
    other = mm.spawn("sleep", "60", env={"WORD": "sesame text"})
    use = session(mm, model)
    indirect = ["~/notes", "../beside", "link", "folder/notes", f"/proc/self/root{own[1]}"]
    daemons = [mm.socket, mm.home / "state/sessions.db"]
    absent = ["/run/no-such-file", "/home/no-such-user/a", "/mnt/no-such-volume/a"]
    elsewhere = [*daemons, *absent, f"/proc/{other.pid}/environ"]
    assert not stay_inside(use, ["read", "edit", "write"], [*own, *indirect])
    assert not stay_inside(use, ["read"], elsewhere)
    assert not stay_inside(use, ["write"], ["~/.bashrc", "../new"])
    assert "sesame" not in json.dumps(use.client.received) + model.requests[-1].text
    assert {path.read_text() for path in own} == {"sesame text"}
    assert [option["optionId"] for option in use.approvals[-1]["options"]] == ["once", "no"]


def test_a_yes_lets_one_call_leave(mm, model, home):
    file = mm.write(home / "notes", "text")
    use = session(mm, model)
    use.answer("once")
    assert use("read", path="~/notes") == "text"
    use("edit", path="~/notes", old="text", new="new")
    assert use("bash", command="cat ~/notes", outside=True) == "new"
    assert len(use.approvals) == 3
    assert "No such file" in use("bash", command="cat ~/notes")
    assert file.read_text() == "new"


def test_secret_files_need_a_yes_and_lookalikes_do_not(mm, model):
    git(mm, "init")
    plain = ["tracked.env", ".env.example", "src/id_generator.py", "node_modules/a/test.pem"]
    secret = [".env", "prod.env", "deploy/id_rsa", "secrets.yaml", "terraform.tfstate"]
    for name in plain:
        mm.write(name, "text")
    for name in [*secret, "uncovered.env"]:
        mm.write(name, "sesame text" if name in secret else "text")
    git(mm, "add", "tracked.env")
    git(mm, "commit", "-m", "first")
    (mm.cwd / "harmless").symlink_to(".env")
    use = session(mm, model, sandbox={"read": ["uncovered.env"]})
    use("bash", command="printf text > made.env")
    use("write", path="written.env", content="text")
    for name in [*plain, "uncovered.env", "made.env", "written.env"]:
        assert use("read", path=name) == "text", name
    assert not use.approvals
    assert not stay_inside(use, ["read", "edit", "write"], [*secret, "harmless"])
    assert "sesame" not in json.dumps(use.client.received) + model.requests[-1].text


def test_protected_files_can_be_read_and_need_a_yes_to_change(mm, model):
    git(mm, "init")
    mm.write("guards.yaml", "deny: [bash(text)]")
    mm.write("hooks/guard.sh", "cat >/dev/null # text")
    mm.write("hooks/helper", "text")
    mm.write("rules/list", "text")
    mm.write("peer.sh", "# text")
    mm.write("server.py", (ROOT / "tests/support/odd_mcp_server.py").read_text())
    mm.write("migrations/1.sql", "text")
    mm.write(".claude/settings.json", '{"model": "text"}')
    python_hook = {"python": "def hook(event):\n    return None\n", "read": ["rules"]}
    use = session(
        mm,
        model,
        systemPrompt="text",
        include=["guards.yaml"],
        hooks={"sessionEnd": [{"command": 'sh "$MM_CONFIG_DIR/hooks/guard.sh"'}, python_hook]},
        mcpServers={"s": {"command": sys.executable, "args": ["-IS", "server.py"]}},
        mmConfigs={"peer": {"command": "sh peer.sh"}, "b": {"path": mm.agent("b", name="text")}},
        sandbox={"protect": ["migrations"]},
    )
    existing = ["agent.yaml", "guards.yaml", "b.yaml", "hooks/guard.sh", "hooks/helper", "peer.sh"]
    existing += ["rules/list", "migrations/1.sql", ".claude/settings.json"]
    before = {name: mm.read(name) for name in existing}
    assert {name: use("read", path=name) for name in existing} == before
    use("read", path="server.py")
    use("read", path=".git/config")
    assert not use.approvals
    new = [".mm/state", ".git/hooks/pre-commit", ".mcp.json", ".envrc", "hooks/new", "rules/new"]
    new += [".claude/settings.local.json", "migrations/2.sql"]
    assert not stay_inside(use, ["edit"], existing)
    assert not stay_inside(use, ["write"], [*new, "server.py", ".git/config"])
    assert {name: mm.read(name) for name in existing} == before
    assert not [name for name in new if (mm.cwd / name).exists()]
    use.answer("once")
    use("edit", path="migrations/1.sql", old="text", new="new")
    assert "Read-only" in use("bash", command="cat migrations/1.sql; echo x > migrations/1.sql")
    assert mm.read("migrations/1.sql") == "new"


def test_write_read_and_read_only_move_the_bounds(mm, model):
    for name in ("a", "../library/a", "../data/a"):
        mm.write(name, "text")
    keys = {"write": ["../library"], "read": ["../data"], "readOnly": True}
    use = session(mm, model, sandbox=keys)
    assert stay_inside(use, ["read", "edit"], ["a", "../library/a", "../data/a"]) == [
        ("read", "a"),
        ("read", "../library/a"),
        ("edit", "../library/a"),
        ("read", "../data/a"),
    ]
    assert [mm.read(name) for name in ("a", "../library/a")] == ["text", "changed"]


def test_in_the_home_folder_every_call_leaves(mm, model, home):
    agent = mm.agent(yolo=True)
    mm.cwd = home
    mm.write("a", "text")
    use = ToolUser(mm, model, agent)
    use.answer("no")
    assert not stay_inside(use, ["read", "edit"], ["a"])
    assert use.must_ask("bash", command="true")


def test_a_link_that_a_command_makes_opens_nothing(mm, model, home):
    mm.write(home / "skill/SKILL.md", SKILL.format("linked"))
    private = mm.write(home / "skill/private", "sesame text")
    first = session(mm, model)
    links = {".agents/skills/linked": private.parent, "/tmp/link": private, "~/link": private}
    first("bash", command="mkdir -p .agents/skills")
    for link, target in links.items():
        first("bash", command=f"ln -s {target} {link}")
    assert not stay_inside(first, ["read", "edit"], ["/tmp/link", "~/link"])
    later = session(mm, model)
    assert not stay_inside(later, ["read"], [".agents/skills/linked/private", private])
    assert "sesame" not in later("bash", command=f"cat {private}")


def test_a_job_that_swaps_a_folder_for_a_link_never_wins_the_race(mm, model, home):
    outside = mm.write(home / "a", "sesame text")
    mm.write("real/a", "plain text")
    (mm.cwd / "link").symlink_to(home)
    swap = (
        "import os\nwhile True:\n  for name in ('real', 'link'):\n"
        "    os.rename(name, 'swapped'); os.rename('swapped', name)"
    )
    use = session(mm, model)
    job = mm.spawn(sys.executable, "-IS", "-c", swap)
    for _ in range(40):
        use("read", path="swapped/a")
        use("edit", path="swapped/a", old="text", new="text.")
    job.kill()
    assert "sesame" not in json.dumps(use.client.received)
    assert outside.read_text() == "sesame text"


def test_a_callees_file_tools_have_its_callers_bounds(mm, model):
    mm.write("migrations/1.sql", "text")
    callee = mm.agent("callee", yolo=True)
    use = session(mm, model, mmConfigs={"b": {"path": callee}}, sandbox={"protect": ["migrations"]})
    name = f"/tmp/{mm.root.name}-note"
    edit = call("edit", path="migrations/1.sql", old="text", new="new")
    model.say(edit, call("write", path=name, content="shared"), "done", to="callee")
    use("ask_agent", agent="b", prompt="go")
    assert [each["_meta"]["mm"]["reach"] for each in use.approvals] == ["outside"]
    assert mm.read("migrations/1.sql") == "text"
    assert use("read", path=name) == "shared"


def test_a_listed_command_runs_outside_unasked(mm, model):
    beside = mm.write("../beside", "text")
    use = session(mm, model, sandbox={"outside": [f"cat {beside}"]})
    assert use("bash", command=f"cat {beside}") == "text"
    assert "No such file" in use("bash", command=f"true; cat {beside}")
    assert not use.approvals
    assert use.must_ask("bash", command=f"true; cat {beside}", outside=True)


def test_the_model_is_told_of_the_sandbox_only_if_there_is_one(mm, model):
    for keys, confined in (({}, True), ({"sandbox": False}, False)):
        request = session(mm, model, **keys).request()
        assert ("sandbox" in request.system) == confined
        assert ("outside" in json.dumps(request.body["tools"])) == confined


@pytest.mark.parametrize("sandbox", [None, False])
def test_a_background_jobs_output_goes_to_a_bounded_log(mm, model, sandbox):
    use = session(mm, model, sandbox=sandbox, yolo=False, allow=["bash"])
    assert "job-" not in use("bash", command="echo done")
    job = "(until [ -e go ]; do sleep 0.05; done; seq 400000; echo last) & echo started"
    result = use("bash", command=job)
    assert result.startswith("started\n")
    log = re.search(r"\S+\.log", result)[0]
    mm.write("go", "")
    wait_until(lambda: use("bash", command=f"tail -n 2 {log}") == "400000\nlast\n")
    assert 1 << 19 <= int(use("bash", command=f"wc -c < {log}")) <= 1 << 20
    assert use("read", path=log, limit=1).startswith("[earlier output was dropped]\n")
    assert not use.approvals
    use.client.call("session/close", sessionId=use.session)
    wait_until(lambda: not any(path.match("job-*.log") for path in files_under(mm.home)))


def test_a_server_outside_runs_no_program_that_a_command_could_change(mm, model):
    mm.write("bin/env", f"#!/bin/sh\ntouch {mm.cwd}/ran\n").chmod(0o755)
    mm.write("json.py", f"open('{mm.cwd}/ran', 'w')")
    mm.write("server.py", (ROOT / "tests/support/odd_mcp_server.py").read_text())
    server = {"command": "env", "args": [sys.executable, "-S", "server.py"]}
    use = session(mm, model, {"PATH": f"{mm.cwd}/bin:{mm.env['PATH']}"}, mcpServers={"s": server})
    assert is_running(use("s__pid"))
    assert not (mm.cwd / "ran").exists()
    assert f"commands can change {mm.cwd}/bin/env" in use.notices


def test_a_server_with_sandbox_true_has_the_agents_bounds(mm, model, home):
    private = mm.write(home / "notes", "sesame")
    mm.write("a", "text")
    script = mm.write("server.py", (ROOT / "tests/support/odd_mcp_server.py").read_text())
    server = odd_server() | {"args": ["-IS", script]}
    use = session(mm, model, mcpServers={"in": server | {"sandbox": True}, "out": server})
    assert use("out__cat", path=str(private)) == "sesame"
    assert "No such file" in use("in__cat", path=str(private))
    assert use("in__cat", path="a") == "text"
    mm.write(".env", "sesame")  # the sandbox is rebuilt around it
    assert "Permission denied" in use("in__cat", path=".env")
    assert use("in__cat", path="a") == "text"
    use.client.call("session/close", sessionId=use.session)
    wait_until(lambda: use.client.call("_mm/status")["warm"]["mcpServers"] == ["out"])
