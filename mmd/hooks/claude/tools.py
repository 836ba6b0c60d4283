"""Convert tool inputs and results to Claude Code's shapes, and back."""

import json
from contextlib import suppress
from typing import Any

from mmd.config.values import RELAY_TOOL
from mmd.errors import ProcessError
from mmd.messages import Json

_THEIR_FIELDS = {
    "bash": {"command": "command", "timeout": "timeout"},
    "read": {"path": "file_path", "offset": "offset", "limit": "limit"},
    "write": {"path": "file_path", "content": "content"},
    "edit": {"path": "file_path", "old": "old_string", "new": "new_string", "all": "replace_all"},
    RELAY_TOOL: {"agent": "subagent_type", "prompt": "prompt", "with_context": "with_context"},
}


def their_input(tool: str, ours: Json, path: str | None) -> Json:
    if not (fields := _THEIR_FIELDS.get(tool)):
        return ours
    theirs = {name: ours[key] for key, name in fields.items() if ours.get(key) is not None}
    if path:
        theirs["file_path"] = path
    if "timeout" in theirs:
        with suppress(ValueError, TypeError, OverflowError):
            theirs["timeout"] = round(float(theirs["timeout"]) * 1000)
    if tool == "edit":
        theirs.setdefault("replace_all", False)
    if tool == RELAY_TOOL:
        theirs["description"] = f"Ask {ours.get('agent')}"
    return theirs


def our_input(tool: str, theirs: Json) -> Json:
    """Convert a rewritten input back. Raises `ProcessError` if mm's tool cannot do it."""
    if not (fields := _THEIR_FIELDS.get(tool)):
        return theirs
    for name, value in theirs.items():
        if value and name not in (*fields.values(), "description"):
            raise ProcessError(f"set {name[:40]} in updatedInput, which mm's {tool} does not have")
    ours = {key: theirs[name] for key, name in fields.items() if name in theirs}
    if ours.get("all") is False:  # the default, which `their_input` filled in
        del ours["all"]
    if isinstance(ours.get("timeout"), int | float):
        with suppress(OverflowError):  # the tool refuses it as it is
            ours["timeout"] /= 1000
    return ours


def their_response(tool: str, output: str, path: str | None) -> Any:
    if tool == "bash":
        return {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
    if tool == "read":
        return {"type": "text", "file": {"filePath": path, "content": output}}
    if tool in ("write", "edit"):
        return {"filePath": path, "success": True, "message": output}
    blocks = [{"type": "text", "text": output}]
    return {"status": "completed", "content": blocks} if tool == RELAY_TOOL else blocks


def our_output(tool: str, response: Any) -> str:
    """Convert a rewritten result back. A wrong shape is an error, or a filter could leak."""
    match tool, response:
        case _, str():
            return response
        case "bash", {"stdout": str(stdout)}:
            return "\n".join(filter(None, [stdout, str(response.get("stderr") or "")]))
        case ("read", {"file": {"content": str(text)}}) | (
            "write" | "edit",
            {"message": str(text)},
        ):
            return text
        case "bash" | "read", _:
            raise ProcessError("gave an updatedToolOutput that lacks the shape of tool_response")
        case _, [*blocks] | {"content": [*blocks]}:
            return "\n".join(map(_block_text, blocks))
    return json.dumps(response, ensure_ascii=False)


def _block_text(block: Any) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
    return json.dumps(block, ensure_ascii=False)
