"""Write a conversation in the format of Claude Code's transcripts, for `transcript_path`."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from tempfile import NamedTemporaryFile
from typing import IO

import msgspec

from mmd.config.claude_names import tool_names
from mmd.errors import ProcessError
from mmd.hooks.claude.tools import their_input
from mmd.messages import AssistantMessage, Json, Message, ToolCall, ToolResult, UserMessage
from mmd.sandbox import Sandbox


@asynccontextmanager
async def transcript_file(
    messages: Sequence[Message], payload: Json, sandbox: Sandbox | None
) -> AsyncIterator[str]:
    """Yield the path of a file with a JSON line for each message, as seen from `sandbox`."""
    messages = list(messages)
    if "answer" in payload and not (messages and messages[-1].text == payload["answer"]):
        messages.append(AssistantMessage(payload["answer"]))
    try:
        folder = sandbox.log_folder() if sandbox else None
        real_folder = folder.real if folder else None
        with NamedTemporaryFile(prefix="mm-transcript-", suffix=".jsonl", dir=real_folder) as file:
            if messages:
                await asyncio.to_thread(_write, file, messages, payload)
            yield os.path.join(folder.path, os.path.basename(file.name)) if folder else file.name
    except OSError as error:
        raise ProcessError(f"got no transcript file: {error.strerror}") from error


def _write(file: IO[bytes], messages: Sequence[Message], payload: Json) -> None:
    session = payload["sessionId"]
    for number, message in enumerate(messages):
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        entry = {
            "type": role,
            "uuid": f"{session}-{number}",
            "parentUuid": f"{session}-{number - 1}" if number else None,
            "sessionId": session,
            "cwd": payload["cwd"],
            "isSidechain": False,
            "message": {"role": role, "content": _content(message)},
        }
        file.write(msgspec.json.encode(entry) + b"\n")
    file.flush()


def _content(message: Message) -> str | list[Json]:
    match message:
        case UserMessage():
            return message.text or message.context
        case AssistantMessage():
            return list(_blocks(message))
        case ToolResult():
            result = {"tool_use_id": message.call_id, "content": message.text}
            return [{"type": "tool_result", **result, "is_error": message.failed}]


def _blocks(message: AssistantMessage) -> Iterator[Json]:
    if message.text:
        yield {"type": "text", "text": message.text}
    for call in message.calls:
        name = tool_names(call.name)[0]
        yield {"type": "tool_use", "id": call.id, "name": name, "input": _arguments(call)}


def _arguments(call: ToolCall) -> Json:
    try:
        return their_input(call.name, msgspec.json.decode(call.arguments, type=Json), None)
    except (msgspec.DecodeError, RecursionError):
        return {}
