"""Long conversations, against a server that enforces its window and a strict history."""

import json

import pytest

from tests.support import Answer, Held, RpcError, call, calls, http_error, wait_until
from tests.support.conversations import fault_in, stored_entries

WINDOW = 4000


def is_summary(request):
    return "Summarise this conversation" in request.last


class StrictServer:
    def __init__(self, model, reply=lambda request: "Noted.", *, bytes_per_token=4, tells=True):
        self.overflows, self.faults, self.summaries = 0, [], []
        self._reply, self._bytes_per_token, self._tells = reply, bytes_per_token, tells
        model.always(self)

    def __call__(self, request):
        if fault := fault_in(request.messages):
            self.faults.append(fault)
            return http_error(400, fault)
        size = int(len(json.dumps([request.messages, request.tools])) / self._bytes_per_token)
        if size > WINDOW:
            self.overflows += 1
            told = f"This model's maximum context length is {WINDOW} tokens"
            return http_error(400, told if self._tells else "context_length_exceeded")
        if is_summary(request):
            self.summaries.append(request.last)
            reply = f"SUMMARY {len(self.summaries)}. " + "gist " * 40
        else:
            reply = self._reply(request)
        reply = Answer(reply) if isinstance(reply, str) else reply
        reply.usage = size, 10
        return reply


def agent(mm, model, window=WINDOW):
    choice = {"provider": "openai", "name": "agent", "baseUrl": model.url, "contextWindow": window}
    return mm.agent(model=choice, yolo=True, tools=["bash"], systemPrompt="Work.", sandbox=False)


def chat(mm, file):
    client = mm.connect(file, events=True)
    return client, client.new_session()


def printing(size):
    return call("bash", command=f"yes output | head -c {size}")


def work_then_answer(request):
    if request.messages[-1]["role"] == "user":
        return calls(printing(900), printing(1500))
    return "An answer. " * 40


@pytest.mark.parametrize(
    ("window", "server", "overflows"),
    [
        pytest.param(WINDOW, {}, False, id="known"),
        pytest.param(None, {}, True, id="told by the error"),
        pytest.param(None, {"tells": False}, True, id="never told"),
        pytest.param(WINDOW, {"bytes_per_token": 1.3}, None, id="dense text"),
    ],
)
def test_a_conversation_ten_times_the_window_runs_to_its_end(mm, model, window, server, overflows):
    server = StrictServer(model, work_then_answer, **server)
    client, session = chat(mm, agent(mm, model, window))
    questions = [f"Question {n}. " + "detail " * 60 for n in range(52)]
    for question in questions:
        assert client.prompt(session, question)["answer"].startswith("An answer.")
        assert question in model.requests[-1].text, "the question at work stays word for word"
    assert server.faults == [] and overflows in (None, server.overflows > 0)
    assert f"SUMMARY {len(server.summaries)}." in model.requests[-1].text
    assert "SUMMARY" not in client.streamed()

    entries = stored_entries(mm, session)
    assert [entry["text"] for entry in entries if entry["type"] == "user"] == questions
    assert sum(entry["type"] == "result" for entry in entries) == 2 * len(questions)
    assert sum(len(entry.get("text", "")) for entry in entries) / 4 > 10 * WINDOW


def test_one_question_can_outgrow_the_window_many_times(mm, model):
    steps = iter([*(printing(size) for size in [3000, 5500, 29_000, 200] * 5), "Finished."])
    server = StrictServer(model, lambda request: next(steps))
    client, session = chat(mm, agent(mm, model))
    assert client.prompt(session, "THE TASK")["answer"] == "Finished."
    assert server.faults == []
    working = [request for request in model.requests if not is_summary(request)]
    assert all("THE TASK" in request.text for request in working)
    unread = [request.last for request in working if request.messages[-1]["role"] == "tool"]
    assert sum(len(text) > 5000 for text in unread) == 5, "a result that fits is read in full"


def test_a_compacted_session_resumes_as_it_was_and_loads_in_full(mm, model):
    server = StrictServer(model, work_then_answer)
    client, session = chat(mm, file := agent(mm, model))
    while not server.summaries:
        client.prompt(session, "A question.")
    before = model.requests[-1].messages
    assert any("summarised" in str(event) for event in client.params_of("_mm/event"))
    mm.stop_daemon()

    resumed = mm.connect(file)
    resumed.call("session/load", sessionId=session, cwd=resumed.cwd)
    assert resumed.streamed() == client.streamed()
    resumed.prompt(session, "Another.")
    assert model.requests[-1].messages[: len(before)] == before


def test_a_conversation_moves_to_a_much_smaller_model(mm, model):
    client, session = chat(mm, agent(mm, model, None))
    model.always("Noted.")
    for n in range(12):
        client.prompt(session, f"Question {n}. " + "detail " * 1500)
    server = StrictServer(model, tells=False)
    assert client.prompt(session, "And now?")["answer"] == "Noted."
    assert server.faults == [] and "Question 0." in server.summaries[0]


@pytest.mark.parametrize("window", [WINDOW, None])
@pytest.mark.parametrize("words", [4000, 40_000])
def test_a_question_that_cannot_fit_is_an_error_and_is_taken_back(mm, model, window, words):
    server = StrictServer(model)
    client, session = chat(mm, file := agent(mm, model, window))
    client.prompt(session, "Remember me.")
    with pytest.raises(RpcError, match="the question is too long for the model"):
        client.prompt(session, "HUGE " * words)
    client.call("session/close", sessionId=session)
    mm.run(file, "-c", "-p", "A short one.", status=0)
    assert "HUGE" not in model.requests[-1].text and server.faults == []
    assert "Remember me." in model.requests[-1].text


def test_compact_on_request(mm, model):
    server = StrictServer(model)
    client, session = chat(mm, agent(mm, model))
    assert client.prompt(session, "/compact")["answer"] == "There is nothing to summarise."
    client.prompt(session, "EARLY " * 300)
    assert client.prompt(session, "/compact")["answer"].startswith("The conversation went from")
    client.prompt(session, "Later.")
    assert "EARLY" in server.summaries[0] and "EARLY" not in model.requests[-1].text
    assert "SUMMARY 1." in model.requests[-1].text


@pytest.mark.parametrize("mishap", ["empty", "error", "cancel"])
def test_a_summary_that_goes_wrong_loses_nothing(mm, model, mishap):
    client, session = chat(mm, agent(mm, model))
    reply = {"empty": " ", "error": http_error(400), "cancel": Held()}[mishap]
    model.say("Noted.", reply, "Noted again.")
    client.prompt(session, "EARLY")
    turn = client.start_prompt(session, "/compact")
    if mishap == "cancel":
        wait_until(reply.arrived.is_set)
        client.notify("session/cancel", sessionId=session)
        assert client.result(turn)["stopReason"] == "cancelled"
    else:
        with pytest.raises(RpcError):
            client.result(turn)
    client.prompt(session, "Later.")
    assert model.requests[-1].contents("user") == ["EARLY", "Later."]
