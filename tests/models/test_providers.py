"""What particular providers send and demand, beyond the common form of their API."""

import json

import pytest

from tests.support import Answer, Call, Raw, call, http_error, sse

JSON = {"Content-Type": "application/json"}
STREAM = {"Content-Type": "text/event-stream"}
TRUE = {"command": "true"}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
STALE = "messages.1.content.0: Invalid `signature` in `thinking` block."
MISSING = "The `reasoning_content` in the thinking mode must be passed back to the API."


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def claude(mm):
    return mm.agent(model="anthropic/agent", yolo=True)


def streamed_blocks(blocks, stop_reason):
    """Each text comes after its block has started, as in Anthropic's streams."""
    events = []
    for index, block in enumerate(blocks):
        late = [key for key in ("thinking", "text", "signature") if key in block]
        start = block | dict.fromkeys(late, "")
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        for key in late:
            change = {"type": f"{key}_delta", key: block[key]}
            events.append({"type": "content_block_delta", "index": index, "delta": change})
    end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}}
    return Raw(sse(*events, end, {"type": "message_stop"}))


def test_interleaved_thinking_goes_back_in_its_order_even_after_a_restart(mm, model):
    blocks = [
        {"type": "thinking", "thinking": "first", "signature": "s1"},
        {"type": "text", "text": "Voilà. "},
        {"type": "tool_use", "id": "a", "name": "bash", "input": TRUE},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "text", "text": "And more."},
        {"type": "tool_use", "id": "b", "name": "bash", "input": TRUE},
    ]
    model.say(streamed_blocks(blocks, "tool_use"), "Done.", "Again.")
    mm.run(claude(mm), "-p", "go", status=0)
    mm.stop_daemon()
    mm.run("-c", "-p", "more", status=0)
    assert [request.messages[1]["content"] for request in model.requests[1:]] == [blocks] * 2


def test_thinking_that_is_no_longer_accepted_is_left_out_and_new_thinking_is_kept(mm, model):
    old, new = (Answer(calls=[Call("bash", TRUE)], thought=word) for word in ("stale", "newer"))
    model.say(old, http_error(400, STALE), new, "Done.")
    mm.run(claude(mm), "-p", "go", status=0)
    assert ["stale" in request.text for request in model.requests] == [False, True, False, False]
    assert "newer" in model.requests[-1].text


def test_a_refusal_that_names_thinking_is_not_tried_for_ever(mm, model):
    model.say(Answer(calls=[Call("bash", TRUE)], thought="hmm"))
    model.always(http_error(400, STALE))
    assert "Invalid `signature`" in mm.run(claude(mm), "-p", "go", status=1).stderr
    assert len(model.requests) == 3


def test_calls_that_anthropic_could_not_fit_to_the_schema_are_not_run(mm, model):
    use = {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "touch ran"}}
    model.say(streamed_blocks([use], "schema_enforcement_failed"))
    assert "outputSchema" in mm.run(claude(mm), "-p", "go", status=1).stderr
    assert not (mm.cwd / "ran").exists()


def test_deepseek_gets_reasoning_with_every_message_of_the_models(mm, model):
    def deepseek(reply):
        def check(request):
            own = [message for message in request.messages if message["role"] == "assistant"]
            whole = all(message.get("reasoning_content") for message in own)
            return reply if whole else http_error(400, MISSING)

        return check

    model.say(Answer("One.", thought="hmm"), deepseek(call("bash", **TRUE)))
    model.always(deepseek("Two."))
    mm.run(mm.agent(yolo=True), "-p", "first", status=0)
    assert mm.run("-c", "-p", "second", status=0).stdout == "Two.\n"
    assert model.requests[-1].messages[2]["reasoning_content"] == "hmm"


def test_mistrals_thinking_parts_are_thoughts(mm, model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}
    chunks = [delta(content=[thinking, {"type": "text", "text": "Ye"}]), delta(content="s.")]
    model.say(Raw(sse(*chunks, STOP)))
    client = mm.connect(mm.agent())
    assert client.prompt(client.new_session(), "go")["answer"] == "Yes."
    assert client.streamed("agent_thought_chunk") == "hmm"


@pytest.mark.parametrize(
    "reply",
    [
        Raw(b"\xef\xbb\xbf" + sse(delta(content="who"), delta(content="le"), STOP)),
        Raw(sse(delta(content="whole"), STOP), headers=JSON),
        Raw(b'{"choices": [{"message": {"content": "whole"}}]}', headers=STREAM),
        Raw(b'{"choices": [{"message": {"content": "whole"}}]}', headers={}),
    ],
    ids=["a byte order mark", "a stream as JSON", "JSON as a stream", "no type"],
)
def test_a_body_is_read_as_what_it_is(mm, model, reply):
    model.say(reply)
    assert mm.run(mm.agent(), "-p", "go", status=0).stdout == "whole\n"


def test_an_error_with_no_wrapper_does_not_pass_for_the_end(mm, model):
    model.say(Raw(sse(delta(content="half"), {"object": "error", "message": "no room"}, "[DONE]")))
    done = mm.run(mm.agent(), "-p", "go", status=1)
    assert (done.stdout, done.stderr.endswith("reported an error: no room\n")) == ("", True)


@pytest.mark.parametrize(
    ("reply", "retried"),
    [
        (http_error(409), True),
        (http_error(400, headers={"x-should-retry": "true"}), True),
        (http_error(429, headers={"retry-after-ms": "5", "Retry-After": "999"}), True),
        (http_error(500, headers={"x-should-retry": "false"}), False),
        (Raw(b'{"error": {"code": "insufficient_quota"}}', 429, JSON), False),
    ],
)
def test_a_server_says_whether_to_try_again(mm, model, reply, retried):
    model.say(reply, "Done.")
    mm.run(mm.agent(), "-p", "go", status=0 if retried else 1)
    assert len(model.requests) == 1 + retried


def test_each_providers_overflow_is_known_with_its_window(mm, model):
    overflows = {
        "Input tokens exceed the configured limit of 9001 tokens.": 9001,
        "Prompt contains 9100 tokens, too large for model with 9002 maximum context length": 9002,
        "Current length is 9100 while limit is 9003": 9003,
        "The input (9100 tokens) is longer than the model's context length (9004 tokens).": 9004,
        "`inputs` tokens + `max_new_tokens` must be <= 9005. Given: 9100 `inputs` tokens": 9005,
        "Input is too long for requested model.": None,
        "Please reduce the length of the messages or completion.": None,
    }
    model.always("short")
    for number, (message, window) in enumerate(overflows.items()):
        model.say("word " * 2000, http_error(400, message), to=f"m{number}")
        client = mm.connect(mm.agent(f"m{number}"))
        session = client.new_session()
        client.prompt(session, "first")
        assert client.prompt(session, "second")["answer"] == "short"
        assert {update["size"] for update in client.updates("usage_update")} == {window} - {None}


@pytest.mark.parametrize("count", [-5, 10**30])
def test_counts_that_cannot_be_true_are_estimated(mm, model, count):
    model.pages["/v1/models"] = {"data": [{"id": "agent", "context_length": count**15}]}
    model.always(Answer("Done.", usage=(10, count)))
    mm.run(mm.agent(), "-p", "word " * 2000, status=0)
    assert json.loads(mm.run("-c", "-p", "go", "--json", status=0).stdout)["usage"]["estimated"]
