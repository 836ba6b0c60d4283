"""An agent as the rest of the daemon sees it: checked, with defaults filled and paths absolute."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from mmd.config.matcher import Matcher
from mmd.errors import ConfigError
from mmd.policy.call import BUILTIN_TOOLS as BUILTIN_TOOLS
from mmd.policy.call import FILE_TOOLS as FILE_TOOLS
from mmd.policy.call import MCP_SEPARATOR as MCP_SEPARATOR
from mmd.policy.call import RELAY_TOOL as RELAY_TOOL
from mmd.policy.rule import Rule

Provider = Literal["openai", "anthropic", "ollama", "local"]
Api = Literal["chat", "responses"]


class Origin(Struct, frozen=True):
    """Where something was declared."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Price(Struct, frozen=True):
    """Dollars for a million tokens. None where the file sets nothing."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class ModelChoice(Struct, frozen=True):
    provider: Provider
    name: str = ""
    """For `local`: a GGUF file's absolute path, or nothing for the embedded model."""
    base_url: str | None = None
    api_key_env: str | None = None
    context_window: int | None = None
    params: Mapping[str, Any] = {}
    api: Api | None = None
    api_key_command: str | None = None
    headers: Mapping[str, str] = {}
    """As written: `${VAR}` is not expanded yet."""
    retries: int | None = None
    price: Price | None = None
    origin: Origin | None = None
    """Where the `model` keys stand. None for a `PROVIDER/NAME` shorthand."""

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}" if self.name else self.provider


class Module(Struct, frozen=True, eq=False, weakref=True):
    """A WebAssembly module's bytes, as they were when the session opened."""

    path: str
    digest: str
    """The SHA-256 of `code`, in hex."""
    code: bytes


class PythonSource(Struct, frozen=True):
    """A `python:` hook's code, as it was when the session opened."""

    source: str
    file: str
    """The `.py` file, or the agent file that holds the code."""
    first_line: int = 1
    """The line of `file` on which `source` starts."""


class ClaudeHandler(Struct, frozen=True):
    """The extra settings of a hook that comes from a Claude Code file."""

    event: str
    """Claude Code's name for the event."""
    project_dir: str | None = None
    plugin_root: str | None = None
    args: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] | None = None
    """Its `if`, in mm's terms. None if it has none."""
    shell: str = "sh"
    sources: tuple[str, ...] = ()
    """The values of `source` that a `sessionStart` hook runs for."""
    must_succeed: bool = False
    """Whether an unexpected exit status is a failure even beside a valid reply."""


class Hook(Struct, frozen=True, eq=False):
    event: str
    name: str
    origin: Origin
    matcher: Matcher | None = None
    command: str | None = None
    module: Module | None = None
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    """`read` and `write` hold relative paths, with no `.` or `..` in them."""
    config: Any = None
    timeout: float = 10
    memory: int = 256 << 20
    skip_on_error: bool = False
    inherit: bool = False
    claude: ClaudeHandler | None = None
    matcher_line: int = 0
    python: PythonSource | None = None
    sandbox: bool = False
    """Whether its command runs inside the agent's sandbox."""

    @property
    def declaration(self) -> object:
        """A key that is equal when several agents include the same hook."""
        return (self.origin, self.event, self.skip_on_error, self.sandbox, self.claude)


class HookTest(Struct, frozen=True):
    name: str
    origin: Origin
    event: str
    input: Mapping[str, Any]
    expect: Mapping[str, Any]
    files: Mapping[str, str] = {}
    """Text to write into the case's directory, by clean relative path."""
    copies: tuple[str, ...] = ()
    """Files and folders to copy there, relative to the folder of `origin.file`."""


class Callee(Struct, frozen=True):
    name: str
    origin: Origin
    description: str = ""
    path: str | None = None
    command: str | None = None
    cwd: str | None = None
    timeout: float = 600
    remember: bool = False
    sandbox: bool = False


class McpServer(Struct, frozen=True):
    name: str
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    url: str | None = None
    headers: Mapping[str, str] = {}
    origin: Origin | None = None
    """None for a server that an editor listed, whose values hold no `${VAR}` to expand."""
    tools: tuple[str, ...] | None = None
    """Globs for the server's own names of the tools to offer. None for all."""
    sandbox: bool = False
    sse: bool = False
    """Whether `url` speaks the older HTTP+SSE transport."""
    timeout: float | None = None
    """Seconds for one call."""


class Limits(Struct, frozen=True):
    """The budget of one question. A limit that the file does not set is None."""

    steps: int | None = None
    depth: int | None = None
    relays: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    cost: float | None = None
    """In dollars."""

    def within(self, ceiling: "Limits") -> "Limits":
        """Return the lower value of each limit."""
        return Limits(*map(_lower, structs.astuple(self), structs.astuple(ceiling)))


def _lower(limit: Any, ceiling: Any) -> Any:
    if limit is None or ceiling is None:
        return ceiling if limit is None else limit
    return min(limit, ceiling)


DEFAULT_LIMITS = Limits(steps=100, depth=3, relays=50)


class SandboxSettings(Struct, frozen=True):
    """A file's `sandbox` keys. A key that is not set is None, and so is no ceiling."""

    origin: Origin | None = None
    write: tuple[str, ...] | None = None
    """Paths here, in `read` and in `protect` are as written: they may be relative or have `~`."""
    read: tuple[str, ...] | None = None
    protect: tuple[str, ...] | None = None
    read_only: bool | None = None
    network: tuple[str, ...] | None = None
    publish: tuple[int, ...] | None = None
    outside: tuple[Rule, ...] | None = None
    origins: Mapping[str, Origin] = {}
    """Where each key stands, by its name in the file."""


class Agent(Struct, frozen=True, eq=False):
    name: str
    file: str | None = None
    """None for the built-in agent."""
    model: ModelChoice | None = None
    system_prompt: str | None = None
    output_schema: Mapping[str, Any] | None = None
    tools: tuple[str, ...] = BUILTIN_TOOLS
    yolo: bool = False
    allow: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    """`ask` and `deny` include the rules of included files and of Claude Code settings."""
    sandbox: SandboxSettings | Literal[False] | None = None
    """None if the file has no such key."""
    display_hooks: bool = False
    pass_env: tuple[str, ...] = ()
    limits: Limits = Limits()
    project_context: bool | None = None
    skills: tuple[str, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    callees: Mapping[str, Callee] = {}
    hooks: tuple[Hook, ...] = ()
    """In the order they run: included ones, the file's own, then Claude Code's."""
    hook_tests: tuple[HookTest, ...] = ()
    notices: tuple[str, ...] = ()
    """What the user should hear when a session opens."""
    hooks_digest: str = ""
    """Changes when the hooks do."""
    sources: tuple[str, ...] = ()
    """Every file that was read for it, both as named and with links resolved."""


class Policy(Struct, frozen=True, eq=False):
    """What the machine's and the user's policy files impose on every agent."""

    files: tuple[str, ...] = ()
    """The policy files that exist."""
    hooks: tuple[Hook, ...] = ()
    hook_tests: tuple[HookTest, ...] = ()
    ask: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    sandboxes: tuple[SandboxSettings, ...] = ()
    """Each is a ceiling. If there is one, the sandbox cannot be turned off."""
    limits: Limits = Limits()
    notices: tuple[str, ...] = ()
    hooks_digest: str = ""
    sources: tuple[str, ...] = ()


class Team(Struct, frozen=True, eq=False):
    """An agent and every agent file that it can reach, all read at one moment."""

    top: Agent
    members: Mapping[str, Agent | str] = {}
    """By path: the agent, or why its file did not load."""
    sources: tuple[str, ...] = ()
    """Every file that was read for any member, and those that were looked for in vain."""

    def member(self, path: str) -> Agent:
        agent = self.members[path]
        if isinstance(agent, str):
            raise ConfigError(agent)
        return agent
