"""Turn a Claude Code hook's exit status and output into a reply."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from mmd.config.values import ClaudeHandler
from mmd.errors import ProcessError
from mmd.hooks.claude import tools
from mmd.hooks.reply import Finished, Reply
from mmd.messages import Json, join
from mmd.processes import describe_exit

_BLOCK = 2
_TEXT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")
_DECISIONS = {"approve": "allow", "block": "deny"}
_FILE_NAME = re.compile(r"(?<![\w.-])\w[\w.-]*(?![\w./-])")
_LOST_DECISION = re.compile(r'"(permissionDecision|decision|hookSpecificOutput)"\s*:')


class _Specific(Struct, frozen=True, rename="camel"):
    hook_event_name: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: Json | None = None
    updated_tool_output: Any = None
    updated_mcp_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")
    additional_context: str | None = None


class _Output(Struct, frozen=True, rename="camel"):
    go_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "block"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific = _Specific()
    # These belong one level down, and are read here so that they are not lost in silence.
    permission_decision: Any = None
    updated_input: Any = None
    additional_context: str | None = None

    @property
    def verdict(self) -> tuple[str | None, str]:
        """The action and its reason. If the old and the new form disagree, a refusal wins."""
        specific = self.hook_specific_output
        if specific.permission_decision and self.decision != "block":
            return specific.permission_decision, specific.permission_decision_reason or ""
        reason = self.reason or specific.permission_decision_reason
        return _DECISIONS.get(self.decision or ""), reason or ""


def require_started(command: Sequence[str], finished: Finished) -> None:
    """Raise `ProcessError` if status 2 came from an interpreter that could not load the script.

    Python, sh, Perl, awk, jq and uv all use that status then, which would read as a block.
    """
    if finished.status != _BLOCK:
        return
    names = "|".join(map(re.escape, _FILE_NAME.findall(" ".join(command))))
    name = rf"(?<![\w.-])(?:{names})"
    complaints = (
        rf"(?:can't|cannot|could not) open[^\n]*{name}['\"`: ]",
        rf"failed to spawn[^\n]*{name}`",
        rf"{name}: (?:no such file|permission denied)",
        rf"{name}: (?:-c: )?(?:line )?\d+: (?:syntax error|unexpected EOF)",
    )
    if names and re.search("|".join(complaints), finished.stderr, re.IGNORECASE):
        raise ProcessError("could not load its script, and exited with status 2")


def read_reply(handler: ClaudeHandler, tool: str, finished: Finished) -> Reply:
    """Return the reply. Raises `ProcessError` where Claude Code would warn and go ahead."""
    text = finished.stdout.decode(errors="replace").strip()
    if finished.status == _BLOCK:
        output = _Output()
        with suppress(ProcessError):
            output = _parse(text, handler.event) or output
        action, reason = output.verdict
        stated = reason if action == "deny" else ""
        return _reply(handler.event, output, "deny", stated or finished.stderr)
    parsed = _parse(text, handler.event)
    if finished.status and (handler.must_succeed or parsed in (None, _Output())):
        raise ProcessError(describe_exit(finished.status))
    if parsed is None:
        return Reply(context=text if handler.event in _TEXT_IS_CONTEXT else "")
    reply = _reply(handler.event, parsed, *parsed.verdict)
    if reply.action == "deny":
        return reply
    return msgspec.structs.replace(
        reply, rewrites=_rewrites(handler.event, tool, parsed.hook_specific_output)
    )


def _parse(text: str, event: str) -> _Output | None:
    """Return the JSON output, or None for plain text."""
    try:
        fields = msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        if event != "SessionStart" and _LOST_DECISION.search(text):
            raise ProcessError("printed a decision that is not one JSON object") from None
        return None
    try:
        output = msgspec.convert(fields, _Output)
    except msgspec.ValidationError as error:
        where = str(error).rpartition(" - at ")[2]  # the rest can quote a value
        raise ProcessError(f"answered with an invalid value for {where}") from None
    if output.permission_decision or output.updated_input:
        raise ProcessError("answered with a decision or an input outside hookSpecificOutput")
    if output.hook_specific_output.hook_event_name not in (None, event):
        raise ProcessError(f"answered with a hookEventName other than {event}")
    return output


def _reply(event: str, output: _Output, action: str | None, reason: str) -> Reply:
    context = join(output.hook_specific_output.additional_context, output.additional_context)
    notice = output.system_message or ""
    if output.go_on is False:
        reason = output.stop_reason or "it stopped the agent"
        if event in ("Stop", "SessionStart"):  # no work is under way
            return Reply(notice=join(notice, output.stop_reason))
        return Reply("deny", reason, notice=notice, halts=True)
    if event == "PreToolUse":
        if action == "defer":
            raise ProcessError("answered defer, which mm does not support")
        return Reply(action, reason, context, notice=notice)
    blocked = action == "deny"
    if event == "Stop" and (blocked or context):
        return Reply("deny", join(reason if blocked else "", context), notice=notice)
    if not blocked:
        return Reply(context=context, notice=notice)
    if event == "PostToolUse":
        return Reply(context=join(reason or "A hook objected to this.", context), notice=notice)
    if event == "SessionStart":
        return Reply(context=context, notice=join(notice, reason))
    return Reply("deny", reason, notice=notice)


def _rewrites(event: str, tool: str, specific: _Specific) -> Json:
    if event == "PreToolUse" and specific.updated_input is not None:
        return {"input": tools.our_input(tool, specific.updated_input)}
    for response in (specific.updated_tool_output, specific.updated_mcp_output):
        if event == "PostToolUse" and response is not None:
            return {"output": tools.our_output(tool, response)}
    return {}
