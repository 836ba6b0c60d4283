"""No reply leaves a conversation unable to go on, and no part of an answer passes as whole."""

import json
import sys

import pytest

from mmd.messages import AssistantMessage, ToolSpec
from mmd.models.base import Reply, Request
from mmd.models.failures import from_response
from mmd.models.text_calls import is_call_in_text
from mmd.models.thinking import without_unopened_thought
from tests.support import Answer, Held, Raw, RpcError, call, http_error, sse, wait_until
from tests.support.strict import strict_turns

JSON = {"Content-Type": "application/json"}
ECHO = json.dumps({"command": "echo ran >> log"})
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
LONG = "word " * 3000
MANY_TOOLS = """
    import json, sys
    schema = {"type": "object", "oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    server = {"name": "many", "version": "1"}
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server
        },
        "tools/list": {"tools": [{"name": f"t{n}", "inputSchema": schema} for n in range(130)]},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = results.get(request["method"])
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def fragment(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def test_an_ending_is_an_error_unless_it_is_known_to_be_good(talk, model):
    endings = {
        "network_error": delta("network_error"),
        "over capacity": {"x_groq": {"error": "over capacity"}} | STOP,
        "upstream died": {"choices": [{"error": {"message": "upstream died"}}]},
        "declined.*content_filter": delta("content_filter"),
        "declined.*Not that": delta("stop", refusal="Not that."),
    }
    chat = talk()
    for cause, ending in endings.items():
        model.say(Raw(sse(delta(content="half"), ending, "[DONE]")))
        with pytest.raises(RpcError, match=cause) as failure:
            chat.ask()
        assert failure.value.data["errorKind"] == "model"
    for reason in ("eos", "STOP", "end_turn"):
        model.say(Raw(sse(delta(content="whole"), delta(reason))))
        assert chat.ask()["answer"] == "whole"


def test_anthropics_refusal_is_explained_and_taken_back(talk, model):
    details = {"type": "refusal", "explanation": "It asks for malware."}
    ending = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    model.say(Raw(sse(ending, {"type": "message_stop"})), "Fine.")
    chat = talk("anthropic")
    with pytest.raises(RpcError, match="It asks for malware"):
        chat.ask("BAD")
    chat.ask("good")
    assert "BAD" not in model.requests[1].text


def test_steering_never_follows_a_result_directly(talk, model):
    model.say(held := Held(call("bash", command="true")), "Done.")
    chat = talk()
    turn = chat.client.start_prompt(chat.id, "go")
    wait_until(held.arrived.is_set)
    chat.client.call("_mm/steer", sessionId=chat.id, text="Stop there.")
    held.release()
    chat.client.result(turn)
    assert strict_turns(model.requests[1])[-1].text == "Stop there."


@pytest.mark.parametrize(
    ("body", "window"),
    [
        ("The prompt is greater than the context length (n_keep: 9100>= n_ctx: 9001).", 9001),
        ("Invalid request: Your request exceeded model token limit: 9002", 9002),
        ("invalid params, context window exceeds limit (2013)", None),
        ("Range of input length should be [1, 9003]", 9003),
    ],
)
def test_an_overflow_is_known_in_other_words(body, window):
    fault = from_response(400, body, {})
    assert (fault.is_overflow, fault.window) == (True, window)


@pytest.mark.parametrize("then", ["And now?", "/compact"])
def test_an_overflow_in_unknown_words_is_no_dead_end(talk, model, then):
    model.always("Noted.")
    chat = talk(tools=[])
    for number in range(3):
        chat.ask(f"Fact {number}. {LONG}")
    model.always(lambda sent: http_error(400, "zu lang") if len(sent.text) > 12_000 else "Gist.")
    assert chat.ask(then)["status"] == 0
    assert chat.ask("Still there?")["answer"] == "Gist."


@pytest.mark.parametrize(("words", "summaries"), [("no", True), ("content_filter", False)])
def test_a_rejection_that_is_no_overflow_costs_the_conversation_nothing(
    talk, model, words, summaries
):
    model.always(lambda sent: http_error(400, words) if "BAD" in sent.text else "Noted.")
    chat = talk(tools=[])
    chat.ask(LONG)
    with pytest.raises(RpcError, match=f"HTTP 400: {words}"):
        chat.ask("BAD")
    assert (len(model.requests) > 2) == summaries
    chat.ask("good")
    assert model.requests[-1].contents("user") == [LONG, "good"]


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ('[{"error": {"details": [{"retryDelay": "37s"}]}}]', 37),
        ("Please try again in 1m2.5s. Visit our site", 62.5),
        ("Please try again in 20ms.", 0.02),
        ("Please retry after 6 seconds.", 6),
        ("Try again in a moment", None),
    ],
)
def test_a_delay_is_read_from_the_body(body, seconds):
    assert from_response(429, body, {}).retry_after == seconds


def test_a_rate_limit_is_waited_out(talk, model):
    model.say(Raw(b"slow down", 429, JSON), Raw(b'{"retryDelay": "0.2s"}', 429, JSON), "Done.")
    chat = talk()
    chat.ask()
    assert "slow down; retry 1 of 7" in chat.notices
    assert "in 0.2 s" in chat.notices


@pytest.mark.parametrize("retries", [0, 5])
def test_retries_sets_how_often_to_try_again(talk, model, retries):
    model.always(http_error(503))
    with pytest.raises(RpcError, match="HTTP 503"):
        talk(model={"retries": retries}).ask()
    assert len(model.requests) == 1 + retries


def test_a_garbled_call_is_asked_for_again_and_never_run(mm, talk, model):
    groq = {"error": {"code": "tool_use_failed", "failed_generation": "too many tokens"}}
    in_text = '<tool_call>{"name": "bash", "arguments": {"command": "touch ran"}}</tool_call>'
    garbled = [
        Raw(json.dumps(groq).encode(), 400, JSON),
        Raw(sse(delta(content="Let me"), groq)),
        http_error(500, "error parsing tool call: raw='{'"),
        in_text,
    ]
    chat = talk()
    for reply in garbled:
        model.say(reply, call("bash", command="true"), "Done.")
        assert chat.ask()["answer"] == "Done."
        assert "could not be read" in model.requests[-2].last
        assert "could not be read" not in model.requests[-1].text
    model.requests.clear()
    model.always(in_text)
    with pytest.raises(RpcError, match="wrote the call as text"):
        chat.ask()
    assert len(model.requests) == 3
    assert not (mm.cwd / "ran").exists()


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('Let me look. <tool_call>\n{"name": "ls"', True),
        ("<function=bash>\n<parameter=command>ls</parameter>", True),
        ('[TOOL_CALLS][{"name": "bash"}]', True),
        ('```json\n{"name": "bash", "arguments": {"command": "ls"}}\n```', True),
        ('{"name": "bash", "parameters": {"command": "ls"}}', True),
        ('{"name": "Ada", "arguments": []}', False),
        ("Qwen wraps calls in <tool_call> tags.", False),
        ('Like this: `<tool_call>{"name": "bash"}`', False),
        ('So:\n```\n<tool_call>{"name": "bash"}</tool_call>\n```', False),
    ],
)
def test_a_call_in_text_is_told_from_talk_about_one(text, is_call):
    request = Request("", [], [ToolSpec("bash", "", {})])
    assert is_call_in_text(request, Reply(AssistantMessage(text))) == is_call


def test_arguments_that_come_twice_run_once(mm, talk, model):
    head = {"name": "bash", "index": 0, "id": "a"}
    whole = {"tool_calls": [{"id": "a", "function": {"name": "bash", "arguments": ECHO}}]}
    streams = [
        [fragment("{}", **head), fragment(ECHO, index=0)],
        [fragment("{}", **head), fragment(ECHO[:5], index=0), fragment(ECHO[5:], index=0)],
        [fragment("{}", **head), fragment(ECHO, **head)],
        [fragment(ECHO[:5], **head), fragment(ECHO[5:], index=0), fragment(ECHO, index=0)],
        [fragment(ECHO[:5], **head), fragment(ECHO[5:], index=0), fragment(ECHO, **head)],
        [fragment("{}", **head), fragment(ECHO, index=0), fragment(ECHO, index=0)],
        [fragment(ECHO, **head), fragment("{}", index=0)],
        [fragment(ECHO, **head), {"choices": [{"message": whole}]}],
    ]
    chat = talk()
    for count, chunks in enumerate(streams, 1):
        model.say(Raw(sse(*chunks, STOP)), "Done.")
        chat.ask()
        assert len(model.requests[-1].messages[-2]["tool_calls"]) == 1
        assert mm.read("log").count("ran") == count


def test_reasoning_with_only_a_closing_tag_is_no_part_of_the_answer(mm, model):
    model.say(Answer(["They want a sum.\n</th", "ink>\n\n4"]), "Yes.")
    assert mm.run(mm.agent(), "-p", "2+2?", status=0).stdout == "4\n"
    mm.run("-c", "-p", "Sure?", status=0)
    assert model.requests[1].contents("assistant") == ["4"]


@pytest.mark.parametrize(
    "text",
    [
        "It ends with `</think>`.",
        "The tag </think> ends it.",
        'Split on "</think>" first.',
        "```\n</think>\n```",
        '{"tag": "a</think>b"}',
        "Use <think>a</think> here.",
    ],
)
def test_an_answer_that_mentions_the_tag_stays_whole(text):
    assert without_unopened_thought(text) == text


@pytest.mark.parametrize(("api", "name"), [("anthropic", "agent"), ("chat", "anthropic/claude-x")])
def test_claude_is_cached_in_the_best_way_that_a_gateway_takes(talk, model, api, name):
    refusal = http_error(400, "cache_control: Extra inputs are not permitted")
    model.say("One.", refusal, "Two.", refusal, "Three.", to=name)
    chat = talk(api, {"name": name})
    for _ in range(3):
        chat.ask()
    automatic, _, marked, _, plain = model.requests
    assert "cache_control" in automatic.body
    assert "cache_control" not in marked.body
    assert marked.last[-1]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in plain.text


def test_an_option_comes_back_if_doing_without_it_did_not_help(mm, talk, model):
    mm.write("schema.json", '{"type": "object"}')
    model.say(http_error(400), http_error(400), "{}")
    chat = talk(outputSchema="schema.json", tools=[])
    with pytest.raises(RpcError):
        chat.ask()
    chat.ask()
    assert ["response_format" in sent.body for sent in model.requests] == [True, False, True]


def test_too_many_tools_name_the_key_that_chooses_among_them(mm, talk, model):
    words = "Invalid 'tools': array too long. Expected an array with maximum length 128."
    server = mm.write("server.py", MANY_TOOLS)
    chat = talk(mcpServers={"many": {"command": sys.executable, "args": [server]}})
    for refusal in (words, "zu viele"):
        model.say(http_error(400, refusal))
        with pytest.raises(RpcError, match="`tools` in each entry of `mcpServers`"):
            chat.ask()
    assert model.requests[0].tools["many__t0"]["parameters"]["properties"] == {"a": {}, "b": {}}
