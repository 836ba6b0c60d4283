"""A hook that halts one of several calls must not confuse a later cancel."""

import json

from tests.support import Held, call, calls


def test_a_turn_can_be_cancelled_after_its_callee_was_halted(mm, model):
    halt = {"type": "command", "command": """echo '{"continue": false}'"""}
    mm.write("settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [halt]}]}}))
    expert = mm.agent("expert", claudeHooks=["settings.json"])
    client = mm.connect(mm.agent(mmConfigs={"expert": {"path": expert}}), yolo=True)
    model.say(calls(call("bash", command="true"), call("bash", command="true")), to="expert")
    model.say(call("ask_agent", agent="expert", prompt="go"), held := Held())

    session = client.new_session()
    question = client.start_prompt(session, "go")
    assert held.arrived.wait(30)
    assert "refused" in model.requests[-1].last
    client.notify("session/cancel", sessionId=session)
    assert client.result(question)["stopReason"] == "cancelled"
