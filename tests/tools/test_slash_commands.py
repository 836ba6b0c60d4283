"""Skills as `/NAME`, and what `/reload` does to tools."""

from tests.support import is_running, wait_until
from tests.support.bounds import odd_server
from tests.support.tool_user import ToolUser


def write_skill(mm, name, *fields, body="The body."):
    header = "\n".join([f"name: {name}", "description: Does things.", *fields])
    return mm.write(f".agents/skills/{name}/SKILL.md", f"---\n{header}\n---\n{body}\n")


def offered(use):
    use.request()
    commands = use.client.updates("available_commands_update")[-1]["availableCommands"]
    return [(command["name"], (command["input"] or {}).get("hint")) for command in commands]


def test_a_skill_is_a_question_that_passes_the_hooks(mm, model):
    body = "Deploy $ARGUMENTS now."
    file = write_skill(mm, "deploy", "disable-model-invocation: true", body=body)
    agent = mm.agent(hooks={"preGeneration": [mm.hook("log")]})
    model.always("done")
    assert mm.run(agent, "-p", "/deploy to staging", status=0).stdout == "done\n"
    sent = model.requests[0].last
    assert "Deploy to staging now." in sent
    assert str(file.parent) in sent
    assert "description:" not in sent
    assert mm.hook_inputs("log")[0]["prompt"] == sent
    client = mm.connect(agent)
    data = {"prompt": [{"type": "text", "text": "/deploy"}], "_meta": {"mm": {"literal": True}}}
    client.call("session/prompt", sessionId=client.new_session(), **data)
    assert "Deploy" not in model.requests[1].text


def test_skills_are_offered_and_mms_own_commands_win(mm, model):
    write_skill(mm, "review", "argument-hint: [file]")
    write_skill(mm, "background", "user-invocable: false")
    write_skill(mm, "usage")
    use = ToolUser(mm, model, mm.agent())
    commands = offered(use)
    assert ("review", "[file]") in commands
    assert [each for each in commands if each[0] in ("usage", "background")] == [("usage", None)]
    assert "tokens" in use.client.prompt(use.session, "/usage")["answer"]
    model.say("done")
    use.client.prompt(use.session, "/background")
    assert model.requests[-1].last == "/background"


def test_reload_finds_new_skills_and_restarts_mcp_servers(mm, model):
    agent = mm.agent(yolo=True, mcpServers={"s": odd_server()})
    use = ToolUser(mm, model, agent)
    pid = use("s__pid")
    write_skill(mm, "review")
    use.client.prompt(use.session, "/reload")
    assert ("review", "details") in offered(use)
    assert int(use("s__pid")) != int(pid)
    wait_until(lambda: not is_running(pid))
