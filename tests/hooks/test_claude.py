"""Claude Code's command hooks, run unedited."""

import json
import os
import re
import shlex
import sys

import pytest

from tests.support.docs import blocks
from tests.support.replies import call, calls

SETTINGS = ".claude/settings.json"
BLOCK = "echo no way >&2; exit 2"


def says(reply, status=0):
    return f"echo {shlex.quote(json.dumps(reply))}; exit {status}"


def specific(event="PreToolUse", **fields):
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def group(command, matcher="", **keys):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **keys}]}


def settings(mm, path=SETTINGS, **events):
    hooks = {name: one if isinstance(one, list) else [one] for name, one in events.items()}
    return mm.write(path, json.dumps({"hooks": hooks}, indent="\t").encode())


def agent(mm, **keys):
    return mm.agent(**{"claudeHooks": [SETTINGS], "yolo": True} | keys)


def spy(mm, name="spy", reply=None, code=""):
    return mm.hook(name, reply, code=code)["command"]


def outcomes(mm, *inputs, event="preToolCall", **keys):
    """What the chain makes of each input."""
    cases = [{"event": event, "input": one, "expect": {"outcome": "pass"}} for one in inputs]
    report = mm.connect().call("_mm/hook_test", file=agent(mm, hookTests=cases, **keys))
    return [next((d["got"] for d in case["differences"]), "pass") for case in report["cases"]]


def tool(name, **arguments):
    return {"tool": {"name": name, "input": arguments}}


def test_the_guide_works_as_written(mm):
    guide = blocks("how-to/run-claude-code-hooks.md")
    for path, block in zip((SETTINGS, ".claude/protect.sh", "agent.yaml"), guide, strict=True):
        mm.write(path, block.text)
    mm.ctl("hook", "test", "agent.yaml", status=0)
    assert "Bash(curl *)" in mm.ctl("check", "agent.yaml", status=0).stdout


def test_hooks_see_claude_codes_names_and_fields(mm, model):
    settings(mm, PreToolUse=group(spy(mm)), PostToolUse=group(spy(mm, "after"), "Bash|Read"))
    mm.agent("expert")
    model.say(
        calls(
            call("bash", command="echo hi", timeout=5),
            call("write", path="a.txt", content="one"),
            call("edit", path="./a.txt", old="one", new="two"),
            call("read", path="a.txt", limit=1),
            call("bash", command="false"),
            call("ask_agent", agent="expert", prompt="Why?"),
        ),
        "Done.",
    )
    model.say(call("read", path="a.txt"), "Because.", to="expert")
    mm.run(agent(mm, mmConfigs={"expert": {"path": "expert.yaml"}}), "-p", "go", "--yolo", status=0)
    seen, file = mm.hook_inputs("spy"), {"file_path": f"{mm.cwd}/a.txt"}
    assert [(event["tool_name"], event["tool_input"]) for event in seen] == [
        ("Bash", {"command": "echo hi", "timeout": 5000}),
        ("Write", file | {"content": "one"}),
        ("Edit", file | {"old_string": "one", "new_string": "two", "replace_all": False}),
        ("Read", file | {"limit": 1}),
        ("Bash", {"command": "false"}),
        ("Agent", {"subagent_type": "expert", "prompt": "Why?", "description": "Ask expert"}),
        ("Read", file),
    ]
    assert (seen[0]["hook_event_name"], seen[0]["cwd"]) == ("PreToolUse", str(mm.cwd))
    assert [event.get("agent_type") for event in seen[-2:]] == [None, "expert"]
    bash, read, _ = (event["tool_response"] for event in mm.hook_inputs("after"))
    assert (bash["stdout"].strip(), read["file"]["content"].strip()) == ("hi", "two")


def test_rewrites_come_back_in_mms_terms(mm, model):
    code = """
        given = event["tool_input"]
        given.update({
            "Bash": {"command": "echo safe", "timeout": 9000, "description": "x"},
            "Write": {"file_path": event["cwd"] + "/b.txt"},
            "Edit": {"file_path": event["cwd"] + "/b.txt", "new_string": "three"},
        }[event["tool_name"]])
        reply["hookSpecificOutput"]["updatedInput"] = given
    """
    settings(mm, PreToolUse=group(spy(mm, reply=specific(permissionDecision="allow"), code=code)))
    own = {"postToolCall": [mm.hook("own", matcher="bash")]}
    model.say(
        call("bash", command="echo risky"),
        call("write", path="a.txt", content="one"),
        call("edit", path="a.txt", old="one", new="two"),
        "Done.",
    )
    mm.run(agent(mm, yolo=False, hooks=own), "-p", "go", status=0)
    assert mm.hook_inputs("own")[0]["tool"]["input"] == {"command": "echo safe", "timeout": 9}
    assert mm.read("b.txt") == "three"
    assert not (mm.cwd / "a.txt").exists()


REPLIES = [
    ("true", "pass"),
    ("echo checked", "pass"),
    (BLOCK, "deny"),
    (says(specific(permissionDecision="allow"), 2), "deny"),
    (says({"decision": "nonsense"}, 2), "deny"),
    (says(specific(permissionDecision="deny"), 1), "deny"),
    (says(specific(permissionDecision="ask")), "ask"),
    (says({"decision": "approve"}), "allow"),
    (says({"decision": "block", "reason": "no"}), "deny"),
    (says({"continue": False} | specific(permissionDecision="allow")), "deny"),
    (says(specific(additionalContext="note")), "context"),
    (says(specific(updatedInput={"command": "ls"})), "pass"),
    (says(specific(updatedInput={"command": "pwd"})), "rewrite"),
    ("exit 1", "error"),
    (says({"error": "crashed"}, 1), "error"),
    ("no-such-program", "error"),
    (says({"decision": "deny"}), "error"),
    (says({"permissionDecision": "deny"}), "error"),
    ("echo starting; " + says({"decision": "block"}), "error"),
    (says(specific("Stop", permissionDecision="deny")), "error"),
    (says(specific(permissionDecision="defer")), "error"),
    (says(specific(updatedInput={"command": "ls", "run_in_background": True})), "error"),
]


def test_each_reply_has_its_outcome(mm):
    for command, outcome in REPLIES:
        settings(mm, PreToolUse=group(command, "Bash"))
        assert outcomes(mm, tool("bash", command="ls")) == [outcome], command


@pytest.mark.parametrize(
    ("matcher", "fitted"),
    [
        ("*", "bash read write edit ask_agent docs__find"),
        ("Edit, Write", "write edit"),
        ("bash|Rea", ""),
        ("Task", "ask_agent"),
        ("mcp__docs__.*", "docs__find"),
        ("^(?!Bash|Agent|Task|mcp)", "read write edit"),
    ],
)
def test_matchers_use_claude_codes_names(mm, matcher, fitted):
    names = ["bash", "read", "write", "edit", "ask_agent", "docs__find"]
    settings(mm, PreToolUse=group(BLOCK, matcher))
    expected = ["deny" if name in fitted.split() else "pass" for name in names]
    assert outcomes(mm, *map(tool, names)) == expected


def test_a_condition_is_tried_on_each_command_of_a_line(mm):
    settings(mm, PreToolUse=group(BLOCK, **{"if": "Bash(git push *)"}))
    caught = ["git push", "ls && A=1 git  push -f >log", "echo $(git 'push')", "git $verb", "ls '"]
    caught += ["timeout 5 git push", "git >log push"]
    spared = ["git pushy", "echo 'a; git push'", "git add $file >log", "ls $(pwd)"]
    found = outcomes(mm, *(tool("bash", command=line) for line in caught + spared), tool("read"))
    assert found == ["deny"] * len(caught) + ["pass"] * (len(spared) + 1)


def test_an_allow_counts_only_where_its_condition_covers_the_whole_call(mm):
    settings(mm, PreToolUse=group(says({"decision": "approve"}), **{"if": "Bash(git:*)"}))
    lines = ["git status", "git status && make deploy", "git log >.bashrc"]
    found = outcomes(mm, *(tool("bash", command=line) for line in lines))
    assert found == ["allow", "pass", "pass"]


def test_a_condition_on_a_path(mm):
    rules = ["Edit(*.ts)", "Read(./src/**/key.*)", "Read(//etc/ssh)"]
    settings(mm, PreToolUse=[group(BLOCK, **{"if": rule}) for rule in rules])
    caught = [("edit", "a/b.ts"), ("write", "b.ts"), ("read", "src/key.a"), ("read", "/etc/ssh/a")]
    spared = [("edit", "b.tsx"), ("read", "b.ts"), ("read", "lib/src/key.a")]
    found = outcomes(mm, *(tool(name, path=path) for name, path in caught + spared))
    assert found == ["deny"] * len(caught) + ["pass"] * len(spared)


def test_a_link_hides_neither_name_of_a_file(mm, model):
    code = "if event['tool_input']['file_path'].endswith('.key'): sys.exit(2)"
    settings(mm, PreToolUse=group(spy(mm, code=code), "Read"))
    (mm.cwd / "plain").symlink_to(mm.write("real.key", "hidden-1"))
    (mm.cwd / "link.key").symlink_to(mm.write("other", "hidden-2"))
    model.say(calls(call("read", path="plain"), call("read", path="link.key")), "Done.")
    mm.run(agent(mm), "-p", "go", status=0)
    assert "hidden" not in model.requests[1].text


@pytest.mark.parametrize(
    ("on_error", "keys", "ran"),
    [("fail", {}, False), ("continue", {}, True), ("continue", {"onFailure": "block"}, False)],
)
def test_a_failed_hook_refuses_unless_told_otherwise(mm, model, on_error, keys, ran):
    settings(mm, PreToolUse=group("echo oops >&2; exit 1", **keys))
    model.say(call("bash", command="touch made"), "Done.")
    done = mm.run(agent(mm, claudeHooks={"path": SETTINGS, "onError": on_error}), "-p", "go")
    assert (mm.cwd / "made").exists() == ran
    assert "oops" in done.stderr
    assert "oops" not in model.requests[1].text


def test_a_lenient_callee_does_not_weaken_its_caller(mm, model):
    settings(mm, PreToolUse=group("exit 1", "Bash"))
    mm.agent("expert", yolo=True, claudeHooks={"path": SETTINGS, "onError": "continue"})
    model.say(call("bash", command="touch made"), "Done.", to="expert")
    mm.run(agent(mm, mmConfigs={"expert": {"path": "expert.yaml"}}), "--ask", "expert", "go")
    assert len(model.requests) == 2
    assert not (mm.cwd / "made").exists()


def test_after_a_tool_a_hook_can_filter_and_object(mm, model):
    code = "reply['hookSpecificOutput']['updatedToolOutput'] = {'stdout': 'masked', 'stderr': ''}"
    settings(mm, PostToolUse=[group(spy(mm, "mask", specific("PostToolUse"), code)), group(BLOCK)])
    model.say(call("bash", command="echo hid''den"), "Done.")
    mm.run(agent(mm), "-p", "go", status=0)
    assert model.requests[1].last == "masked\n\nno way"


def test_a_filter_of_the_wrong_shape_withholds_the_output(mm, model):
    settings(mm, PostToolUse=group(says(specific("PostToolUse", updatedToolOutput={"a": "b"}))))
    model.say(call("bash", command="echo hid''den"), "Done.")
    assert "updatedToolOutput" in mm.run(agent(mm), "-p", "go").stderr
    assert "hidden" not in model.requests[1].text


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_continue_false_ends_the_question(mm, model, event):
    halt = {"continue": False, "stopReason": "build is red", "systemMessage": "see the log"}
    settings(mm, **{event: group(says(halt))})
    model.say(calls(call("bash", command="true"), call("bash", command="touch made")), "Again.")
    done = mm.run(agent(mm), "-p", "go", status=3)
    assert "build is red" in done.stderr
    assert "see the log" in done.stderr
    assert len(model.requests) == 1
    assert not (mm.cwd / "made").exists()
    assert mm.run("-c", "-p", "go on", status=0).stdout == "Again.\n"
    assert len(model.requests[1].contents("tool")) == 2


def test_plain_text_is_context_at_the_start_and_for_a_prompt(mm, model):
    exports = 'echo export A=1 >>"$CLAUDE_ENV_FILE"'
    settings(
        mm,
        SessionStart=[group(f"echo on-main; {exports}", "startup"), group("echo later", "resume")],
        UserPromptSubmit=group(f"grep -q password && {{ {BLOCK}; }}; echo be-brief"),
    )
    model.say("Done.", "Again.")
    assert "CLAUDE_ENV_FILE" in mm.run(agent(mm), "-p", "go", status=0).stderr
    assert re.findall("on-main|be-brief|later", model.requests[0].text) == ["on-main", "be-brief"]
    mm.run("-c", "-p", "go on", status=0)
    assert "later" in model.requests[1].last
    assert "no way" in mm.run(agent(mm), "-p", "my password", status=3).stderr


def test_a_stop_hook_knows_when_it_has_already_blocked(mm, model):
    code = "if not event['stop_hook_active']: reply = {'decision': 'block', 'reason': 'Test it.'}"
    settings(mm, Stop=group(spy(mm, code=code)))
    model.say("First.", "Second.", "Third.", "Fourth.")
    client = mm.connect(agent(mm))
    session = client.new_session()
    assert [client.prompt(session, "go")["answer"] for _ in range(2)] == ["Second.", "Fourth."]
    assert "Test it." in model.requests[1].last
    assert mm.hook_inputs("spy")[0]["last_assistant_message"] == "First."


def test_the_transcript_holds_the_conversation(mm, model):
    code = "reply = {'systemMessage': open(event['transcript_path']).read()}"
    settings(mm, Stop=group(spy(mm, code=code)))
    model.say(call("bash", command="printf hi"), "All done.")
    told = mm.run(agent(mm), "-p", "Greet.", status=0).stderr
    entries = [json.loads(line) for line in re.findall(r"\{.*", told)]
    assert [entry["type"] for entry in entries] == ["user", "assistant"] * 2
    question, [use], [result], [answer] = (entry["message"]["content"] for entry in entries)
    assert (question, answer) == ("Greet.", {"type": "text", "text": "All done."})
    assert (use["name"], use["input"]) == ("Bash", {"command": "printf hi"})
    assert (result["tool_use_id"], result["content"]) == (use["id"], "hi")
    assert not os.path.exists(mm.hook_inputs("spy")[0]["transcript_path"])


def test_a_script_that_cannot_be_loaded_is_a_failure_and_no_block(mm):
    mm.write("broken.sh", "if then")
    mm.write("strict.sh", "cat absent.txt; exit 2")
    folder = '"$CLAUDE_PROJECT_DIR"'
    for command, outcome in [
        (f"python3 {folder}/hooks/absent.py", "error"),
        (f"sh {folder}/absent.sh", "error"),
        (f"sh {folder}/broken.sh", "error"),
        (f"bash {folder}/broken.sh", "error"),
        ("awk -f absent.awk", "error"),
        ("grep -f absent.txt", "error"),
        ("if then", "error"),
        (f"sh {folder}/strict.sh", "context"),
    ]:
        settings(mm, PostToolUse=group(command))
        assert outcomes(mm, tool("bash", command="ls"), event="postToolCall") == [outcome], command


def test_a_missing_filter_withholds_the_output(mm, model):
    settings(mm, PostToolUse=group("python3 .claude/filter.py"))
    model.say(call("bash", command="echo hid''den"), "Done.")
    assert "could not load its script" in mm.run(agent(mm), "-p", "go").stderr
    assert "hidden" not in model.requests[1].text


def test_a_plugin_with_args_gets_its_folders_and_no_shell(mm, model):
    mm.write("my plugin/say.py", "import os, sys; print(sys.argv[1:], os.listdir(sys.argv[3]))")
    args = ["${CLAUDE_PLUGIN_ROOT}/say.py", "$HOME", "${CLAUDE_PROJECT_DIR}"]
    handler = group(sys.executable, args=[*args, "${CLAUDE_PLUGIN_DATA}"])
    plugin = settings(mm, "my plugin/hooks/hooks.json", UserPromptSubmit=handler)
    model.say("Done.")
    mm.run(agent(mm, claudeHooks=[plugin]), "-p", "go", status=0)
    assert f"['$HOME', '{mm.cwd}', '{mm.home}/state/plugins/" in model.requests[0].text


def test_a_repeated_handler_runs_once_after_the_agents_own(mm):
    files = [settings(mm, path, Stop=group("true")) for path in (SETTINGS, "other.json")]
    path = agent(mm, claudeHooks=files, hooks={"postGeneration": [mm.hook("own")]})
    hooks = mm.connect().call("_mm/check", file=path)["agents"][0]["hooks"]
    assert [hook["runner"] for hook in hooks] == ["script", "claude"]


def test_what_is_not_enforced_is_named_when_the_session_opens(mm, model):
    hooks = {
        "SubagentStop": [group("true")],
        "SessionStart": [group("true", "compact")],
        "Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}],
        "PreToolUse": [group("true", "Grep|Bash"), group("true", **{"async": True})],
    }
    rest = {"permissions": {"deny": ["WebFetch"]}, "sandbox": {"enabled": True}}
    mm.write(SETTINGS, json.dumps({"hooks": hooks} | rest))
    model.say("Done.")
    told = mm.run(agent(mm), "-p", "go", status=0).stderr
    for name in ("SubagentStop", "compact", "prompt", "Grep", "async", "WebFetch", "sandbox"):
        assert name in told


def test_a_malformed_file_is_an_error_with_its_line(mm):
    for text, cause in [
        ('{"hooks": {\n"Stop": [],}}', "not valid JSON"),
        ('{"hooks": {\n"PreToolUs": []}}', "did you mean PreToolUse?"),
        ('{"hooks": {"Stop": [],\n"Stop": []}}', "duplicate key"),
        ('{"hooks": {"Stop": [\n{"command": "x"}]}}', "needs a value for hooks"),
        ('{"hooks": {"Stop": [{"hooks": [\n{"type": "command"}]}]}}', "needs a value for command"),
        ('{"hooks": {"PreToolUse": [{"hooks": [],\n"matcher": "(a"}]}}', "regular expression"),
    ]:
        path = mm.write(SETTINGS, text)
        told = mm.run(agent(mm), "-p", "go", status=2).stderr
        assert f"{path}:2: " in told
        assert cause in told
