"""Streams that real servers sent, and any way of cutting a stream into packets."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmd.events import Text, Thought
from mmd.messages import Usage
from mmd.models import framing
from mmd.models.apis.anthropic import Anthropic
from mmd.models.apis.chat import Chat
from mmd.models.apis.ollama import Ollama
from mmd.models.apis.responses import Responses
from tests.support import ROOT, Answer, Call, Raw, RpcError, sse
from tests.support.dialects import DIALECTS

JSON = {"Content-Type": "application/json"}
LS = [("bash", {"command": "ls"})]
WEATHER = [("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Tokyo"})]
CALLS = {
    "llamacpp-text-stream": [],
    "llamacpp-text-usage-stream": [],
    "llamacpp-non-ascii-stream": [],
    "llamacpp-tool-result-stream": [],
    "llamacpp-tool-call-stream": LS,
    "llamacpp-two-tool-calls-stream": WEATHER,
    "llamacpp-anthropic-text-stream": [],
    "llamacpp-anthropic-tool-use-stream": LS,
    "xllamacpp-tool-call-stream": LS,
    "ollama-text-usage-stream": [],
    "ollama-two-tool-calls-stream": WEATHER,
    "ollama-anthropic-text-stream": [],
    "ollama-anthropic-tool-use-stream": LS,
    "ollama-native-tool-call-stream": LS,
    "llamacpp-responses-text-stream": [],
    "llamacpp-responses-tool-call-stream": LS,
    "ollama-responses-text-stream": [],
    "ollama-responses-tool-call-stream": LS,
}
cuts = st.lists(st.integers(1, 300), min_size=1, max_size=20)


def capture(name):
    return (ROOT / f"tests/fixtures/wire/{name}.response.txt").read_bytes()


def parse(api, body, sizes=(1 << 20,)):
    events = []
    builder = api.builder(events.append)
    frames = framing.Lines() if api is Ollama else framing.Events()
    for size in itertools.cycle(sizes):
        packet, body = body[:size], body[size:]
        if not packet:
            break
        builder.read(frames.feed(packet))
    builder.read(frames.finish())
    builder.finish()
    return builder.build("author", set()), events


def said(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=15)
@given(sizes=cuts, line_end=st.sampled_from([b"\n", b"\r\n"]))
def test_a_capture_reads_the_same_at_any_packet_boundaries(name, sizes, line_end):
    api = {"anthropic": Anthropic, "responses": Responses, "native": Ollama}.get(
        name.split("-")[1], Chat
    )
    reply, events = parse(api, capture(name).replace(b"\n", line_end), sizes)
    assert reply == parse(api, capture(name))[0]
    assert [(c.name, json.loads(c.arguments)) for c in reply.message.calls] == CALLS[name]
    assert said(events, Text) == reply.message.text
    assert reply.message.text or CALLS[name]


@pytest.mark.parametrize(
    ("api", "path"),
    [
        (Chat, "/v1/chat/completions"),
        (Responses, "/v1/responses"),
        (Anthropic, "/v1/messages"),
        (Ollama, "/api/chat"),
    ],
)
@settings(max_examples=40)
@given(
    pieces=st.lists(st.text(), max_size=5),
    thought=st.text(),
    arguments=st.lists(st.dictionaries(st.text(), st.text()), max_size=3),
    sizes=cuts,
)
def test_any_answer_survives_any_api(api, path, pieces, thought, arguments, sizes):
    answer = Answer(["a", *pieces], [Call("tool", one) for one in arguments], thought)
    reply, events = parse(api, b"".join(DIALECTS[path](answer).body), sizes)
    assert reply.message.text == said(events, Text) == "a" + "".join(pieces)
    assert said(events, Thought) == thought
    assert [json.loads(call.arguments) for call in reply.message.calls] == arguments
    assert reply.usage == Usage(10, 5)


@given(
    text=st.lists(st.sampled_from(["<think>", "</think>", "</th", "<", " ", "\n", "é"])).map(
        "".join
    ),
    sizes=st.lists(st.integers(1, 9), min_size=1),
)
def test_only_a_leading_think_block_is_a_thought(text, sizes):
    thought, answer = "", text
    if text.lstrip().startswith("<think>"):
        thought, _, answer = text.lstrip().removeprefix("<think>").partition("</think>")
        answer = answer.lstrip()
    edges = [0, *itertools.accumulate(sizes), len(text) + sum(sizes)]
    chunks = [
        {"choices": [{"delta": {"content": text[a:b]}}]} for a, b in itertools.pairwise(edges)
    ]
    _, events = parse(Chat, sse(*chunks, "[DONE]"), [40])
    assert (said(events, Thought), said(events, Text)) == (thought, answer)


def test_the_chunks_of_one_read_make_one_event():
    reply, events = parse(Chat, capture("llamacpp-non-ascii-stream"))
    assert events == [Text(reply.message.text)]
    assert "Grüße 你好 🦀" in reply.message.text


@pytest.mark.parametrize(
    ("api", "name", "usage"),
    [
        (Chat, "llamacpp-text-stream", None),
        (Chat, "ollama-two-tool-calls-stream", Usage(182, 41)),
        (Anthropic, "llamacpp-anthropic-tool-use-stream", Usage(201, 19, cached_tokens=200)),
        (Responses, "llamacpp-responses-text-stream", Usage(358, 10, cached_tokens=345)),
        (Anthropic, "ollama-anthropic-tool-use-stream", Usage(185, 26)),
    ],
)
def test_usage_counts_the_whole_prompt(api, name, usage):
    assert parse(api, capture(name))[0].usage == usage


def test_a_plain_reply_to_a_streaming_request_is_used(mm, model):
    mm.write("found.txt", "")
    model.say(Raw(capture("llamacpp-tool-call-plain"), headers=JSON), "done")
    mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    assert "found.txt" in model.requests[1].last


def test_a_call_cut_by_the_token_limit_is_not_run(mm, model):
    model.say(Raw(capture("llamacpp-length-in-tool-call-stream")), "done")
    mm.run(mm.agent(yolo=True, hooks={"postToolCall": [mm.hook("ran")]}), "-p", "go", status=0)
    assert mm.hook_inputs("ran") == []
    assert model.requests[1].messages[-2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("llamacpp-bad-request", 400, "messages"),
        ("llamacpp-context-overflow", 400, "2048 tokens"),
        ("ollama-bad-request", 400, "messages"),
        ("ollama-unknown-model", 404, "model 'no-such-model' not found"),
        ("ollama-context-overflow", 200, "cut the prompt to fit its context of 2048"),
        ("ollama-length-in-tool-call-stream", 200, "token limit"),
    ],
)
def test_a_captured_failure_is_named(mm, model, name, status, cause):
    model.always(Raw(capture(name)) if status == 200 else Raw(capture(name), status, JSON))
    done = mm.run(mm.agent(), "-p", "go", status=1)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("server", ["llamacpp", "ollama"])
def test_a_response_at_its_limit_is_cut_off_though_called_completed(talk, model, server):
    model.say(Raw(capture(f"{server}-responses-length-stream")))
    with pytest.raises(RpcError, match="token limit"):
        talk("responses", {"params": {"max_output_tokens": 4}}).ask()


def test_a_server_that_ignores_the_models_name_is_noticed(mm, model):
    model.say(Raw(capture("llamacpp-unknown-model"), headers=JSON), to="typo")
    done = mm.run(mm.agent("typo"), "-p", "go", status=0)
    assert "answered with granite-4.0-350m-Q8_0.gguf, not with typo" in done.stderr
