"""Scripts that would be the wrong file, or could not work, stop the session before it opens."""

import json
import sys

import pytest

from tests.support.client import RpcError
from tests.support.tool_user import ToolUser
from tests.support.user import ROOT

GUARD = b"#!/bin/sh\nexit 0\n"


def hook(command):
    return {"hooks": {"preToolCall": [{"command": command}]}}


def error_of(mm, keys):
    """Open a session of conf/agent.yaml in the folder above, and return why it did not open."""
    try:
        mm.connect(mm.agent("conf/agent", **keys)).call(
            "session/new", cwd=str(mm.cwd), mcpServers=[]
        )
    except RpcError as error:
        return str(error)
    return ""


def test_a_relative_path_to_a_file_beside_the_agent_file(mm):
    for name in ("guard.sh", "hooks/check.py", "true"):
        mm.write(f"conf/{name}", GUARD)
    for keys in (
        hook("./guard.sh"),
        hook("A=1 timeout 5 sh guard.sh"),
        hook("python3 -m hooks.check"),
        hook("lint --config=hooks/check.py"),
        {"mcpServers": {"docs": {"command": "python3", "args": ["hooks/check.py"]}}},
        {"mmConfigs": {"other": {"command": "./guard.sh --acp"}}},
    ):
        error = error_of(mm, keys)
        assert '"$MM_CONFIG_DIR/' in error and "conf/agent.yaml:" in error, keys
    for command in (
        '"$MM_CONFIG_DIR/guard.sh"',
        'cd "$MM_CONFIG_DIR" && ./guard.sh',
        '"$PWD/guard.sh"',
        "./only-in-the-project.sh",
        "true",
    ):
        assert error_of(mm, hook(command)) == "", command


def test_a_relative_path_is_fine_where_the_agent_file_is(mm, model):
    mm.write("guard.sh", GUARD)
    model.say("Hello.")
    mm.run(mm.agent(**hook("sh guard.sh")), "-p", "hi", status=0)


def test_a_script_saved_on_windows(mm):
    mm.write("conf/all.sh", GUARD.replace(b"\n", b"\r\n"))
    mm.write("conf/body.sh", b"#!/usr/bin/env bash\nexit 2\r\n")
    mm.write("conf/mark.sh", b"\xef\xbb\xbf" + GUARD)
    mm.write("conf/guard.py", b"#!/usr/bin/env python3\r\npass\r\n")
    claude = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/all.sh'}
    settings = {"hooks": {"PreToolUse": [{"hooks": [claude]}]}}
    mm.write("conf/.claude/settings.json", json.dumps(settings))
    for keys, cause in [
        (hook("$MM_CONFIG_DIR/all.sh"), "CRLF"),
        (hook('bash -eu "${MM_CONFIG_DIR}/all.sh"'), "CRLF"),
        (hook('cd "$MM_CONFIG_DIR"; . ./all.sh'), "CRLF"),
        (hook("$MM_CONFIG_DIR/body.sh"), "CRLF"),
        (hook("$MM_CONFIG_DIR/guard.py"), "CRLF"),
        (hook("$MM_CONFIG_DIR/mark.sh"), "byte order mark"),
        ({"claudeHooks": ".claude/settings.json"}, "CRLF"),
    ]:
        assert cause in error_of(mm, keys), keys
    assert error_of(mm, hook("python3 $MM_CONFIG_DIR/guard.py")) == ""


def test_the_file_of_a_python_hook_run_as_a_script(mm):
    mm.ctl("hook", "new", "safety", status=0)
    keys = hook("python3 hooks/safety.py")
    assert "under `python:` instead" in error_of(mm, keys)
    mm.write("hooks/safety.py", mm.read("hooks/safety.py") + "print(hook({'commands': []}))")
    assert error_of(mm, keys) == ""


@pytest.mark.parametrize("name", ["docs__nothing", "absent__find"])
def test_a_name_that_no_listed_tool_fits_is_told_before_any_call(mm, model, name):
    server = {"command": sys.executable, "args": [ROOT / "tests/support/mcp_server.py"]}
    guard = {"command": "true", "matcher": f"^(bash|{name})$"}
    keys = {"deny": [name, "docs__*"], "hooks": {"preToolCall": [guard]}}
    use = ToolUser(mm, model, mm.agent(mcpServers={"docs": server}, **keys))
    use.request()
    assert f"the rule '{name}' fits no tool" in use.notices
    assert f"the part '^{name}$'" in use.notices
    assert "'docs__*'" not in use.notices
