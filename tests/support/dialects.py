"""An `Answer` as each API streams it."""

import json

from tests.support.replies import Raw, sse


def _openai(answer):
    def delta(finish_reason=None, **fields):
        return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})

    if answer.thought:
        yield delta(reasoning_content=answer.thought)
    for piece in answer.pieces:
        yield delta(content=piece)
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "arguments": call.written}
        yield delta(tool_calls=[{"index": index, "id": call.id, "function": function}])
    end = delta("length" if answer.cut_off else "tool_calls" if answer.calls else "stop")
    if answer.usage:
        usage = dict(zip(("prompt_tokens", "completion_tokens"), answer.usage, strict=True))
        end += sse({"choices": [], "usage": usage})
    yield end + sse("[DONE]")


def _anthropic(answer):
    def event(kind, **fields):
        return f"event: {kind}\n".encode() + sse({"type": kind, **fields})

    blocks = []
    if answer.thought:
        deltas = [
            {"type": "thinking_delta", "thinking": answer.thought},
            {"type": "signature_delta", "signature": "signed"},
        ]
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if answer.text:
        deltas = ({"type": "text_delta", "text": piece} for piece in answer.pieces)
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in answer.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": call.written}]))

    tokens_in, tokens_out = answer.usage or (0, 0)
    yield event("message_start", message={"content": [], "usage": {"input_tokens": tokens_in}})
    for index, (block, deltas) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    reason = "max_tokens" if answer.cut_off else "tool_use" if answer.calls else "end_turn"
    yield event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": tokens_out})
    yield event("message_stop")


def _ollama(answer):
    def line(message, **fields):
        message = {"role": "assistant", "content": ""} | message
        return json.dumps({"message": message, "done": False} | fields).encode() + b"\n"

    if answer.thought:
        yield line({"thinking": answer.thought})
    for piece in answer.pieces:
        yield line({"content": piece})
    for call in answer.calls:
        function = {"name": call.name, "arguments": call.arguments}
        yield line({"tool_calls": [{"id": call.id, "function": function}]})
    usage = dict(zip(("prompt_eval_count", "eval_count"), answer.usage or (), strict=False))
    yield line({}, done=True, done_reason="length" if answer.cut_off else "stop", **usage)


DIALECTS = {
    "/v1/chat/completions": lambda answer: Raw(_openai(answer)),
    "/v1/messages": lambda answer: Raw(_anthropic(answer)),
    "/api/chat": lambda answer: Raw(
        _ollama(answer), headers={"Content-Type": "application/x-ndjson"}
    ),
}
