"""The encoded history, which keeps the JSON of earlier requests."""

import random

import pytest

from mmd.config.values import ModelChoice
from mmd.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from mmd.models.apis.anthropic import Anthropic
from mmd.models.apis.chat import Chat


def changed(messages, chance):
    word = str(chance.random())
    call = [AssistantMessage("", (ToolCall(word, "bash", "{}"),)), ToolResult(word, word)]
    added = [[], call, [UserMessage(word)], [AssistantMessage(word)], [AssistantMessage(" ")]]
    kept = len(messages) - chance.choice([0, 0, 0, 1, 2, 5])
    return messages[: max(kept, 0)] + chance.choice(added)


@pytest.mark.parametrize("api", [Chat, Anthropic])
def test_a_kept_history_encodes_as_a_new_one_does(api):
    chance, choice = random.Random(1), ModelChoice("openai", "model")
    kept, messages = api(choice), []
    for _ in range(2000):
        messages, new = changed(messages, chance), api(choice)
        assert kept.history.encode(messages) == new.history.encode(messages)
