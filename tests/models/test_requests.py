"""What each provider is sent, and how its context window is learnt."""

import json
import re

import pytest

from tests.support import Answer, Call, Raw, call, http_error, sse
from tests.support.docs import DOCS, examples

PAGE = "reference/models.md"
SCHEMA = {"type": "object", "required": ["ok"]}
LONG = "word " * 2000
TRUE = Call("bash", {"command": "true"}, id="a")


def agent_of(mm, provider, settings=None, **keys):
    return mm.agent(model={"provider": provider, "name": "agent", **(settings or {})}, **keys)


def ask(mm, agent, *questions):
    client = mm.connect(agent)
    session = client.new_session()
    for question in questions:
        client.prompt(session, question)
    return client


@pytest.mark.parametrize(
    ("provider", "sent_back"),
    [
        ("openai", {"reasoning_content": "hmm"}),
        ("ollama", {"thinking": "hmm"}),
        (
            "anthropic",
            {
                "content": [
                    {"type": "thinking", "thinking": "hmm", "signature": "signed"},
                    {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "true"}},
                ]
            },
        ),
    ],
)
def test_reasoning_is_a_thought_and_goes_back_with_its_calls(mm, model, provider, sent_back):
    model.say(Answer(calls=[TRUE], thought="hmm"), "<think>so</think>\n\ndone")
    client = ask(mm, agent_of(mm, provider, yolo=True), "go")
    assert (client.streamed("agent_thought_chunk"), client.streamed()) == ("hmmso", "done")
    assert model.requests[1].messages[-2].items() >= sent_back.items()
    assert model.lookups == []


def test_signed_reasoning_from_a_gateway_goes_back_whole(mm, model):
    piece = {"type": "reasoning.text", "index": 0}
    function = {"name": "bash", "arguments": '{"command": "true"}'}
    deltas = [
        {"reasoning_details": [piece | {"text": "h"}]},
        {"reasoning_details": [piece | {"text": "mm", "signature": "s"}]},
        {"tool_calls": [{"index": 0, "function": function, "extra_content": {"mark": "m"}}]},
    ]
    model.say(Raw(sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")), "done")
    mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    message = model.requests[1].messages[-2]
    assert message["reasoning_details"] == [piece | {"text": "hmm", "signature": "s"}]
    assert message["tool_calls"][0]["extra_content"] == {"mark": "m"}


def test_another_model_gets_the_conversation_without_the_reasoning(mm, model):
    model.say(Answer(calls=[Call("bash", TRUE.arguments, "odd.id:0")], thought="hmm"), "done")
    model.say("again", to="other")
    ask(mm, mm.agent(yolo=True), "go", "/model anthropic/other", "and now?")
    _, (use,), (result,), *_ = (message["content"] for message in model.requests[-1].messages)
    assert use["id"] == result["tool_use_id"] == "odd_id_0"
    assert "hmm" not in model.requests[-1].text


def test_anthropic_gets_cache_marks_tools_and_failed_results(mm, model):
    model.say(call("read", path="absent"), "done")
    settings = {"params": {"max_tokens": 99}}
    mm.run(agent_of(mm, "anthropic", settings, yolo=True), "-p", "go", status=0)
    request = model.requests[1]
    assert request.body["cache_control"] == request.body["system"][-1]["cache_control"]
    assert request.body["max_tokens"] == 99
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert "path" in request.tools["read"]["input_schema"]["properties"]
    assert request.last[0]["is_error"]


def test_an_overloaded_anthropic_stream_is_sent_again(mm, model):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    whole = b'{"type": "message", "content": [{"type": "text", "text": "done"}]}'
    model.say(Raw(sse(error)), Raw(whole, headers={"Content-Type": "application/json"}))
    done = mm.run(agent_of(mm, "anthropic"), "-p", "go", status=0)
    assert "Overloaded; retry 1" in done.stderr
    assert done.stdout == "done\n"


def test_ollama_is_told_its_context_size_and_not_to_truncate(mm, model):
    model.say(Answer(calls=[TRUE]), "done")
    settings = {"contextWindow": 16384, "params": {"temperature": 0, "think": False}}
    mm.run(agent_of(mm, "ollama", settings, yolo=True), "-p", "go", status=0)
    body = model.requests[1].body
    assert body["options"] == {"temperature": 0, "num_ctx": 16384}
    assert body["truncate"] is body["shift"] is body["think"] is False
    assert body["messages"][-1]["tool_name"] == "bash"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_an_answer_at_the_token_limit_is_not_passed_off_as_whole(mm, model, provider):
    model.say(Answer("half", cut_off=True))
    assert "cut off" in mm.run(agent_of(mm, provider), "-p", "go", status=1).stderr


@pytest.mark.parametrize(
    ("provider", "field", "with_tools"),
    [
        ("openai", "response_format", False),
        ("ollama", "format", False),
        ("anthropic", "output_config", True),
    ],
)
def test_a_schema_is_sent_where_it_leaves_tools_working(mm, model, provider, field, with_tools):
    mm.write("schema.json", json.dumps(SCHEMA))
    model.say(http_error(400, "unsupported"), '{"ok": 1}', '{"ok": 1}')
    for tools in ([], ["bash"]):
        mm.run(
            agent_of(mm, provider, outputSchema="schema.json", tools=tools), "-p", "go", status=0
        )
    assert [field in request.body for request in model.requests] == [True, False, with_tools]
    assert str(SCHEMA) in str(model.requests[0].body[field])


@pytest.mark.parametrize(
    ("provider", "path", "page"),
    [
        ("openai", "/v1/models", {"data": [{"id": "any", "meta": {"n_ctx": 9000}}]}),
        ("openai", "/v1/models", {"data": [{"id": "x"}, {"id": "agent", "max_model_len": 9000}]}),
        ("anthropic", "/v1/models/agent", {"max_input_tokens": 9000}),
        ("ollama", "/api/ps", {"models": [{"name": "agent:latest", "context_length": 9000}]}),
    ],
)
def test_the_server_is_asked_once_for_its_window(mm, model, provider, path, page):
    model.pages[path] = page
    model.always("done")
    for _ in range(2):
        assert ask(mm, agent_of(mm, provider), LONG).updates("usage_update")[-1]["size"] == 9000
    assert len(model.lookups) == 1


@pytest.mark.parametrize(
    "message",
    [
        "request (9100 tokens) exceeds the available context size (9000 tokens), try increasing it",
        "This model's maximum context length is 9000 tokens. However, you requested 9100 tokens.",
        "prompt is too long: 9100 tokens > 9000 maximum",
        "The input token count (9100) exceeds the maximum number of tokens allowed (9000).",
    ],
)
def test_an_overflow_tells_the_window_and_is_compacted(mm, model, message):
    model.say(LONG, http_error(400, message))
    model.always("short")
    client = ask(mm, mm.agent(), "first", "second")
    assert client.updates("usage_update")[-1]["size"] == 9000
    assert LONG not in model.requests[-1].text
    assert "second" in model.requests[-1].last


def test_a_prompt_cut_in_silence_is_compacted_and_sent_again(mm, model):
    model.pages["/api/ps"] = {"models": [{"name": "agent", "context_length": 3000}]}
    usage = {"usage": {"prompt_tokens": 3000}, "system_fingerprint": "fp_ollama"}
    cut = sse({"choices": [{"delta": {"content": "nonsense"}}]}, usage, "[DONE]")
    model.say(LONG, Raw(cut))
    model.always("sense")
    mm.run(mm.agent(), "-p", "first", status=0)
    assert mm.run("-c", "-p", "second", status=0).stdout == "sense\n"


def test_discovery_finds_the_models_that_call_tools_and_the_keys(mm, model):
    abilities = {"words:latest": ["embedding"], "talker:1b": ["completion"], "qwen3:8b": ["tools"]}

    def show(request):
        known = abilities.get(request.body["model"])
        return Raw(json.dumps({"capabilities": known}).encode())

    names = [*abilities, "old-embed:latest", "old:latest"]
    model.pages["/api/tags"] = {"models": [{"name": name} for name in names]}
    model.pages["/api/show"] = show
    found = mm.connect(env={"ANTHROPIC_API_KEY": "sk-x"}).call("_mm/discover")["models"]
    assert found[0] == {"model": "ollama/qwen3:8b", "source": f"Ollama at {model.origin}"}
    assert found[1]["model"] == "ollama/old:latest"
    assert [one["source"] for one in found[2:]] == ["ANTHROPIC_API_KEY is set", "embedded"]


def test_discovery_says_why_a_model_would_not_work(mm, model):
    models = [{"name": "a:latest", "capabilities": ["tools"]}, {"name": "b:1", "capabilities": []}]
    model.pages["/api/tags"] = {"models": models}
    client = mm.connect(env={"ANTHROPIC_BASE_URL": None})  # only worked out, never contacted
    problems = {
        "ollama/a": None,
        "ollama/b:1": "ollama/b:1 cannot call tools",
        "ollama/c": "Ollama has no model c: run `ollama pull c`",
        "anthropic/d": "anthropic/d needs a key: set ANTHROPIC_API_KEY",
        "local": None,
    }
    for name, problem in problems.items():
        assert client.call("_mm/discover", model=name)["problem"] == problem


def test_the_recipes_of_the_reference_call_a_tool(mm, model):
    """Every address in them is replaced with the scripted server's, and keeps its path."""
    keys = dict.fromkeys(re.findall(r"\w+_API_KEY", (DOCS / PAGE).read_text()), "sk-mine")
    tools = mm.write(mm.root / "programs" / "op", "#!/bin/sh\necho sk-mine\n")
    tools.chmod(0o755)
    env = keys | {"TEAM": "blue", "PATH": f"{tools.parent}:{mm.env['PATH']}"}
    model.always(lambda sent: "done" if "FOUND" in sent.text else call("read", path="note"))
    mm.write("note", "FOUND")
    for example in examples(PAGE, "yaml"):
        agent = mm.write("example.yaml", re.sub(r"https?://[\w.:-]+", model.origin, example))
        assert mm.run(agent, "-p", "go", env=env, status=0).stdout == "done\n"
    assert {sent.path for sent in model.requests} == {
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/api/chat",
        "/v1beta/openai/chat/completions",
        "/api/v1/chat/completions",
        "/openai/v1/responses",
    }
