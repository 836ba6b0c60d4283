"""What a turn leaves in the conversation, however it ends."""

import json
import signal
import threading
from pathlib import Path

import pytest

from tests.support import Answer, Held, RpcError, call, calls, http_error, wait_until
from tests.support.conversations import fault_in
from tests.support.peers import ask, local

DELETE = "Delete the backups."
SECRET = "hunter2-dummy"
MASK = f"reply = {{FIELD: event[FIELD].replace({SECRET!r}, '[hidden]')}}"


def masking(mm, field):
    return mm.hook("mask", code=MASK.replace("FIELD", repr(field)))


def cancel(client, session, turn):
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["stopReason"] == "cancelled"


def next_request(mm, model, client, session, resumed):
    """Ask once more, in the open session or in a new daemon, and return what the model got."""
    model.say("Fine.")
    if resumed:
        mm.stop_daemon()
        mm.run("--resume", session, "-p", "Next.", status=0)
    else:
        client.prompt(session, "Next.")
    assert fault_in(model.requests[-1].messages) is None
    return model.requests[-1]


both_ways = pytest.mark.parametrize("resumed", [False, True], ids=["open", "resumed"])


@both_ways
def test_a_question_cancelled_before_its_reply_is_taken_back(mm, model, resumed):
    client = mm.connect(mm.agent())
    model.say(held := Held())
    turn = client.start_prompt(session := client.new_session(), DELETE)
    wait_until(held.arrived.is_set)
    cancel(client, session, turn)
    assert next_request(mm, model, client, session, resumed).contents("user") == ["Next."]


def test_a_question_that_the_daemon_died_on_is_taken_back(mm, model):
    client = mm.connect(mm.agent())
    model.say(held := Held())
    client.start_prompt(session := client.new_session(), DELETE)
    wait_until(held.arrived.is_set)
    client.call("_mm/trace", sessionId=session)  # has it stored
    mm.stop_daemon(signal.SIGKILL)
    assert next_request(mm, model, client, session, True).contents("user") == ["Next."]


@both_ways
def test_a_turn_cancelled_in_a_call_is_marked_as_cancelled(mm, model, resumed):
    client = mm.connect(mm.agent(yolo=True))
    model.say(call("bash", command="touch started; sleep 60"))
    turn = client.start_prompt(session := client.new_session(), DELETE)
    wait_until((mm.cwd / "started").exists)
    cancel(client, session, turn)
    result, mark, question = next_request(mm, model, client, session, resumed).messages[-3:]
    assert (result["role"], mark["role"], question["content"]) == ("tool", "assistant", "Next.")
    assert "cancelled" in mark["content"]


@both_ways
def test_an_answer_cancelled_midway_is_kept_and_marked(mm, model, resumed):
    def words():
        yield "First I would"
        over.wait(30)

    client, over = mm.connect(mm.agent()), threading.Event()
    model.say(Answer(words()))
    turn = client.start_prompt(session := client.new_session(), DELETE)
    client.wait_for(lambda _: client.streamed())
    cancel(client, session, turn)
    over.set()
    (said,) = next_request(mm, model, client, session, resumed).contents("assistant")
    assert said.startswith("First I would") and "cancelled" in said


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_a_question_that_the_server_refuses_is_taken_back(mm, model, status):
    client = mm.connect(mm.agent())
    model.always(lambda sent: http_error(status, "FILTERED") if "Bad." in sent.text else "Fine.")
    client.prompt(session := client.new_session(), "Good.")
    with pytest.raises(RpcError, match="FILTERED") as failure:
        client.prompt(session, "Bad.")
    assert failure.value.data["errorKind"] == "model"
    assert client.prompt(session, "Next.")["answer"] == "Fine."
    assert client.prompt(session, "/compact")["status"] == 0


def test_a_tool_result_that_the_server_refuses_is_left_out(mm, model):
    mm.write("page.txt", "OFFENSIVE")
    client = mm.connect(mm.agent())
    model.say(call("read", path="page.txt"))
    model.always(lambda sent: http_error(400, "FILTERED") if "OFFENSIVE" in sent.text else "Fine.")
    with pytest.raises(RpcError, match="FILTERED"):
        client.prompt(session := client.new_session(), "Read it.")
    assert client.prompt(session, "Next.")["answer"] == "Fine."
    assert "left out" in model.requests[-1].contents("tool")[0]


def steered(client, session, model):
    model.say(call("bash", command="touch began; until [ -e go ]; do sleep 0.01; done"))
    turn = client.start_prompt(session, "Wait.")
    wait_until(Path(client.cwd, "began").exists)
    client.call("_mm/steer", sessionId=session, text="OFFENSIVE")
    Path(client.cwd, "go").touch()
    client.result(turn)


def typed_command(client, session, model):
    client.call("_mm/shell", sessionId=session, command="cat page.txt")
    client.prompt(session, "So?")


def typed_relay(client, session, model):
    model.say("OFFENSIVE", to="expert")
    client.prompt(session, "/ask-expert Why?")
    client.prompt(session, "So?")


def cancelled_calls(client, session, model):
    model.say(calls(call("read", path="page.txt"), call("bash", command="touch began; sleep 99")))
    turn = client.start_prompt(session, "Look.")
    wait_until(Path(client.cwd, "began").exists)
    cancel(client, session, turn)
    client.prompt(session, "So?")


@pytest.mark.parametrize("wording", ["FILTERED", "no"])
@pytest.mark.parametrize("way_in", [steered, typed_command, typed_relay, cancelled_calls])
def test_no_refused_text_ends_a_conversation(mm, model, way_in, wording):
    mm.write("page.txt", "OFFENSIVE")
    hooks = {"sessionStart": [mm.hook("rules", {"context": "House rules."})]}
    client = mm.connect(mm.agent(yolo=True, hooks=hooks, mmConfigs={"expert": local(mm, "expert")}))
    model.always(lambda sent: http_error(400, wording) if "OFFENSIVE" in sent.text else "Fine.")
    with pytest.raises(RpcError, match="400"):
        way_in(client, session := client.new_session(), model)
    assert client.prompt(session, "Next.")["answer"] == "Fine."
    assert "House rules." in next_request(mm, model, client, session, True).text


def test_a_typed_command_passes_the_filter_for_questions(mm, model):
    client = mm.connect(mm.agent(hooks={"preGeneration": [masking(mm, "prompt")]}))
    line = f"KEY={SECRET}; echo ${{#KEY}}"
    client.call("_mm/shell", sessionId=(session := client.new_session()), command=line)
    sent = next_request(mm, model, client, session, False).last
    assert f"KEY=[hidden]; echo ${{#KEY}}\n\n{len(SECRET)}" in sent
    assert mm.stored(SECRET.encode()) == []


def test_a_cut_off_summary_replaces_nothing(mm, model):
    client = mm.connect(mm.agent())
    model.say("The code is 4711.")
    client.prompt(session := client.new_session(), "What is the code?")
    model.always(Answer("The user asked", cut_off=True))
    with pytest.raises(RpcError, match="summary was cut off"):
        client.prompt(session, "/compact")
    assert "4711" in next_request(mm, model, client, session, False).text


def test_with_context_sends_the_summary(mm, model):
    client = mm.connect(mm.agent(yolo=True, mmConfigs={"expert": local(mm, "expert")}))
    model.say("Noted.", "The project is Kestrel.", ask("expert", with_context=True), "Done.")
    model.say("Yes.", to="expert")
    session = client.new_session()
    for prompt in ("We call it Kestrel.", "/compact", "Ask."):
        client.prompt(session, prompt)
    assert "The project is Kestrel." in model.requests_to("expert")[0].last


@both_ways
def test_session_start_context_outlasts_a_summary(mm, model, resumed):
    hook = mm.hook("rules", code="reply = {'context': 'RULES'} if event['source'] == 'new' else {}")
    client = mm.connect(mm.agent(hooks={"sessionStart": [hook]}))
    model.say("Noted.", "A summary.", "Another.")
    session = client.new_session()
    for prompt in ("One.", "/compact", "/compact"):
        client.prompt(session, prompt)
    assert next_request(mm, model, client, session, resumed).text.count("RULES") == 1


def test_session_start_context_outlasts_a_first_question_that_is_too_long(mm, model):
    small = {"provider": "openai", "name": "agent", "baseUrl": model.url, "contextWindow": 4000}
    hooks = {"sessionStart": [mm.hook("rules", {"context": "RULES"})]}
    client = mm.connect(mm.agent(model=small, hooks=hooks))
    with pytest.raises(RpcError, match="too long"):
        client.prompt(session := client.new_session(), "word " * 10_000)
    assert next_request(mm, model, client, session, False).last == "Next.\n\nRULES"


def test_hook_context_and_usage_come_back_from_the_store(mm, model):
    agent = mm.agent(hooks={"postGeneration": [mm.hook("note", {"context": "BE BRIEF"})]})
    model.always(Answer("Fine.", usage=(1200, 34)))
    mm.run(agent, "-p", "One.", status=0)
    mm.stop_daemon()
    assert "1,200 tokens in, 34 out" in mm.run("-c", "-p", "/usage", status=0).stdout
    mm.run("-c", "-p", "Two.", status=0)
    assert model.requests[-1].last == "Two.\n\nBE BRIEF"


@pytest.mark.parametrize("ran, stop_reason", [(False, "refusal"), (True, "end_turn")])
def test_refusal_is_the_stop_reason_only_of_a_dropped_turn(mm, model, ran, stop_reason):
    crash = mm.hook("check", code="if 'Secret' in event['answer']: sys.exit(1)")
    client = mm.connect(mm.agent(yolo=True, hooks={"postGeneration": [crash]}))
    model.say(*[call("bash", command="true")] * ran, "Secret.")
    result = client.prompt(session := client.new_session(), DELETE)
    assert (result["stopReason"], result["status"]) == (stop_reason, 3)
    assert (DELETE in next_request(mm, model, client, session, False).text) == ran


def test_text_beside_a_call_is_not_shown_while_a_hook_checks_answers(mm, model):
    client = mm.connect(mm.agent(yolo=True, hooks={"postGeneration": [mm.hook("check")]}))
    model.say(Answer(SECRET, call("bash", command="true").calls), "Done.")
    client.prompt(session := client.new_session(), "Go.")
    client.call("session/load", sessionId=session, cwd=client.cwd)
    client.call("_mm/show")
    assert SECRET not in json.dumps(client.received)
    assert [event["answer"] for event in mm.hook_inputs("check")] == ["Done."]


def test_a_typed_relay_joins_the_conversation_through_its_filter(mm, model):
    hooks = {"preGeneration": [masking(mm, "prompt")]}
    client = mm.connect(mm.agent(mmConfigs={"expert": local(mm, "expert")}, hooks=hooks))
    model.say(lambda sent: f"You said {sent.last}", to="expert")
    client.prompt(session := client.new_session(), f"/ask-expert Is {SECRET} good?")
    sent = next_request(mm, model, client, session, False)
    assert SECRET not in sent.text and sent.text.count("Is [hidden] good?") == 2


def test_a_typed_relay_that_the_filter_refuses_stays_out_of_the_conversation(mm, model):
    deny = mm.hook("deny", code="if 'Private' in event['prompt']: reply = {'action': 'deny'}")
    callees = {"expert": local(mm, "expert")}
    client = mm.connect(mm.agent(mmConfigs=callees, hooks={"preGeneration": [deny]}))
    model.say("Yes.", to="expert")
    result = client.prompt(session := client.new_session(), "/ask-expert Private?")
    assert result["answer"] == "Yes."
    assert next_request(mm, model, client, session, False).contents("user") == ["Next."]


def test_a_callees_server_error_passes_the_callers_filter(mm, model):
    hooks = {"postToolCall": [masking(mm, "output")]}
    agent = mm.agent(yolo=True, mmConfigs={"expert": local(mm, "expert")}, hooks=hooks)
    model.say(ask("expert"), "It failed.")
    model.say(http_error(400, f"bad value {SECRET}"), to="expert")
    done = mm.run(agent, "-p", "Go.", status=0)
    assert "bad value [hidden]" in model.requests[-1].last
    assert SECRET not in model.requests[-1].text + done.stderr


def test_a_repeated_failure_is_pointed_out_and_then_ends_the_turn(mm, model):
    model.always(lambda _: call("bash", command="cat missing.txt"))
    done = mm.run(mm.agent(yolo=True), "-p", "Go.", status=1)
    assert "repeated one failing call" in done.stderr
    assert len(model.requests) < 20 and "Do not repeat" in model.requests[-1].last


@pytest.mark.parametrize("poll", ["sleep 0; false", "echo x >> tries; wc -l tries; false", "true"])
def test_polling_goes_on(mm, model, poll):
    model.say(*(call("bash", command=poll) for _ in range(8)), "Ready.")
    mm.run(mm.agent(yolo=True), "-p", "Wait.", status=0)
    assert "Do not repeat" not in model.requests[-1].text


@pytest.mark.parametrize("empties, status", [(1, 0), (10, 1)])
def test_an_empty_reply_after_a_result_is_asked_for_again(mm, model, empties, status):
    model.say(call("bash", command="true"), *[""] * empties, "Done.")
    mm.run(mm.agent(yolo=True), "-p", "Go.", status=status)
    assert len(model.requests) == (4 if status else 3)
