"""An `Answer` as each API streams it. The events fit the types of the official packages."""

import itertools
import json

from tests.support.replies import Raw, sse

_item_numbers = itertools.count(1)


def _event(kind, **fields):
    return f"event: {kind}\n".encode() + sse({"type": kind, **fields})


def _chat(answer):
    def chunk(**fields):
        head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return sse(head | fields)

    def delta(finish_reason=None, **fields):
        return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    if answer.thought:
        yield delta(reasoning_content=answer.thought)
    for piece in answer.pieces:
        yield delta(content=piece)
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "arguments": call.written}
        yield delta(tool_calls=[{"index": index, "id": call.id, "function": function}])
    end = delta("length" if answer.cut_off else "tool_calls" if answer.calls else "stop")
    if answer.usage:
        cached, written, reasoning = answer.details
        usage = {
            "prompt_tokens": answer.usage[0],
            "completion_tokens": answer.usage[1],
            "total_tokens": sum(answer.usage),
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
        end += chunk(choices=[], usage=usage)
    yield end + sse("[DONE]")


def _responses(answer):
    numbers = itertools.count()
    output = []

    def event(kind, **fields):
        return _event(f"response.{kind}", sequence_number=next(numbers), **fields)

    def response(status, **fields):
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return head | settings | {"status": status, "output": output} | fields

    def item(start, delta_kind, pieces, finish, **place):
        """`finish` takes the joined pieces, and gives the fields that the item ends with."""
        index = {"output_index": len(output)}
        yield event("output_item.added", item=start, **index)
        sent = []
        for piece in pieces:
            sent.append(piece)
            yield event(f"{delta_kind}.delta", delta=piece, item_id=start["id"], **index, **place)
        output.append(start | finish("".join(sent)))
        yield event("output_item.done", item=output[-1], **index)

    yield event("created", response=response("in_progress"))
    if answer.thought:
        yield from item(
            {"type": "reasoning", "id": f"rs_{next(_item_numbers)}", "summary": []},
            "reasoning_summary_text",
            [answer.thought],
            lambda text: {
                "summary": [{"type": "summary_text", "text": text}],
                "encrypted_content": "sealed",
            },
            summary_index=0,
        )
    if answer.text:
        message = {"type": "message", "id": f"msg_{next(_item_numbers)}", "role": "assistant"}
        yield from item(
            message | {"status": "in_progress", "content": []},
            "output_text",
            answer.pieces,
            lambda text: {
                "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            },
            content_index=0,
            logprobs=[],
        )
    for call in answer.calls:
        names = {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        yield from item(
            {"type": "function_call", "arguments": "", **names},
            "function_call_arguments",
            [call.written],
            lambda text: {"arguments": text},
        )
    cached, written, reasoning = answer.details
    usage = answer.usage and {
        "input_tokens": answer.usage[0],
        "output_tokens": answer.usage[1],
        "total_tokens": sum(answer.usage),
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        "output_tokens_details": {"reasoning_tokens": reasoning},
    }
    status = "incomplete" if answer.cut_off else "completed"
    details = {"reason": "max_output_tokens"} if answer.cut_off else None
    yield event(status, response=response(status, usage=usage, incomplete_details=details))


def _anthropic(answer):
    blocks = []
    if answer.thought:
        deltas = [
            {"type": "thinking_delta", "thinking": answer.thought},
            {"type": "signature_delta", "signature": "signed"},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.text:
        deltas = ({"type": "text_delta", "text": piece} for piece in answer.pieces)
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in answer.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": call.written}]))

    tokens_in, tokens_out = answer.usage or (0, 0)
    cached, written, reasoning = answer.details
    usage = {
        "input_tokens": tokens_in - cached - written,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": written,
        "output_tokens": 0,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    yield _event("message_start", message=message | {"content": [], "usage": usage})
    for index, (block, deltas) in enumerate(blocks):
        yield _event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    reason = "max_tokens" if answer.cut_off else "tool_use" if answer.calls else "end_turn"
    usage = {"output_tokens": tokens_out, "output_tokens_details": {"thinking_tokens": reasoning}}
    yield _event("message_delta", delta={"stop_reason": reason}, usage=usage)
    yield _event("message_stop")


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
    "/v1/chat/completions": lambda answer: Raw(_chat(answer)),
    "/v1/responses": lambda answer: Raw(_responses(answer)),
    "/v1/messages": lambda answer: Raw(_anthropic(answer)),
    "/api/chat": lambda answer: Raw(
        _ollama(answer), headers={"Content-Type": "application/x-ndjson"}
    ),
}
