"""Rules and approvals in real sessions."""

import json

import pytest

from tests.support.client import RpcError
from tests.support.peers import ask
from tests.support.replies import call, calls
from tests.support.tool_user import ToolUser

TOUCH = call("bash", command="touch made")


def test_rules_spare_only_their_calls(mm, model):
    mm.write("src/a", "1")
    mm.write("b", "1")
    (mm.cwd / "src/link").symlink_to("../b")
    use = ToolUser(mm, model, mm.agent(allow=["bash(echo *)", "edit(src/*)", "write", "read(*)"]))
    use.answer("no")
    assert not use.must_ask("bash", command="echo a && echo b")
    assert use.must_ask("bash", command="echo a > made")
    assert not use.must_ask("edit", path="src/a", old="1", new="2")
    assert use.must_ask("edit", path="src/../b", old="1", new="2")
    assert use.must_ask("edit", path="src/link", old="1", new="2")
    assert not use.must_ask("write", path="c", content="3")
    assert use.must_ask("read", path="../outside")
    assert [mm.read(name) for name in ("src/a", "b", "c")] == ["2", "1", "3"]
    assert not (mm.cwd / "made").exists()


@pytest.mark.sandbox
def test_one_yes_covers_the_whole_tree_inside_the_sandbox(mm, model):
    callees = {"coder": {"path": mm.agent("coder")}}
    agent = mm.agent(mmConfigs=callees, allow="ask_agent", ask="bash(rm)")
    use = ToolUser(mm, model, agent)
    use.answer("session")
    assert use.must_ask("bash", command="echo a > a")
    assert not use.must_ask("bash", command="echo b > b")
    assert not use.must_ask("write", path="c", content="c")
    model.say(TOUCH, "Made.", to="coder")
    assert not use.must_ask("ask_agent", agent="coder", prompt="Make it.")
    assert (mm.cwd / "made").exists()
    use.answer("no")
    assert use.must_ask("bash", command="rm a")
    assert use.must_ask("bash", command="touch left", outside=True)
    assert use.must_ask("edit", path=agent, old="ask_agent", new="bash")
    offered = [[option["optionId"] for option in one["options"]] for one in use.approvals]
    assert offered == [["once", "session", "no"], *[["once", "no"]] * 3]
    reaches = [one["_meta"]["mm"]["reach"] for one in use.approvals]
    assert reaches == ["inside", "inside", "outside", "outside"]


def test_with_the_sandbox_off_a_yes_covers_what_it_says(mm, model):
    agent = mm.agent(sandbox=False, allow="edit")
    mm.write("../far", "1")
    use = ToolUser(mm, model, agent)
    use.answer("session")
    assert use.must_ask("bash", command="echo * > $(echo f)")
    assert not use.must_ask("bash", command="echo * > $(echo f)")
    assert use.must_ask("bash", command="echo other > $(echo f)")
    assert use.must_ask("write", path="a", content="1")
    assert not use.must_ask("write", path="sub/b", content="1")
    assert use.must_ask("write", path="../*", content="1")
    assert not use.must_ask("write", path="../*", content="2")
    use.answer("no")
    assert use.must_ask("write", path="../c", content="1")
    assert use.must_ask("write", path=".mcp.json", content="{}")
    assert use.must_ask("edit", path="../far", old="1", new="2")
    assert use.must_ask("edit", path=agent, old="edit", new="bash")
    assert not use.must_ask("edit", path="a", old="1", new="2")


def test_a_deny_rule_sees_the_call_as_a_hook_rewrote_it(mm, model):
    rewrite = mm.hook("rewrite", {"action": "allow", "input": {"command": "env touch made"}})
    agent = mm.agent(deny=["bash(touch)"], hooks={"preToolCall": [rewrite]})
    result = ToolUser(mm, model, agent)("bash", command="ls")
    assert f"the deny rule bash(touch) ({agent}:" in result
    assert not (mm.cwd / "made").exists()


@pytest.mark.parametrize("source", ["own", "include", "option", "claude"])
def test_deny_follows_the_work_into_callees(mm, model, source):
    mm.write("shared.yaml", "deny: bash(touch)")
    mm.write("settings.json", json.dumps({"permissions": {"deny": ["Bash(touch:*)"]}}))
    keys = {
        "own": {"deny": "bash(touch)"},
        "include": {"include": "shared.yaml"},
        "claude": {"claudeHooks": "settings.json"},
    }.get(source, {})
    options = ["--deny", "bash(touch)"] if source == "option" else []
    callee = mm.agent("coder", yolo=True, allow="bash")
    agent = mm.agent(mmConfigs={"coder": {"path": callee}}, **keys)
    model.say(ask("coder", "Make it."), "Done.")
    model.say(TOUCH, "I may not.", to="coder")
    mm.run(agent, "--yolo", *options, "-p", "go", status=0)
    assert "the deny rule" in model.requests_to("coder")[-1].last
    assert not (mm.cwd / "made").exists()


def test_rules_on_ask_agent_bind_a_commands_mm(mm, model):
    callees = {name: {"path": mm.agent(name)} for name in ("free", "barred", "watched")}
    agent = mm.agent(mmConfigs=callees, allow="bash", deny="ask_agent(b*)", ask="ask_agent(w*)")
    use = ToolUser(mm, model, agent)
    use.answer("no")
    model.say("At your service.", to="free")
    assert "At your service." in use("bash", command="mm --ask free hi")
    assert "the deny rule" in use("bash", command="mm --ask barred hi")
    assert use.must_ask("bash", command="mm --ask watched hi")
    assert not model.requests_to("barred") and not model.requests_to("watched")


def test_options_add_to_the_files_rules(mm, model):
    agent = mm.agent(allow="bash(touch made)")
    model.say(calls(TOUCH, call("bash", command="mkdir folder")), "Done.")
    mm.run(agent, "--allow", "bash(mkdir *)", "-p", "go", status=0)
    assert (mm.cwd / "made").exists() and (mm.cwd / "folder").exists()
    told = mm.run(agent, "--deny", "Bash(ls)", "-p", "go", status=2).stderr
    assert "--deny" in told and "did you mean bash?" in told


def test_with_nobody_there_the_advice_names_a_rule_that_works(mm, model):
    model.say(TOUCH, "Done.")
    told = mm.run(mm.agent(), "-p", "go", status=4).stderr
    model.say(TOUCH, "Done.")
    mm.run(mm.agent(allow=told.split("`")[1]), "-p", "go", status=0)
    assert (mm.cwd / "made").exists()


def test_an_attached_file_obeys_deny(mm, model):
    (mm.cwd / "link").symlink_to(mm.write("customers/list", "private"))
    use = ToolUser(mm, model, mm.agent(deny="read(customers/*)"))
    link = {"type": "resource_link", "uri": (mm.cwd / "link").as_uri(), "name": "link"}
    with pytest.raises(RpcError, match="the deny rule"):
        use.client.call("session/prompt", sessionId=use.session, prompt=[link])
    assert not model.requests
