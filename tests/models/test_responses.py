"""OpenAI's Responses API."""

import json

import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from mmd.config.values import ModelChoice
from mmd.models import framing
from mmd.models.pool import api_name
from tests.support import Answer, Call, Raw, RpcError, call, http_error, sse
from tests.support.dialects import DIALECTS
from tests.support.official_types import misfit

TRUE = Call("bash", {"command": "true"}, id="a")
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}


def message(text, id="msg_1", **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    head = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return head | {"content": content} | fields


def stream(*items, status="completed", **fields):
    done = ({"type": "response.output_item.done", "item": item} for item in items)
    response = {"status": status, "output": items, **fields}
    return Raw(sse(*done, {"type": f"response.{status}", "response": response}))


@pytest.mark.parametrize(
    ("choice", "env", "expected"),
    [
        (ModelChoice("openai", "m"), {}, "responses"),
        (ModelChoice("openai", "m", "https://eu.api.openai.com/v1"), {}, "responses"),
        (ModelChoice("openai", "m", api="chat"), {}, "chat"),
        (ModelChoice("openai", "m"), {"OPENAI_BASE_URL": "http://box/v1"}, "chat"),
        (ModelChoice("openai", "m", "https://api.openai.com.example/v1"), {}, "chat"),
    ],
)
def test_it_is_the_default_only_at_openais_own_address(choice, env, expected):
    assert api_name(choice, env) == expected


@pytest.mark.parametrize(
    ("path", "official"),
    [
        ("/v1/responses", ResponseStreamEvent),
        ("/v1/chat/completions", ChatCompletionChunk),
        ("/v1/messages", RawMessageStreamEvent),
    ],
)
def test_the_scripted_events_fit_the_official_types(path, official):
    answers = [Answer(["a", "b"], [TRUE], "hmm", details=(3, 2, 1)), Answer("a", cut_off=True)]
    body = b"".join(packet for answer in answers for packet in DIALECTS[path](answer).body)
    events = [event for event in framing.Events().feed(body) if event != b"[DONE]"]
    validate = TypeAdapter(official).validate_json
    assert len([validate(event, strict=True) for event in events]) > 5


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"max_tokens": 1}, "has no ['max_tokens']"),
        ({"tools": [{"type": "function", "name": "a", "parameters": {}}]}, "request.tools.0"),
        ({"input": [{"role": "tool", "content": ""}]}, "request.input.0"),
    ],
)
def test_a_request_that_departs_from_the_official_types_is_noticed(change, problem):
    assert problem in misfit("/v1/responses", {"model": "m", "stream": True} | change)


def test_nothing_is_stored_and_reasoning_goes_back_even_after_a_restart(mm, model):
    use = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "bash"}
    use["arguments"] = TRUE.written
    items = [THOUGHT, message("One.", phase="commentary"), use, message("Two.", "msg_2")]
    model.say(stream(*items), "Done.", "Again.")
    agent = mm.agent(model={"provider": "openai", "name": "agent", "api": "responses"}, yolo=True)
    assert mm.run(agent, "-p", "go", status=0).stdout == "Done.\n"
    mm.stop_daemon()
    mm.run("-c", "-p", "more", status=0)
    for request in model.requests[1:]:
        assert request.messages[1:5] == items
        assert request.messages[5]["call_id"] == "a"
        assert request.body["store"] is False
        assert request.body["include"] == ["reasoning.encrypted_content"]
        assert request.tools["bash"]["strict"] is False
        assert request.system


def test_reasoning_that_only_the_server_holds_is_not_referred_to(talk, model):
    stored = {"type": "reasoning", "id": "rs_1", "summary": []}
    model.say(stream(stored, message("One.", phase="final_answer")), "Two.")
    chat = talk("responses")
    chat.ask()
    chat.ask()
    sent = {"type": "message", "role": "assistant", "content": "One.", "phase": "final_answer"}
    assert model.requests[1].messages[1:-1] == [sent]


def test_reasoning_that_cannot_be_decrypted_is_left_out(talk, model):
    refusal = http_error(400, "The encrypted content for item rs_1 could not be verified.")
    model.say(Answer(calls=[TRUE], thought="hmm"), refusal, "Done.")
    assert talk("responses").ask()["answer"] == "Done."
    assert ["sealed" in request.text for request in model.requests] == [False, True, False]
    assert "fc_" not in model.requests[-1].text


def test_a_conversation_moves_between_the_apis(talk, model):
    chat = talk("responses")
    model.say(Answer("Looking.", [TRUE], "hmm"), "One.")
    chat.ask("first")
    for other in ("anthropic/b", "ollama/c", "openai/d"):
        model.say(Answer(calls=[Call("bash", TRUE.arguments)], thought="so"), "Ok.", to=other[-1])
        chat.ask(f"/model {other}")
        assert chat.ask("next")["answer"] == "Ok."
        assert "Looking." in model.requests[-1].text
        assert "sealed" not in model.requests[-1].text


def test_chat_parameters_and_the_schema_go_to_their_places(mm, talk, model):
    mm.write("schema.json", json.dumps({"type": "object"}))
    params = {"max_tokens": 99, "reasoning_effort": "low", "reasoning": {"summary": "auto"}}
    model.say("{}")
    talk(
        "responses", {"params": params | {"verbosity": "low"}}, outputSchema="schema.json", tools=[]
    ).ask()
    body = model.requests[0].body
    assert body["max_output_tokens"] == 99
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (body["text"]["verbosity"], body["text"]["format"]["schema"]) == (
        "low",
        {"type": "object"},
    )


def test_a_reply_in_one_piece_is_read(talk, model):
    whole = {"object": "response", "status": "completed", "output": [THOUGHT, message("Whole.")]}
    model.say(Raw(json.dumps(whole).encode(), headers={"Content-Type": "application/json"}))
    assert talk("responses", {"params": {"stream": False}}).ask()["answer"] == "Whole."


def test_every_way_to_fail_is_an_error_with_its_cause(talk, model):
    declined = message("") | {"content": [{"type": "refusal", "refusal": "I won't."}]}
    failures = {
        "I won't": stream(declined),
        "content_filter": stream(
            status="incomplete", incomplete_details={"reason": "content_filter"}
        ),
        "bad prompt": stream(
            status="failed", error={"code": "invalid_prompt", "message": "bad prompt"}
        ),
        "no room": Raw(sse({"type": "error", "code": None, "message": "no room"})),
        "steered": stream(status="incomplete", incomplete_details={"reason": "steered"}),
        "ended its reply early": Raw(sse({"type": "response.created", "response": {}}, "[DONE]")),
    }
    chat = talk("responses", {"retries": 0})
    for cause, reply in failures.items():
        model.say(reply)
        with pytest.raises(RpcError, match=cause):
            chat.ask()
    model.say(call("bash", command="true"), "Done.")
    assert chat.ask()["answer"] == "Done."


def test_a_chat_endpoint_that_points_to_responses_is_understood(talk, model):
    model.say(http_error(400, "Function tools are not supported here. Please use /v1/responses."))
    with pytest.raises(RpcError, match="set `api: responses`"):
        talk().ask()
    assert len(model.requests) == 1
