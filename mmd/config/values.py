"""An agent as the rest of the daemon sees it: checked, with defaults filled and paths absolute."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from mmd.config.matcher import Matcher
from mmd.errors import ConfigError

FILE_TOOLS = ("read", "write", "edit")
BUILTIN_TOOLS = ("bash", *FILE_TOOLS)
RELAY_TOOL = "ask_agent"
MCP_SEPARATOR = "__"

Provider = Literal["openai", "anthropic", "ollama", "local"]


class Origin(Struct, frozen=True):
    """Where something was declared."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class ModelChoice(Struct, frozen=True):
    provider: Provider
    name: str = ""
    """For `local`: a GGUF file's absolute path, or nothing for the embedded model."""
    base_url: str | None = None
    api_key_env: str | None = None
    context_window: int | None = None
    params: Mapping[str, Any] = {}

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}" if self.name else self.provider


class Module(Struct, frozen=True, eq=False, weakref=True):
    """A WebAssembly module's bytes, as they were when the session opened."""

    path: str
    digest: str
    """The SHA-256 of `code`, in hex."""
    code: bytes


class AllowRule(Struct, frozen=True):
    """`edit` or `bash(git diff *)`. Both parts are globs."""

    tool: str
    pattern: str | None = None


class ClaudeHandler(Struct, frozen=True):
    """What sets a hook from a Claude Code settings file apart."""

    event: str
    """Claude Code's name for the event."""
    project_dir: str | None = None
    plugin_root: str | None = None
    args: tuple[str, ...] | None = None
    condition: AllowRule | None = None
    """Its `if`, with Claude Code's names and patterns."""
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
    """Like `read`: clean relative paths, with no `.` or `..` in them."""
    config: Any = None
    timeout: float = 10
    memory: int = 256 << 20
    skip_on_error: bool = False
    inherit: bool = False
    claude: ClaudeHandler | None = None
    matcher_line: int = 0

    @property
    def declaration(self) -> object:
        """Equal for one hook that several agents take from the same place, on the same terms."""
        return (self.origin, self.event, self.skip_on_error, self.claude)


class HookTest(Struct, frozen=True):
    name: str
    origin: Origin
    event: str
    input: Mapping[str, Any]
    expect: Mapping[str, Any]


class Callee(Struct, frozen=True):
    name: str
    origin: Origin
    description: str = ""
    path: str | None = None
    command: str | None = None
    cwd: str | None = None
    timeout: float = 600
    remember: bool = False


class McpServer(Struct, frozen=True):
    name: str
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    url: str | None = None
    headers: Mapping[str, str] = {}
    origin: Origin | None = None
    """None for a server that an editor listed, whose values hold no `${VAR}` to expand."""


class Limits(Struct, frozen=True):
    """None where the file sets nothing."""

    steps: int | None = None
    depth: int | None = None
    relays: int | None = None
    tokens: int | None = None
    seconds: float | None = None


DEFAULT_LIMITS = Limits(steps=100, depth=3, relays=50)


class Agent(Struct, frozen=True, eq=False):
    name: str
    file: str | None = None
    """None for the built-in agent."""
    model: ModelChoice | None = None
    system_prompt: str | None = None
    output_schema: Mapping[str, Any] | None = None
    tools: tuple[str, ...] = BUILTIN_TOOLS
    yolo: bool = False
    allow: tuple[AllowRule, ...] = ()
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


class Team(Struct, frozen=True, eq=False):
    """An agent and every agent file that it can reach, all read at one moment."""

    top: Agent
    members: Mapping[str, Agent | str] = {}
    """By path: the agent, or why its file did not load."""

    def member(self, path: str) -> Agent:
        agent = self.members[path]
        if isinstance(agent, str):
            raise ConfigError(agent)
        return agent
