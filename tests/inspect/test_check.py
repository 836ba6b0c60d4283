"""`mmctl check` shows all that an agent is given, and where each part comes from."""

import re

import pytest


def shown(mm, *arguments, **options):
    """The lines of each agent, with runs of blanks as one."""
    text = mm.ctl("check", *arguments, status=0, **options).stdout
    return [re.sub(r" +", " ", part).splitlines() for part in text.split("\n\n")[:-1]]


def test_every_setting_is_shown_with_its_file(mm):
    policy = mm.write(mm.home / "config/policy.yaml", "deny: [bash(sudo)]\nlimits: {steps: 7}\n")
    mm.write("shared.yaml", "ask: [bash(git push)]\n")
    mm.write("expert.yaml", "allow: [read]\n")
    mm.write(
        "agent.yaml",
        """\
        model: ollama/small
        tools: [bash, edit]
        yolo: true
        include: [shared.yaml, "mm:careful"]
        allow: [edit]
        passEnv: [GH_TOKEN]
        mcpServers:
          tracker: {url: "https://me:hidden@tracker.example/mcp?key=hidden", tools: [get_*]}
        mmConfigs:
          expert: {path: expert.yaml}
        hooks:
          preToolCall:
            - {name: note, python: "def hook(event): pass"}
        """,
    )
    top, expert = shown(mm, "agent.yaml", env={"GH_TOKEN": "hidden", "DB_PASS": "hidden"})
    assert {
        " model: ollama/small (agent.yaml)",
        " tools: bash, edit, ask_agent (agent.yaml)",
        " yolo: on (agent.yaml)",
        " limits: steps 7, depth 3, relays 50",
        " passEnv: GH_TOKEN (agent.yaml)",
        " withheld from commands: DB_PASS",
        f" policy: {policy}",
        " tracker https://tracker.example/mcp agent.yaml:8 only get_*",
        f" deny bash(sudo) {policy}:1 policy",
        " ask bash(git push) shared.yaml:1",
        " ask bash(twine upload) mm:careful",
        " preToolCall ^bash$ mm:careful python mm:careful",
        " allow edit agent.yaml:5",
        " preToolCall (all) note python agent.yaml:13",
    } <= set(top)
    assert {
        " model: ollama/small (agent.yaml)",
        " tools: bash, read, write, edit (default)",
        " yolo: off",
        " withheld from commands: DB_PASS, GH_TOKEN",
        f" deny bash(sudo) {policy}:1 policy",
        " ask bash(git push) shared.yaml:1 inherited from agent",
        " allow read expert.yaml:1",
        " preToolCall (all) note python agent.yaml:13 inherited from agent",
    } <= set(expert)
    assert not any("allow edit" in line for line in expert)
    assert "hidden" not in str(top)


def test_the_hooks_of_a_policy_come_last_at_every_depth(mm):
    hook = "hooks: {{preToolCall: [{{name: {}, command: 'true'}}]}}\n".format
    mm.write(mm.home / "config/policy.yaml", hook("imposed"))
    mm.write("expert.yaml", hook("below"))
    mm.write("agent.yaml", hook("above") + "mmConfigs: {expert: {path: expert.yaml}}")
    names = [
        [line.split()[2] for line in lines if line.startswith(" preToolCall")]
        for lines in shown(mm, "agent.yaml")
    ]
    assert names == [["above", "imposed"], ["below", "above", "imposed"]]


def test_what_would_stop_a_session_fails_the_check(mm):
    mm.write("team/guard.sh", "true")
    agent = mm.agent("team/agent", hooks={"preToolCall": [{"command": "./guard.sh"}]})
    assert "$MM_CONFIG_DIR" in mm.ctl("check", agent, status=2).stderr
    mm.write(mm.home / "config/policy.yaml", "deny: 3\n")
    assert "policy.yaml:1" in mm.ctl("check", mm.agent(), status=2).stderr


@pytest.mark.sandbox
def test_the_sandbox_is_shown_as_a_callee_gets_it(mm):
    keys = "sandbox:\n  network: [docs.example.org]\n  protect: [migrations]\n"
    mm.write("agent.yaml", keys + "mmConfigs: {reviewer: {path: reviewer.yaml}}")
    mm.write("reviewer.yaml", "sandbox: {readOnly: true}")
    top, reviewer = map(set, shown(mm, "agent.yaml"))
    inherited = {" network: docs.example.org (agent.yaml:2)", " protect: migrations (agent.yaml:3)"}
    assert {" sandbox: on", f" project: {mm.cwd}", *inherited} <= top
    assert {f" project: {mm.cwd} (read-only) (reviewer.yaml:1)", *inherited} <= reviewer
    [lines] = shown(mm, mm.write("off.yaml", "sandbox: false"))
    assert " sandbox: off (`sandbox: false`) (off.yaml)" in lines


@pytest.mark.sandbox
def test_denied_files_that_commands_can_read_are_named(mm):
    mm.write("customers/tracked", "")
    mm.write("customers/untracked", "")
    commit = "git -c user.name=t -c user.email=t@example.org commit -qm first"
    mm.command("sh", "-ec", f"git init -q; git add customers/tracked; {commit}", status=0)
    [lines] = shown(mm, mm.agent(deny=["read(customers/*)"]))
    [note] = [line for line in lines if "can still read" in line]
    assert "customers/tracked" in note and "untracked" not in note
