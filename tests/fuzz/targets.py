"""Each target takes any bytes, and fails on an unexpected exception or a broken rule."""

import asyncio
import contextlib
import io
import json
import os
import socket
import struct
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import msgspec

from mmclient import Failure
from mmctl import options
from mmd.config.agents import AgentReader
from mmd.config.claude_rules import convert
from mmd.config.files import Files
from mmd.config.hook_events import EVENTS
from mmd.config.rules import parse_rule
from mmd.config.sources import Source, Sources
from mmd.config.values import ClaudeHandler, ModelChoice
from mmd.errors import ConfigError, ProcessError, ToolError
from mmd.hooks.claude.reply import read_reply
from mmd.hooks.reply import Finished, parse_reply
from mmd.jsonrpc import Peer
from mmd.messages import ToolResult, UserMessage
from mmd.models import framing
from mmd.models.apis.anthropic import Anthropic
from mmd.models.apis.chat import Chat
from mmd.models.apis.ollama import Ollama
from mmd.models.apis.responses import Responses
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import ServerFault, brief
from mmd.network import http
from mmd.network.streams import Stream
from mmd.policy.call import Call as PlannedCall
from mmd.policy.rule_set import Folders, RuleSet
from mmd.policy.shell import read_line
from mmd.sandbox.git import config as git_config
from mmd.sandbox.git import index as git_index
from mmd.tools import skills, text
from tests.support import ROOT, Answer, Call, sse
from tests.support.dialects import DIALECTS

_MODEL = ModelChoice("openai", "m")
_CLAUDE_EVENTS = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop", "SessionStart")


def frames(data):
    """Where the packets end makes no difference."""
    for kind in (framing.Events, framing.Lines):
        whole, split = kind(), kind()
        pieces = [one for at in range(0, len(data), 3) for one in split.feed(data[at : at + 3])]
        assert whole.feed(data) + whole.finish() == pieces + split.finish()


def stream(api, data):
    """What is read as a reply can be stored and sent back."""
    builder = api.builder(lambda event: None)
    documents = framing.Lines() if api is Ollama else framing.choose("", data)
    try:
        builder.read(documents.feed(data) + documents.finish())
        builder.finish()
    except ServerFault as fault:
        assert len(brief(fault.body, ["secret"]).encode()) < 1300
    except msgspec.DecodeError:
        pass
    else:
        reply = builder.build(str(_MODEL), set())
        results = [ToolResult(call.id, "") for call in reply.message.calls]
        assert len({result.call_id for result in results}) == len(results)
        assert reply.usage is None or 0 <= reply.usage.total < 2**63
        msgspec.json.encode(reply.message)
        request = Request("", [UserMessage("go"), reply.message, *results])
        json.loads(api(_MODEL).encode(request, Endpoint("", "", 1)))


class _NoOtherFiles(Sources):
    def read(self, path, limit):
        raise ConfigError(f"cannot read {path!r}")


def agent_file(data):
    try:
        AgentReader(Files(_NoOtherFiles(), {})).agent(Source("/agent.yaml", data, ""))
    except ConfigError as error:
        assert str(error).encode().startswith(b"/agent.yaml:")


def hook_reply(data):
    for event in EVENTS.values():
        try:
            reply = parse_reply(event, data)
        except ProcessError as error:
            assert len(str(error).encode()) < 400
        else:
            assert reply.action in (None, *event.actions)
            assert set(reply.rewrites) <= set(event.rewrites)
            msgspec.json.encode(reply)


def claude_hook_reply(data):
    """Exit status 2 refuses a call, whatever is printed."""
    for event in _CLAUDE_EVENTS:
        for status, tool in enumerate(("bash", "read", "bash", "s__tool")):
            try:
                finished = Finished(status % 3, data, "")
                reply = read_reply(ClaudeHandler(event), tool, finished)
            except ProcessError:
                assert status != 2
            else:
                assert (event, status) != ("PreToolUse", 2) or reply.action == "deny"
                msgspec.json.encode(reply)


def allow_rule(data):
    """Nothing is run: `tests/policy/test_against_bash.py` compares the parser with bash."""
    pattern, _, line = data.decode(errors="replace").replace("\0", "").partition("\n")
    plain = read_line(line).plain
    assert all(plain or ())
    if plain and not set(line) & set("'\\\""):
        assert not set(line) & set("`()")
    rules = []
    for tool in ("Bash", "Edit"):
        with contextlib.suppress(ConfigError):
            rules += convert(f"{tool}({pattern})", "", None)
            rules.append(parse_rule(f"{tool.lower()}({pattern})", "allow", ""))
    rule_set = RuleSet([rule for rule in rules if rule.pattern], Folders("/work", "/home/me"))
    assert plain or not rule_set.covers(PlannedCall("bash", line))
    rule_set.catches(PlannedCall("bash", line))
    edit = PlannedCall("edit", line, f"/work/{line}")
    assert rule_set.catches(edit) or not rule_set.covers(edit)


def skill(data):
    try:
        header = skills.parse_header(text.with_newlines(text.decode(data)[0]))
    except ToolError as error:
        assert str(error)
    else:
        assert header.description
        assert b"\n" not in f"{header.name}{header.description}{header.hint}".encode()


async def _exchange(data):
    async def echo(params):
        return params

    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        theirs.sendall(data + b'\n{"jsonrpc":"2.0","id":"the end","method":"echo"}\n')
        theirs.shutdown(socket.SHUT_WR)
        failures = []
        asyncio.get_running_loop().set_exception_handler(lambda _, what: failures.append(what))
        peer = Peer(reader, writer, {"echo": echo})
        await peer.serve()
        await peer.close(1)
        assert not failures
        return await asyncio.get_running_loop().sock_recv(theirs, 1 << 20)


def jsonrpc(data):
    """Whatever came before, the next request is answered."""
    replies = [json.loads(line) for line in asyncio.run(_exchange(data)).splitlines()]
    assert {"jsonrpc": "2.0", "id": "the end", "result": {}} in replies


class _Recording(Stream):
    """A stream that needs no socket. It gives its bytes a few at a time."""

    def __init__(self, data=b""):
        super().__init__(None)
        self.written, self._source = b"", io.BytesIO(data)

    def write(self, data):
        self.written += data

    def finish(self):
        pass

    def _receive(self, limit):
        return self._source.read(min(limit, 7))


def _forward(data):
    """Return a request as it was read, and the bytes that another proxy would be sent."""
    client, server = _Recording(data), _Recording()
    request = http.read_request(client)
    server.write(request.head([]))
    request.send_body(client, server)
    return request, server.written


def proxy_request(data):
    """What is passed on is one request, for the host that was checked, and reads the same again."""
    try:
        request, sent = _forward(data)
    except (ValueError, ConnectionAbortedError):
        return
    first, *headers = sent.partition(b"\r\n\r\n")[0].decode("latin-1").split("\r\n")
    assert not set("\r\n\0") & set("".join([first, *headers]))
    address = urlsplit("//" * request.is_tunnel + first.split(" ")[1])
    assert (address.hostname, address.port or 80) == request.target
    assert [h for h in headers if h.lower().startswith("host:")] == [f"Host: {address.netloc}"]
    if len(headers) <= http.MAX_HEADERS:
        assert _forward(sent + b"GET http://b.invalid/ HTTP/1.1\r\n\r\n") == (request, sent)


def git_data(data):
    """Commands write these files, and the daemon reads them."""
    entries = git_config.parse(os.fsdecode(data))
    again = git_config.parse(os.fsdecode(git_config.render(entries)))
    assert [(each.name, each.value) for each in again] == [(e.name, e.value) for e in entries]
    with suppress(ValueError, IndexError, struct.error):
        assert len(list(git_index.parse(data, 20))) <= len(data)


def command_line(data):
    """Only a word that is `--yolo` turns approvals off."""
    words = [os.fsdecode(word) for word in data.split(b"\0")]
    arguments = options.parse(words)
    with suppress(Failure):
        arguments.check()
        assert "yolo" not in arguments.options or "--yolo" in words


def _streams(path, *more):
    answer = Answer(["<think>a</think>", "é"], [Call("bash", {"command": "ls"}, "a")], "hmm")
    return [b"".join(DIALECTS[path](answer).body), *more]


_DETAILS = {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "a"}]}
_ERROR = sse({"error": {"code": 500, "type": "api_error", "message": "<title>a</title>"}})
_OPENAI = _streams("/v1/chat/completions", _ERROR, sse({"choices": [{"delta": _DETAILS}]}))
_CLAUDE_REPLY = {
    "hookSpecificOutput": {
        "permissionDecision": "allow",
        "updatedInput": {"command": "ls", "timeout": 5},
        "updatedToolOutput": {"stdout": "a", "content": [{"type": "text", "text": "a"}]},
    },
    "continue": True,
    "decision": "approve",
}
TARGETS = {
    "frames": (frames, _OPENAI),
    "openai": (partial(stream, Chat), _OPENAI),
    "responses": (partial(stream, Responses), _streams("/v1/responses", _ERROR)),
    "anthropic": (partial(stream, Anthropic), _streams("/v1/messages", _ERROR)),
    "ollama": (partial(stream, Ollama), _streams("/api/chat")),
    "agent-file": (
        agent_file,
        [f.read_bytes()[:2000] for f in sorted(ROOT.glob("demos/*/*.yaml"))],
    ),
    "hook-reply": (hook_reply, [b'{"action":"deny","reason":"a"}', b'{"input":{"a":[1e9]}}']),
    "claude-reply": (claude_hook_reply, [json.dumps(_CLAUDE_REPLY).encode()]),
    "allow-rule": (allow_rule, [b"git *\ngit a 'b' 2>&1 | git \"c\" && env git {a} >/dev/null"]),
    "skill": (
        skill,
        [b'---\nname: &a a\ndescription: >\n  b: c\nm: {? [*a] : !!str "\\xe9"}\n---\n'],
    ),
    "jsonrpc": (
        jsonrpc,
        [b'[{"jsonrpc":"2.0","id":1,"method":"echo","params":[1e9]},{"error":1}]'],
    ),
    "proxy": (
        proxy_request,
        [
            b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\nHost: b.invalid\r\n\r\n",
            b"POST http://A.invalid.:81?a#b HTTP/1.0\r\nContent-Length: 2\r\nA: b\r\n\r\nab",
            b"PUT http://a.invalid/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"2;x\r\nab\r\n0\r\nA: b\r\n\r\n",
        ],
    ),
    "git": (
        git_data,
        [
            b'[remote "a\\"b"]\n\turl = "x \\t" y ; z\n[a.b]c\nd = e\\\nf\n',
            *(b"DIRC\0\0\0%c\0\0\0\2" % version + bytes(140) for version in (2, 4)),
        ],
    ),
    "options": (command_line, [b"a.yaml\0--model=m\0-cp\0--resume\0id\0--\0--yolo"]),
}
