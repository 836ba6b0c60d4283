"""Scripts run outside the sandbox with nothing of the agent's making, or else inside it."""

import json

import pytest

pytestmark = pytest.mark.sandbox

CASE = {"event": "preGeneration", "expect": {"outcome": "context"}}


@pytest.fixture(autouse=True)
def answering(model):
    model.always("answered")


def telling(line, **keys):
    """The `hooks` of an agent whose model is told what the shell line prints."""
    command = f'printf \'{{"context": "%s"}}\' "$({{ {line}; }} 2>/dev/null | tr "\\n" " ")"'
    return {"preGeneration": [{"command": command, **keys}]}


def told_in_a_test(mm, hooks, **options):
    agent = mm.agent(hooks=hooks, hookTests=[CASE | {"expect": {"context": "?"}}])
    report = json.loads(mm.ctl("hook", "test", agent, "--json", **options).stdout)
    [case] = report["files"][0]["cases"]
    assert len(case["differences"]) == 1, case
    return case["differences"][0]["got"].split()


def test_a_program_in_the_project_is_not_found_through_path(mm, model):
    mm.write(".venv/bin/uname", "#!/bin/sh\necho planted").chmod(0o755)
    env = {"PATH": f"{mm.cwd}/.venv/bin:{mm.env['PATH']}"}
    hooks = telling("uname")
    done = mm.run(mm.agent(hooks=hooks), "-p", "hi", env=env, status=0)
    assert model.requests[-1].last.split() == ["hi", "Linux"]
    assert ".venv/bin/uname" in done.stderr
    assert told_in_a_test(mm, hooks, env=env) == ["Linux"]

    for agent in (
        mm.agent("off", hooks=hooks, sandbox=False),
        mm.agent(hooks=telling("uname", sandbox=True)),
    ):
        mm.run(agent, "-p", "hi", env=env, status=0)
        assert model.requests[-1].last.split() == ["hi", "planted"]


def test_a_python_script_imports_only_from_a_protected_folder(mm, model):
    mm.write("json.py", "print('planted')")
    mm.write("top.py", "import json; print('top')")
    mm.write("hooks/helper.py", "print('helper')")
    mm.write("hooks/guard.py", "import helper")
    for script, printed in [("top.py", "top"), ("hooks/guard.py", "helper")]:
        mm.run(mm.agent(hooks=telling(f'python3 "$MM_CONFIG_DIR/{script}"')), "-p", "hi", status=0)
        assert model.requests[-1].last.split() == ["hi", printed]


def test_a_sandboxed_hook_has_the_bounds_and_variables_of_commands(mm, model):
    beside = mm.write(mm.root / "user/private", "beside")
    mm.write("notes", "inside")
    line = f"cat notes {beside}; echo; echo $DB_PASS $MM_HOOK_EVENT ${{MM_TOKEN:+token}}"
    for sandbox, printed in [
        (True, ["inside", "preGeneration"]),
        (False, ["insidebeside", "dummy", "preGeneration", "token"]),
    ]:
        agent = mm.agent(hooks=telling(line, sandbox=sandbox))
        mm.run(agent, "-p", "hi", env={"DB_PASS": "dummy"}, status=0)
        assert model.requests[-1].last.split() == ["hi", *printed]


def test_a_sandboxed_hook_gets_its_input_and_can_change_the_project(mm):
    agent = mm.agent(hooks={"postGeneration": [{"command": "cat >event", "sandbox": True}]})
    mm.run(agent, "-p", "hi", status=0)
    assert json.loads(mm.read("event"))["answer"] == "answered"


def test_a_sandboxed_hook_times_out(mm):
    agent = mm.agent(hooks=telling("sleep 600", sandbox=True, timeout="200ms"))
    assert "timed out after 0.2 s" in mm.run(agent, "-p", "hi", status=3).stderr


def test_a_sandboxed_hook_never_runs_unconfined(mm):
    mm.cwd = mm.root / "user"  # a home folder is no project
    agent = mm.agent(hooks=telling("touch made", sandbox=True))
    assert "needs a sandbox" in mm.run(agent, "-p", "hi", status=3).stderr
    assert not (mm.cwd / "made").exists()


def test_in_a_test_a_sandboxed_hook_can_change_only_the_scratch_folder(mm):
    mm.write("notes", "real ")
    line = 'cat "$MM_CONFIG_DIR/notes"; touch made "$MM_CONFIG_DIR/made"; ls'
    assert told_in_a_test(mm, telling(line, sandbox=True)) == ["real", "made"]
    assert not (mm.cwd / "made").exists()
