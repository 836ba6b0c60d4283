"""Give a Claude Code command hook its input and environment, and run it as a script."""

import asyncio
import hashlib
import os
import re
from contextlib import suppress
from tempfile import NamedTemporaryFile

import msgspec
from msgspec.structs import replace

from mmclient import contract
from mmd.config.claude_names import SOURCES, tool_names
from mmd.config.rules_in_force import folders_for
from mmd.config.values import FILE_TOOLS, ClaudeHandler
from mmd.errors import ProcessError
from mmd.hooks.claude import tools
from mmd.hooks.claude.reply import read_reply, require_started
from mmd.hooks.claude.transcript import transcript_file
from mmd.hooks.reply import Reply
from mmd.hooks.ruling import call_of
from mmd.hooks.script import Script
from mmd.messages import Json, join
from mmd.policy.rule_set import RuleSet

_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_\w+)\}")


async def run_handler(handler: ClaudeHandler, payload: Json, script: Script) -> Reply:
    """Translate an event for a Claude Code hook, run the hook, and translate its reply."""
    applies, may_allow = await _check_condition(handler, payload, script)
    if not applies:
        return Reply()
    call = _Call(handler, payload, script)
    match handler.event:
        case "PreToolUse":
            reply = await call.before_tool()
            return (
                replace(reply, action=None) if reply.action == "allow" and not may_allow else reply
            )
        case "PostToolUse":
            return Reply() if payload.get("error") else await call.about_tool(call.paths()[0])
        case "UserPromptSubmit":
            return await call.ask({"prompt": payload["prompt"]})
        case "Stop":
            fields = {
                "stop_hook_active": script.supervisor.sent_back,
                "last_assistant_message": payload["answer"],
                "background_tasks": [],
                "session_crons": [],
            }
            return await call.ask(fields)
    return await call.at_start() if payload["source"] in handler.sources else Reply()


async def _check_condition(
    handler: ClaudeHandler, payload: Json, script: Script
) -> tuple[bool, bool]:
    """Return whether the handler's `if` may match the call, and whether it covers all of it.

    In doubt the hook runs, so that no guard is dodged, but its `allow` does not count.
    """
    if handler.rules is None:
        return True, True
    env = script.guard.owner.process_env.env
    rules = RuleSet(handler.rules, folders_for(None, payload["cwd"], env))
    call = call_of(payload)
    return await asyncio.to_thread(
        lambda: (bool(rules.catches(call, denies=False, in_doubt=True)), rules.covers(call))
    )


class _Call:
    def __init__(self, handler: ClaudeHandler, payload: Json, script: Script) -> None:
        self._handler = handler
        self._payload = payload
        self._script = script
        process_env = script.guard.owner.process_env
        self._tool: Json = payload.get("tool", {})
        self._home = process_env.env.get("HOME") or os.path.expanduser("~")
        self._env = {"CLAUDE_PROJECT_DIR": handler.project_dir or process_env.cwd}
        if root := handler.plugin_root:
            self._env |= {"CLAUDE_PLUGIN_ROOT": root, "CLAUDE_PLUGIN_DATA": _plugin_data(root)}

    def paths(self) -> list[str | None]:
        """Return a file's absolute path as the model wrote it, and the real one if it differs."""
        written = self._tool["input"].get("path")
        if self._tool["name"] not in FILE_TOOLS or not isinstance(written, str):
            return [None]
        expanded = self._home + written[1:] if written.startswith("~/") else written
        named = os.path.normpath(os.path.join(self._payload["cwd"], expanded))
        return list(dict.fromkeys([named, self._payload.get("path", named)]))

    async def before_tool(self) -> Reply:
        """Run the hook on each name of a file that is reached through a link."""
        for path in self.paths():
            reply = await self.about_tool(path)
            if reply.action in ("deny", "ask") or reply.rewrites:
                break
        return reply

    async def about_tool(self, path: str | None) -> Reply:
        payload = self._payload
        name = self._tool["name"]
        given = tools.their_input(name, self._tool["input"], path)
        fields = {
            "tool_name": tool_names(name)[0],
            "tool_input": given,
            "tool_use_id": self._tool["id"],
        }
        if "output" in payload:
            fields["tool_response"] = tools.their_response(name, payload["output"], path)
            fields["duration_ms"] = payload["durationMs"]
        reply = await self.ask(fields)
        if reply.rewrites.get("input") == tools.our_input(name, given):
            reply = replace(reply, rewrites={})  # the translation alone is no rewrite
        return reply

    async def at_start(self) -> Reply:
        with NamedTemporaryFile(prefix="mm-claude-env-") as exports:
            is_in_reach = not self._script.guard.hook.sandbox
            self._env["CLAUDE_ENV_FILE"] = exports.name if is_in_reach else os.devnull
            reply = await self.ask({"source": SOURCES[self._payload["source"]]})
            if not os.fstat(exports.fileno()).st_size:
                return reply
        return replace(reply, notice=join(reply.notice, "mm does not apply CLAUDE_ENV_FILE."))

    async def ask(self, fields: Json) -> Reply:
        payload = self._payload
        event = {
            "session_id": payload["sessionId"],
            "cwd": payload["cwd"],
            "permission_mode": "default",
            "hook_event_name": self._handler.event,
        }
        if "asked" in payload:
            event |= {"agent_id": payload["sessionId"], "agent_type": payload["agent"]}
        command = self._command()
        messages = await self._script.supervisor.conversation()
        guard = self._script.guard
        sandbox = guard.owner.sandbox if guard.hook.sandbox else None
        async with transcript_file(messages, payload, sandbox) as transcript:
            stdin = msgspec.json.encode(event | {"transcript_path": transcript} | fields)
            finished = await self._script.execute(stdin, command, self._env)
        try:
            require_started(command, finished)
            return read_reply(self._handler, self._tool.get("name", ""), finished)
        except ProcessError as error:
            error.stderr = finished.stderr
            raise

    def _command(self) -> list[str]:
        line = self._script.guard.hook.command or ""
        args = self._handler.args
        if args is None:
            return [f"/bin/{self._handler.shell}", "-c", line]
        return [
            _PLACEHOLDER.sub(lambda found: self._env.get(found[1], found[0]), word)
            for word in (line, *args)
        ]


def _plugin_data(root: str) -> str:
    name = f"{os.path.basename(root)}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
    folder = os.path.join(contract.state_dir(), "plugins", name)
    with suppress(OSError):  # a hook that needs the folder will say so
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder
