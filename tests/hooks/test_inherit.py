"""`inherit: true` on `preAsk` and `postAsk`: one hook at the top covers every relay below."""

import pytest

from tests.support import call, calls
from tests.support.peers import ask, joining, local, remote

MASK = "reply = {'prompt': event['ask']['prompt'].replace('hunter2', '[masked]')}"
CHECK = "reply = {'answer': event['answer'].replace('Raw', 'Checked')}"


def tree(mm, hooks, kind=local, leaf=local):
    middle = kind(mm, "middle", yolo=True, mmConfigs={"leaf": leaf(mm, "leaf")})
    return mm.agent(mmConfigs={"middle": middle}, hooks=hooks)


@pytest.mark.parametrize(
    "kind, leaf, reply",
    [
        (local, local, ask("leaf", "hunter2")),
        (local, remote, ask("leaf", "hunter2")),
        (joining, local, ask("leaf", "hunter2")),
        (local, local, call("bash", command="mm --ask leaf hunter2")),
    ],
)
def test_it_covers_a_relay_further_down(mm, model, kind, leaf, reply):
    hooks = {
        "preAsk": [mm.hook("mask", code=MASK, inherit=True)],
        "postAsk": [mm.hook("check", code=CHECK, inherit=True)],
    }
    model.say(reply, "Done.", to="middle")
    model.say("Raw.", to="leaf")
    assert (
        mm.run(tree(mm, hooks, kind, leaf), "--ask", "middle", "go", status=0).stdout == "Done.\n"
    )
    assert model.requests_to("leaf")[0].last == "[masked]"
    assert model.requests[-1].last.strip() == "Checked."
    seen = [(event["agent"], event.get("asked")) for event in mm.hook_inputs("mask")]
    assert seen == [("agent", None), ("middle", {"depth": 1})]


def test_without_it_a_hook_sees_its_own_agents_relays_alone(mm, model):
    model.say(ask("leaf"), to="middle")
    model.always("Done.")
    hooks = {"preAsk": [mm.hook("spy")], "postAsk": [mm.hook("spy")]}
    mm.run(tree(mm, hooks), "--ask", "middle", "go", status=0)
    assert [event["ask"]["agent"] for event in mm.hook_inputs("spy")] == ["middle", "middle"]


def test_it_has_the_last_word_over_a_callees_own_hook(mm, model):
    model.say(ask("leaf"), to="middle")
    model.always("Done.")
    own = {"preAsk": [mm.hook("own", {"prompt": "hunter2"})]}
    middle = local(mm, "middle", yolo=True, mmConfigs={"leaf": local(mm, "leaf")}, hooks=own)
    hooks = {"preAsk": [mm.hook("mask", code=MASK, inherit=True)]}
    mm.run(mm.agent(mmConfigs={"middle": middle}, hooks=hooks), "--ask", "middle", "go", status=0)
    assert model.requests_to("leaf")[0].last == "[masked]"


def test_one_counter_at_the_top_is_exact_for_the_whole_tree(mm, model):
    count = "reply = {'action': 'deny'} if len(open(__file__ + '.log').readlines()) > 3 else None"
    model.say(calls(*(ask("leaf") for _ in range(5))), to="middle")
    model.always("Done.")
    hooks = {"preAsk": [mm.hook("budget", code=count, inherit=True)]}
    mm.run(tree(mm, hooks), "--ask", "middle", "go", status=0)
    assert len(model.requests_to("leaf")) == 2
