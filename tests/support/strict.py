"""A request's conversation, read as the strictest OpenAI or Anthropic server would read it."""

from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class Turn:
    """What the model said, or all that it is told before it speaks again."""

    role: str
    text: str = ""
    call_ids: list[str] = field(default_factory=list)
    """Of the calls that the model makes, or of those whose results it is given."""


def strict_turns(request):
    """Raises `AssertionError` for a conversation that such a server refuses."""
    read = _anthropic if request.path == "/v1/messages" else _openai
    turns = list(read(request.messages))
    assert [turn.role for turn in turns] == [*["user", "assistant"] * (len(turns) // 2), "user"]
    assert all(turn.text.strip() or turn.call_ids for turn in turns), "an empty message"
    for before, told in pairwise([Turn("assistant"), *turns]):
        assert told.role == "assistant" or told.call_ids == before.call_ids, "unpaired calls"
    made = [call_id for turn in turns[1::2] for call_id in turn.call_ids]
    assert len(made) == len(set(made)), "a repeated id"
    return turns


def _openai(messages):
    results = []
    for message in messages:
        role, text = message["role"], message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "[an image]") for part in text)
        if role == "tool":
            results.append(message["tool_call_id"])
        elif role == "user":
            assert not results, "a user's message right after a result"
            yield Turn("user", text)
        elif role == "assistant":
            if results:
                yield Turn("user", "", results)
            yield Turn("assistant", text, [call["id"] for call in message.get("tool_calls", [])])
            results = []
    if results:
        yield Turn("user", "", results)


def _anthropic(messages):
    for message in messages:
        turn, content = Turn(message["role"]), message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                assert block["text"].strip(), "an empty block"
                turn.text += block["text"]
            elif block["type"] == "tool_result":
                assert not turn.text, "results must come first"
                turn.call_ids.append(block["tool_use_id"])
            else:
                turn.call_ids.append(block["id"])
        yield turn
