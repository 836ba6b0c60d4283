"""The parameters of the session methods. Fields that mm has no use for are ignored."""

from typing import Annotated

from msgspec import Meta, Struct

from mmclient import contract
from mmd.config.values import McpServer
from mmd.errors import UsageError
from mmd.rpc.content import Block
from mmd.rpc.methods import OfSession, Params
from mmd.session.client import Settings


class Hello(Settings, frozen=True):
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    cwd: str = "/"
    protocol: int = contract.PROTOCOL
    build: str | None = None
    stop_if_stale: bool = False


class FileCapabilities(Struct, frozen=True, rename="camel"):
    read_text_file: bool = False
    write_text_file: bool = False


class _ClientCapabilities(Struct, frozen=True):
    fs: FileCapabilities = FileCapabilities()


class _ClientInfo(Struct, frozen=True):
    name: str = ""


class Initialize(Params, frozen=True):
    protocol_version: int
    client_capabilities: _ClientCapabilities = _ClientCapabilities()
    client_info: _ClientInfo | None = None


class _Pair(Struct, frozen=True):
    name: str
    value: str


class _ListedServer(Struct, frozen=True):
    name: str
    type: str = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[_Pair, ...] = ()
    url: str | None = None
    headers: tuple[_Pair, ...] = ()

    def value(self) -> McpServer:
        if not {"stdio": self.command, "http": self.url}.get(self.type):
            raise UsageError(f"the MCP server {self.name} needs a command, or an http url")
        env, headers = ({p.name: p.value for p in pairs} for pairs in (self.env, self.headers))
        return McpServer(self.name, self.command, self.args, env, self.url, headers)


class InFolder(Params, frozen=True):
    cwd: str


class NewSession(InFolder, frozen=True):
    mcp_servers: tuple[_ListedServer, ...] = ()


class StoredSession(NewSession, frozen=True, kw_only=True):
    session_id: str


class ListSessions(Params, frozen=True):
    cwd: str | None = None
    cursor: str | None = None


class Prompt(OfSession, frozen=True):
    prompt: list[Block]


class SetOption(OfSession, frozen=True):
    config_id: str
    value: str


class Steer(OfSession, frozen=True):
    text: str


class Shell(OfSession, frozen=True):
    command: str


class Attach(NewSession, frozen=True):
    session_id: str | None = None


class Ask(OfSession, frozen=True):
    agent: str
    prompt: str
