"""Whatever the hooks of a chain reply, the rules of the chain hold."""

import json
import shlex

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import call

CRASH = "crash"
replies = st.fixed_dictionaries(
    {},
    optional={
        "action": st.sampled_from(["deny", "ask", "allow", "allow"]),
        "input": st.sampled_from([{"command": f"echo ran-{letter}"} for letter in "abc"]),
        "context": st.sampled_from(["note-1", "note-2"]),
    },
)
chains = st.lists(st.tuples(replies | st.just(CRASH), st.booleans()), max_size=5)


def declare(reply, skipped_on_error):
    line = "exit 1" if reply == CRASH else f"echo {shlex.quote(json.dumps(reply))}"
    return {"command": line, "onError": "continue" if skipped_on_error else "fail"}


@settings(
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(chain=chains, yolo=st.booleans())
def test_the_rules_of_the_chain(mm, model, chain, yolo):
    client = mm.connect(mm.agent(yolo=yolo, hooks={"preToolCall": [declare(*h) for h in chain]}))
    client.approve()
    model.say(call("bash", command="echo ran-a"), "Done.")
    runs = client.prompt(client.new_session(), "go")["hooks"]
    result, asked = model.requests[-1].last, client.params_of("session/request_permission")
    client.close()

    stops = [not skip if r == CRASH else r.get("action") == "deny" for r, skip in chain]
    if any(stops):
        assert len(runs) == stops.index(True) + 1
        assert "ran-" not in result and not asked
        return
    answered = [reply for reply, _ in chain if reply != CRASH]
    commands = ["echo ran-a"]
    for reply in answered:
        commands.append(reply.get("input", {"command": commands[-1]})["command"])
    contexts = [reply["context"] for reply in answered if "context" in reply]
    assert result.split() == [commands[-1].split()[1], *contexts]

    actions = [reply.get("action") for reply in answered]
    allowed = any(a == "allow" and len(set(commands[i + 1 :])) == 1 for i, a in enumerate(actions))
    assert bool(asked) == ("ask" in actions or not (yolo or allowed))
    assert all(request["toolCall"]["title"] == commands[-1] for request in asked)
