"""An editor made of the official ACP client. Every message from mm must fit ACP's schema."""

import asyncio
import gzip
import json
from functools import cache

import acp
from acp.connection import StreamDirection
from acp.schema import (
    ClientCapabilities,
    FileSystemCapabilities,
    RequestPermissionResponse,
    TextContentBlock,
)
from jsonschema import Draft202012Validator

from tests.support.user import ROOT
from tests.support.waiting import PATIENCE_SECONDS

_DEFINITIONS = json.loads(
    gzip.decompress((ROOT / "tests/fixtures/acp/schema.json.gz").read_bytes())
)["$defs"]


@cache
def _validator(name):
    return Draft202012Validator({"$defs": _DEFINITIONS, "$ref": f"#/$defs/{name}"})


def validate(method, kind, value):
    """The schema's root accepts anything, so each method is held to its own definition."""
    (name,) = (
        name
        for name, definition in _DEFINITIONS.items()
        if definition.get("x-method") == method and name.endswith(kind)
    )
    _validator(name).validate(value)


class Editor:
    """Blocking: `editor.run(editor.agent.list_sessions())`. The client runs only inside `run`."""

    def __init__(self, mm, file, way, *, buffers=None, env=None):
        self.cwd = str(mm.cwd)
        self.received = []
        self.choice = "allow_once"
        """The kind of option to choose in an approval, or None to leave the approval open."""
        self.buffers = buffers
        """The text of the files that are open, by path."""
        self._methods = {}
        self._runner, self._process = asyncio.Runner(), None
        self.capabilities = self.run(self._connect(mm, file, way, env)).agent_capabilities

    async def _connect(self, mm, file, way, env):
        if way == "socket":
            reader, self._writer = await asyncio.open_unix_connection(mm.socket)
        else:
            pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
            self._process = await asyncio.create_subprocess_exec(
                "mm", file, "--acp", cwd="/", env=mm.environment(env), **pipes
            )
            reader, self._writer = self._process.stdout, self._process.stdin
        self.agent = acp.connect_to_agent(self, self._writer, reader, observers=[self._observe])
        if way == "socket":
            await self.agent.ext_method("mm/hello", {"agent": file, "env": mm.environment(env)})
        offered = self.buffers is not None
        files = FileSystemCapabilities(read_text_file=offered, write_text_file=offered)
        return await self.agent.initialize(acp.PROTOCOL_VERSION, ClientCapabilities(fs=files))

    def _observe(self, event):
        if event.direction is StreamDirection.INCOMING:
            self.received.append(event.message)
        elif "method" in event.message:
            self._methods[event.message.get("id")] = event.message["method"]

    def close(self):
        self.run(self._disconnect())
        self._runner.close()
        for message in self.received:
            assert message["jsonrpc"] == "2.0"
            if "method" in message:
                kind = "Request" if "id" in message else "Notification"
                validate(message["method"], kind, message["params"])
            elif "error" in message:
                _validator("Error").validate(message["error"])
            elif not (method := self._methods[message["id"]]).startswith("_"):
                validate(method, "Response", message["result"])

    async def _disconnect(self):
        await self.agent.close()
        self._writer.close()
        if self._process:
            await self._process.wait()

    # What the official client calls.

    async def session_update(self, **_):
        pass

    async def request_permission(self, options, **_):
        if self.choice is None:
            await asyncio.Future()
        (chosen,) = (option.option_id for option in options if option.kind == self.choice)
        return RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def read_text_file(self, path, **_):
        if path not in self.buffers:
            raise acp.RequestError.resource_not_found(path)
        return acp.ReadTextFileResponse(content=self.buffers[path])

    async def write_text_file(self, path, content, **_):
        self.buffers[path] = content
        return acp.WriteTextFileResponse()

    # What tests call.

    def run(self, awaitable):
        return self._runner.run(asyncio.wait_for(awaitable, PATIENCE_SECONDS))

    def wait_until(self, condition):
        async def poll():
            while not condition():
                await asyncio.sleep(0.005)

        self.run(poll())

    def new_session(self):
        return self.run(self.agent.new_session(cwd=self.cwd)).session_id

    def load(self, session):
        self.run(self.agent.load_session(cwd=self.cwd, session_id=session))

    def start_prompt(self, session, *blocks):
        prompt = [
            TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks
        ]
        turn = self.agent.prompt(session_id=session, prompt=prompt)
        return self._runner.get_loop().create_task(turn)

    def prompt(self, session, *blocks):
        """The stop reason."""
        return self.run(self.start_prompt(session, *blocks)).stop_reason

    def cancel(self, session, turn):
        self.run(self.agent.cancel(session))
        return self.run(turn).stop_reason

    def params_of(self, method):
        return [message["params"] for message in self.received if message.get("method") == method]

    @property
    def approvals(self):
        return self.params_of("session/request_permission")

    def updates(self, *kinds):
        updates = (params["update"] for params in self.params_of("session/update"))
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def calls(self):
        """Each tool call's title, with the statuses that it went through."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            if update["sessionUpdate"] == "tool_call":
                assert update["toolCallId"] not in calls
                calls[update["toolCallId"]] = update["title"], []
            calls[update["toolCallId"]][1].append(update["status"])
        return list(calls.values())
