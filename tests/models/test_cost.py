"""Tokens and what they cost."""

from pathlib import Path

import genai_prices
import pytest

from mmd.messages import Usage
from mmd.models.prices import _look_up
from tests.support import Answer, Raw, RpcError, call, http_error, sse

PRICE = {"input": 2, "output": 10, "cachedInput": 0.5, "cacheWrite": 4}
REPLY = Answer("Done.", usage=(1000, 100), details=(600, 300, 40))


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_every_kind_of_token_is_counted_and_priced(talk, model, api):
    model.say(REPLY)
    assert talk(api, {"price": PRICE}).ask()["usage"]["agents"]["agent"] == {
        "inputTokens": 1000,
        "outputTokens": 100,
        "cachedTokens": 600,
        "cacheWriteTokens": 300,
        "reasoningTokens": 40,
        "estimated": False,
        "cost": pytest.approx((100 * 2 + 600 * 0.5 + 300 * 4 + 100 * 10) / 1e6),
    }


def test_the_count_is_never_below_the_reported_total(talk, model):
    short = {"prompt_tokens": 50, "completion_tokens": 40, "total_tokens": 54090}
    cases = [
        ({"usage": short}, (50, 54040, 54000)),
        ({"x_groq": {"usage": short}}, (50, 54040, 54000)),
        ({"usage": short | {"prompt_tokens_details": {"cached_tokens": 54000}}}, (54050, 40, 0)),
        ({"usage": {"total_tokens": 54090}}, (54090, 0, 0)),
    ]
    chat = talk()
    for chunk, expected in cases:
        model.say(Raw(sse({"choices": [{"delta": {"content": "Done."}}]}, chunk, "[DONE]")))
        usage = chat.ask()["usage"]
        assert (usage["inputTokens"], usage["outputTokens"], usage["reasoningTokens"]) == expected


def test_a_price_is_looked_up_only_for_a_model_that_can_have_one(mm, talk, model):
    def loaded():
        return "pydantic_core" in Path(f"/proc/{mm.pid}/maps").read_text()

    model.always(REPLY)
    for api, name in [("chat", "agent"), ("chat", "gpt-oss-20b"), ("ollama", "gpt-4o")]:
        assert talk(api, {"name": name}).ask()["usage"]["cost"] is None
    assert not loaded()
    counts = genai_prices.Usage(
        input_tokens=1000, output_tokens=100, cache_read_tokens=600, cache_write_tokens=300
    )
    listed = genai_prices.calc_price(counts, "claude-sonnet-5-6").total_price
    cost = talk("anthropic", {"name": "claude-sonnet-5-6"}).ask()["usage"]["cost"]
    assert cost == pytest.approx(float(listed))
    assert loaded()


@pytest.mark.parametrize(
    ("url", "name", "known"),
    [
        ("https://api.openai.com/v1", "gpt-6.3-astra", True),
        ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.5", True),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-20b", True),
        ("https://gateway.example/v1", "openai/gpt-5.5", True),
        ("https://gateway.example/v1", "gpt-oss-20b", False),
        ("https://api.openai.com/v1", "no-such-model", False),
    ],
)
def test_a_price_belongs_to_an_address_or_to_the_only_maker(url, name, known):
    tariff = _look_up(url, name)  # the list is offline, and nothing is contacted
    assert bool(tariff and tariff.cost(Usage(10, 10))) == known


def test_the_price_list_gives_the_window_that_a_server_does_not(talk, model):
    model.always("Done.")
    chat = talk(model={"name": "gpt-4o"})
    chat.ask("word " * 2000)
    assert chat.client.updates("usage_update")[-1]["size"] == 128_000


def test_a_cost_limit_stops_the_question(talk, model):
    model.always(call("bash", command="true"))
    chat = talk(model={"price": {"input": 100_000, "output": 0}}, limits={"cost": 2.5})
    result = chat.ask()
    assert "limits.cost" in result["error"]
    assert result["usage"]["cost"] == len(model.requests) == 3


def test_a_cost_limit_needs_a_price(mm, model):
    done = mm.run(mm.agent(limits={"cost": 1}), "-p", "go", status=2)
    assert "`price" in done.stderr
    assert model.requests == []


def test_an_estimate_is_priced_and_a_rejection_is_free(talk, model):
    model.say(Answer("Done.", usage=None), http_error(404))
    chat = talk(model={"price": PRICE})
    assert chat.ask()["usage"]["cost"] > 0
    with pytest.raises(RpcError) as failure:
        chat.ask()
    assert failure.value.data["usage"]["cost"] == 0
