"""`limits`, counted over a whole tree."""

import json
import threading
import time

import pytest

from tests.support import Answer, Held, Raw, call, calls, http_error, sse, wait_until
from tests.support.bounds import warm_up
from tests.support.docs import blocks
from tests.support.peers import SDK_AGENT, ask, joining, local, remote


def result_of(mm, *arguments, status):
    return json.loads(mm.run(*arguments, "--json", status=status).stdout)


def front(mm, limits, **experts):
    callees = {"expert": local(mm, "expert", yolo=True, **experts)}
    return mm.agent(yolo=True, limits=limits, mmConfigs=callees)


def busywork(_):
    return call("bash", command="true")


@pytest.mark.parametrize(
    "limits, message",
    [
        ({"tokens": 40}, "agent reached its tokens limit: 45 used of 40 (limits.tokens)"),
        ({"steps": 3}, "agent reached its steps limit: 3 used of 3 (limits.steps)"),
    ],
)
def test_a_callee_spends_its_callers_budget_and_cannot_raise_it(mm, model, limits, message):
    model.say(ask("expert"))
    model.always(busywork, to="expert")
    agent = front(mm, limits)
    mm.agent("expert", yolo=True, limits=dict.fromkeys(limits, 9999))
    result = result_of(mm, agent, "-p", "go", status=1)
    assert (result["answer"], result["error"], len(model.requests)) == (None, message, 3)
    spent = {name: usage["inputTokens"] for name, usage in result["usage"]["agents"].items()}
    assert (spent, result["usage"]["inputTokens"]) == ({"agent": 10, "expert": 20}, 30)


@pytest.mark.parametrize("limits", [{"tokens": 20}, {"steps": 2}, {"seconds": 0.3}])
def test_a_callee_can_tighten_it_and_its_caller_goes_on(mm, model, limits):
    model.say(ask("expert"), "It gave up.")
    model.always(Held() if "seconds" in limits else busywork, to="expert")
    agent = front(mm, {})
    mm.agent("expert", yolo=True, limits=limits)
    assert mm.run(agent, "-p", "go", status=0).stdout == "It gave up.\n"
    assert f"expert reached its {next(iter(limits))} limit" in model.requests_to("agent")[1].last


def test_each_question_has_a_budget_of_its_own(mm, model):
    model.always("Yes.")
    client = mm.connect(mm.agent(limits={"tokens": 1, "steps": 1}))
    session = client.new_session()
    assert [client.prompt(session, "go")["status"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "limits, left", [({"relays": 2}, 2), ({"steps": 4}, 3), ({"tokens": 15}, 0)]
)
def test_parallel_relays_share_it_exactly(mm, model, limits, left):
    model.say(calls(*(ask("expert") for _ in range(5))))
    model.always("Done.")
    assert f"(limits.{next(iter(limits))})" in mm.run(front(mm, limits), "-p", "go").stderr
    assert len(model.requests_to("expert")) == left


def spend_beside(model, held):
    """Two parallel relays: one waits for `held`, while the other uses 1,000 tokens."""

    def reply(request):
        if request.last == "slow":
            return held
        held.arrived.wait()
        return Answer("Done.", usage=(90_000, 10_000))

    model.say(calls(ask("expert", "slow"), ask("expert", "costly")))
    model.always(reply, to="expert")


def test_no_request_starts_once_a_parallel_relay_has_spent_it(mm, model):
    slow = Held(busywork)
    spend_beside(model, slow)
    callees, hooks = {"expert": local(mm, "expert", yolo=True)}, {"postAsk": [mm.hook("after")]}
    agent = mm.agent(yolo=True, limits={"tokens": 100_000}, mmConfigs=callees, hooks=hooks)
    process = mm.spawn("mm", agent, "-p", "go")
    wait_until(lambda: mm.hook_inputs("after"))
    slow.release()
    assert (process.wait(), len(model.requests)) == (1, 3)


@pytest.mark.parametrize("depth, requests", [(0, 0), (1, 2), (5, 10)])
def test_depth_is_the_top_agents_to_set(mm, model, depth, requests):
    agent = front(mm, {"depth": depth}, mmConfigs={"expert": {"path": "expert.yaml"}})
    model.always(lambda request: request.last if request.contents("tool") else ask("expert"))
    done = mm.run(agent, "--ask", "expert", "go")
    assert f"agent reached its depth limit: {depth} used of {depth}" in done.stdout + done.stderr
    assert len(model.requests) == requests


def test_seconds_end_the_whole_tree_and_the_cut_request_is_estimated(mm, model):
    warm_up(mm, model)
    held = Held()
    model.say(ask("expert"))
    model.say(held, to="expert")
    result = result_of(mm, front(mm, {"seconds": 3}), "-p", "go", status=1)
    assert result["error"] == "agent reached its seconds limit: 3 used of 3 (limits.seconds)"
    assert result["usage"]["agents"]["expert"]["estimated"]
    wait_until(held.abandoned.is_set)


def test_seconds_stop_while_the_user_is_asked_further_down(mm, model):
    warm_up(mm, model)
    agent = mm.agent(limits={"seconds": 3}, mmConfigs={"expert": local(mm, "expert")})
    model.say(busywork, "Done.", to="expert")
    client = mm.connect(agent)
    yes = {"outcome": {"outcome": "selected", "optionId": "once"}}
    client.on_request = lambda *_: time.sleep(3.2) or yes
    assert client.prompt(client.new_session(), "/ask-expert go")["answer"] == "Done."


def test_it_holds_on_a_server_that_reports_no_usage(mm, model):
    model.always(lambda _: Answer(calls=busywork(_).calls, usage=None))
    result = result_of(mm, mm.agent(yolo=True, limits={"tokens": 2000}), "-p", "go", status=1)
    assert "tokens limit" in result["error"]
    assert result["usage"]["estimated"]
    assert 1 < len(model.requests) < 10


def test_failed_requests_are_counted(mm, model):
    model.always(lambda _: ask("expert", "word " * 600), to="agent")
    model.always(http_error(400), to="expert")
    result = result_of(mm, front(mm, {"tokens": 1000}), "-p", "go", status=1)
    assert result["usage"]["agents"]["expert"]["inputTokens"] >= 1000
    assert len(model.requests) == 2


def test_what_a_cancelled_request_had_streamed_is_counted(mm, model):
    over = threading.Event()

    def pieces():
        yield "word " * 60
        over.wait()

    model.say(Answer(pieces()))
    client = mm.connect(mm.agent())
    session = client.new_session()
    turn = client.start_prompt(session, "go")
    client.wait_for(lambda _: client.streamed())
    client.notify("session/cancel", sessionId=session)
    usage = client.result(turn)["_meta"]["mm"]["usage"]
    over.set()
    assert (usage["outputTokens"], usage["estimated"]) == (100, True)


def test_an_acp_agent_is_estimated_and_stopped_between_its_calls(mm):
    agent = mm.agent(limits={"tokens": 1000}, mmConfigs={"coder": {"command": SDK_AGENT}})
    result = result_of(mm, agent, "--ask", "coder", "toil", status=1)
    assert "agent reached its tokens limit" in result["error"]
    usage = result["usage"]["agents"]["coder"]
    assert (usage["inputTokens"] >= 1000, usage["estimated"]) == (True, True)


def test_the_guide_works_as_written(mm, model):
    front, expert, command, message = (block.text for block in blocks("how-to/set-a-budget.md"))
    mm.write("front.yaml", front)
    mm.write("expert.yaml", expert)
    model.say(Answer(calls=ask("expert").calls, usage=(400, 50)), to="any")
    model.say(Answer("A long survey.", usage=(1200, 19000)), to="any")
    done = mm.command("sh", "-c", command, env={"MM_MODEL": "openai/any"}, status=1)
    assert done.stderr.endswith(message)
    assert list(json.loads(done.stdout)["usage"]["agents"]) == ["front", "expert"]


def test_no_retry_starts_once_a_parallel_relay_has_spent_it(mm, model):
    overloaded = Held(http_error(503))
    spend_beside(model, overloaded)
    callees, hooks = {"expert": local(mm, "expert")}, {"postAsk": [mm.hook("after")]}
    agent = mm.agent(yolo=True, limits={"tokens": 100_000}, mmConfigs=callees, hooks=hooks)
    process = mm.spawn("mm", agent, "-p", "go")
    wait_until(lambda: mm.hook_inputs("after"))
    overloaded.release()
    assert (process.wait(), len(model.requests)) == (1, 3)


def test_a_stream_that_breaks_off_is_counted_before_it_is_sent_again(mm, model):
    model.always(Raw(sse({"choices": [{"delta": {"content": "word " * 600}}]}), broken=True))
    result = result_of(mm, mm.agent(limits={"tokens": 1000}), "-p", "go", status=1)
    assert "tokens limit" in result["error"]
    assert (result["usage"]["outputTokens"], len(model.requests)) == (1000, 1)


@pytest.mark.parametrize("limit, each", [(1000, 1000), (100_000, 20_000)])
def test_parallel_callees_overshoot_by_about_one_request(mm, model, limit, each):
    model.say(calls(*(ask("expert") for _ in range(40))))
    model.always(Answer("Done.", usage=(each - 100, 100)), to="expert")
    usage = result_of(mm, front(mm, {"tokens": limit}), "-p", "go", status=1)["usage"]
    assert limit <= usage["inputTokens"] + usage["outputTokens"] <= limit + each + 100


@pytest.mark.parametrize("kind", [joining, remote])
def test_parallel_command_callees_wait_for_room_too(mm, model, kind):
    model.say(calls(*(ask("expert") for _ in range(3))))
    model.always(Answer("Done.", usage=(900, 100)), to="expert")
    agent = mm.agent(yolo=True, limits={"tokens": 1000}, mmConfigs={"expert": kind(mm, "expert")})
    mm.run(agent, "-p", "go", status=1)
    assert len(model.requests_to("expert")) == 1
