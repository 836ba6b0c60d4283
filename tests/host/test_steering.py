"""`_mm/steer`: a message for a turn that is running."""

from tests.support import Held, call, calls, wait_until
from tests.support.conversations import fault_in

CORRECTION = "Don't touch utils.py."


def steer(client, session, text=CORRECTION):
    return client.call("_mm/steer", sessionId=session, text=text)["accepted"]


def held_turn(mm, model, reply, **keys):
    client = mm.connect(mm.agent(**{"yolo": True} | keys), events=True)
    model.say(held := Held(reply))
    turn = client.start_prompt(session := client.new_session(), "Refactor.")
    wait_until(held.arrived.is_set)
    return client, session, turn, held


def test_calls_that_have_not_started_are_dropped(mm, model):
    client = mm.connect(mm.agent(yolo=True), events=True)
    first = call("bash", command="touch started; until [ -e go ]; do sleep 0.02; done; echo ran")
    model.say(calls(first, call("write", path="utils.py", content="x")), "Left alone.")
    turn = client.start_prompt(session := client.new_session(), "Refactor.")
    wait_until((mm.cwd / "started").exists)
    assert steer(client, session)
    mm.write("go", "")
    assert client.result(turn)["_meta"]["mm"]["answer"] == "Left alone."
    assert not (mm.cwd / "utils.py").exists()
    ran, dropped = model.requests[-1].contents("tool")
    assert "ran" in ran and "not run" in dropped and model.requests[-1].last == CORRECTION
    assert {"type": "steered", "text": CORRECTION} in client.params_of("_mm/event")
    assert fault_in(model.requests[-1].messages) is None


def test_a_waiting_approval_is_withdrawn(mm, model):
    client = mm.connect(mm.agent())
    client.on_request = lambda *_: None
    model.say(call("write", path="utils.py", content="x"), "Left alone.")
    turn = client.start_prompt(session := client.new_session(), "Refactor.")
    client.wait_for(lambda _: client.params_of("session/request_permission"))
    assert steer(client, session)
    assert client.result(turn)["_meta"]["mm"]["status"] == 0
    assert client.params_of("$/cancel_request") and not (mm.cwd / "utils.py").exists()


def test_a_message_during_the_last_reply_keeps_the_turn_going(mm, model):
    client, session, turn, held = held_turn(mm, model, "Done.")
    model.say("Both noted.")
    assert steer(client, session) and steer(client, session, "Nor main.py.")
    held.release()
    assert client.result(turn)["_meta"]["mm"]["answer"] == "Both noted."
    assert model.requests[-1].last == f"{CORRECTION}\n\nNor main.py."
    assert not steer(client, session)


def test_it_is_a_new_question_for_hooks_but_not_for_limits(mm, model):
    code = "reply = {'action': 'deny'} if 'no' == event['prompt'] else {'context': 'CHECKED'}"
    hooks = {"preGeneration": [mm.hook("check", code=code)]}
    client, session, turn, held = held_turn(mm, model, "Done.", hooks=hooks, limits={"steps": 2})
    model.say(call("bash", command="true"))
    assert steer(client, session, "no") and steer(client, session)
    held.release()
    assert client.result(turn)["stopReason"] == "max_turn_requests"
    assert model.requests[-1].last == f"{CORRECTION}\n\nCHECKED"


def test_a_cancelled_turn_gives_back_what_it_never_sent(mm, model):
    client, session, turn, _ = held_turn(mm, model, "Done.")
    assert steer(client, session)
    client.notify("session/cancel", sessionId=session)
    assert client.result(turn)["_meta"]["mm"]["unsent"] == [CORRECTION]
