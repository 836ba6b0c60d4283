"""The slash commands that the daemon runs. `/compact` is in `test_compaction.py`."""

import pytest

from tests.support import Answer, RpcError, call


def chat(mm, file, **hello):
    client = mm.connect(file, **hello)
    session = client.new_session()
    return client, lambda text: client.prompt(session, text)["answer"]


def test_model_shows_and_changes_the_model_and_keeps_the_conversation(mm, model):
    _, say = chat(mm, mm.agent())
    model.always("Noted.")
    say("One.")
    assert say("/model") == "The model is openai/agent."
    with pytest.raises(RpcError, match="nonsense"):
        say("/model nonsense")
    assert say("/model openai/other") == "The model is openai/other."
    say("/reload")
    say("Two.")
    assert model.requests_to("other")[0].contents("user") == ["One.", "Two."]


def test_hooks_lists_the_chain_with_its_origins(mm):
    assert chat(mm, mm.agent())[1]("/hooks") == "There are no hooks."
    hooks = {
        "postToolCall": [mm.hook("filter")],
        "preToolCall": [mm.hook("guard", matcher="^bash$")],
    }
    first, second = chat(mm, mm.agent(hooks=hooks))[1]("/hooks").splitlines()
    assert first.startswith("- preToolCall `^bash$`: `guard`, from ") and "agent.yaml:" in first
    assert second.startswith("- postToolCall: `filter`")


def test_usage_adds_up_each_agent(mm, model):
    _, say = chat(mm, mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}}))
    assert say("/usage") == "No tokens have been used yet."
    model.say(call("ask_agent", agent="expert", prompt="Well?"), Answer("Done.", usage=(1200, 3)))
    model.say(Answer("Yes.", usage=None), to="expert")
    say("Go.")
    first, second = say("/usage").splitlines()
    assert first == "- agent: 1,210 tokens in, 8 out"
    assert second.startswith("- expert: ") and second.endswith(", estimated")


def test_reload_takes_in_edits_and_keeps_the_conversation(mm, model):
    client, say = chat(mm, mm.agent(systemPrompt="Old."))
    model.always("Noted.")
    callees, hooks = {"expert": {"path": mm.agent("expert")}}, {"preGeneration": [mm.hook("new")]}
    mm.agent(systemPrompt="New.", mmConfigs=callees, hooks=hooks)
    say("One.")
    assert say("/reload").startswith("Reloaded")
    say("Two.")
    assert [request.system.split()[0] for request in model.requests] == ["Old.", "New."]
    assert model.requests[-1].contents("user") == ["One.", "Two."]
    assert [event["prompt"] for event in mm.hook_inputs("new")] == ["Two."]
    commands = client.updates("available_commands_update")[-1]["availableCommands"]
    assert commands[0]["name"] == "ask-expert"


def test_a_reload_that_fails_keeps_the_guards(mm):
    guard = mm.hook("guard", {"action": "deny", "reason": "still here"})
    client, say = chat(mm, mm.agent(hooks={"preGeneration": [guard]}))
    mm.agent(hoks={})
    with pytest.raises(RpcError, match="hoks"):
        say("/reload")
    assert say("Hello.") is None and "still here" in client.streamed()


def test_only_a_whole_known_name_is_a_command(mm, model):
    _, say = chat(mm, mm.agent())
    model.always("A question.")
    for text in ("/etc/hosts is what?", "/", "/models", "Try /model"):
        assert (say(text), model.requests[-1].last) == ("A question.", text)
    with pytest.raises(RpcError, match="/usage takes nothing after it"):
        say("/usage please")
