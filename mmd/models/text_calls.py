"""Recognises a tool call that a model wrote as plain text. Such text is never run."""

import re

from mmd.models import quirks
from mmd.models.base import Reply, Request
from mmd.models.history import parse_object

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def is_call_in_text(request: Request, reply: Reply) -> bool:
    """Return whether the answer is an attempt to call a tool. A call quoted as code is not."""
    text = reply.message.text
    if reply.message.calls or not request.tools:
        return False
    if quirks.CALL_IN_TEXT.search(_CODE.sub("", text)):
        return True
    return "{" in text and not request.output_schema and _is_bare_call(request, text)


def _is_bare_call(request: Request, text: str) -> bool:
    """Return whether the whole answer is a JSON object with a tool's name and its arguments."""
    written = parse_object(text.strip().strip("`").removeprefix("json")) or {}
    has_arguments = "arguments" in written or "parameters" in written
    is_definition = "description" in written
    is_offered = any(tool.name == written.get("name") for tool in request.tools)
    return has_arguments and is_offered and not is_definition
