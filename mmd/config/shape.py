"""The agent file as it is written. The reader and the JSON Schema both follow these types."""

# ruff: noqa: RUF012 (msgspec copies an empty default for each instance)

from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, defstruct

from mmd.config.hook_events import EVENTS, Outcome
from mmd.config.reader import Section, doc
from mmd.config.values import BUILTIN_TOOLS, RELAY_TOOL, Api, Provider

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Quantity = str | float
OnError = Literal["fail", "continue"]

if TYPE_CHECKING:
    EventName = str
    ToolName = str
else:
    EventName = Literal[tuple(EVENTS)]
    ToolName = Literal[(*BUILTIN_TOOLS, RELAY_TOOL)]

_FILL = "give it a value, or remove the key"
_NONE = "write [] for none, or remove the key"
_INSIDE = doc("Run the command inside the agent's sandbox.")


class PriceEntry(Section):
    """Dollars for a million tokens."""

    input: Annotated[Quantity, doc("Tokens sent.")]
    output: Annotated[Quantity, doc("Tokens generated.")]
    cached_input: Annotated[Quantity | None, doc("Tokens read from the cache.")] = None
    cache_write: Annotated[Quantity | None, doc("Tokens written to the cache.")] = None


class ModelEntry(Section):
    """A model and the server that runs it."""

    provider: Annotated[Provider | None, doc("openai is any compatible server.")] = None
    name: Annotated[str, doc("The server's name for the model; for local, a GGUF file.")] = ""
    base_url: Annotated[
        Text | None, doc("The server's address, as the provider's SDK takes it.", if_empty=_FILL)
    ] = None
    api_key_env: Annotated[Text | None, doc("The variable that holds the key.")] = None
    context_window: Annotated[Positive | None, doc("In tokens. Default: the server's.")] = None
    params: Annotated[dict[str, Any], doc("Sent with each request, as they are.")] = {}
    api: Annotated[Api | None, doc("Default: responses at OpenAI's own address, else chat.")] = None
    api_key_command: Annotated[Text | None, doc("A shell line that prints the key.")] = None
    headers: Annotated[dict[str, str], doc("Sent with each request. ${VAR} expands.")] = {}
    retries: Annotated[Count | None, doc("How often a failed request is sent again.")] = None
    price: Annotated[PriceEntry | None, doc("Default: looked up by the model's name.")] = None


class LimitsEntry(Section):
    """What one question may use, over the whole tree of agents."""

    steps: Annotated[Positive | None, doc("Requests to models. Default: 100.")] = None
    depth: Annotated[Count | None, doc("Relays within relays. Default: 3.")] = None
    relays: Annotated[Count | None, doc("Relays in all. Default: 50.")] = None
    tokens: Annotated[Positive | None, doc("Tokens in and out. Default: no limit.")] = None
    seconds: Annotated[Quantity | None, doc("Seconds, or such as 5m. Default: no limit.")] = None
    cost: Annotated[Quantity | None, doc("Dollars. Default: no limit.")] = None


class SandboxEntry(Section):
    """The bounds of commands and file tools. Paths are relative to the working directory."""

    write: Annotated[list[Text] | None, doc("More paths to change.", if_empty=_NONE)] = None
    read: Annotated[list[Text] | None, doc("More paths to read.", if_empty=_NONE)] = None
    protect: Annotated[list[Text] | None, doc("More paths that cannot be changed.")] = None
    read_only: Annotated[bool | None, doc("The project cannot be changed.")] = None
    network: Annotated[
        list[Text] | None, doc("Hosts to reach: HOST, HOST:PORT, *.DOMAIN or *.", if_empty=_NONE)
    ] = None
    publish: Annotated[
        list[Positive] | None, doc("Ports that answer on your own localhost.", if_empty=_NONE)
    ] = None
    outside: Annotated[
        list[Text] | None, doc("Commands that always run outside: gh pr view *.", if_empty=_NONE)
    ] = None


class McpEntry(Section):
    """An MCP server: a command, or a URL."""

    command: Annotated[Text | None, doc("The program, for a server on stdio.")] = None
    args: Annotated[list[str], doc("The program's arguments.")] = []
    env: Annotated[dict[str, str], doc("The program's variables. ${VAR} expands.")] = {}
    url: Annotated[Text | None, doc("The address, for a server on streamable HTTP.")] = None
    headers: Annotated[dict[str, str], doc("Sent to the URL. ${VAR} expands.")] = {}
    type: Annotated[
        Literal["stdio", "http", "streamable-http", "sse"] | None,
        doc("The transport. Default: stdio for a command, http for a URL."),
    ] = None
    tools: Annotated[
        list[Text] | None, doc("Globs for the tools to offer. Default: all.", if_empty=_NONE)
    ] = None
    sandbox: Annotated[bool, _INSIDE] = False
    timeout: Annotated[Positive | None, doc("Milliseconds for one call. Default: 600000.")] = None
    disabled: Annotated[bool, doc("Leave the server out.")] = False
    always_load: Annotated[bool, doc("No effect: mm always offers a server's tools.")] = True
    description: Annotated[str, doc("A remark, which mm does not use.")] = ""


class CalleeEntry(Section):
    """An agent to relay questions to: an agent file, or a command that speaks ACP."""

    path: Annotated[Text | None, doc("Its agent file.")] = None
    command: Annotated[Text | None, doc("A shell line that starts an ACP agent.")] = None
    cwd: Annotated[Text | None, doc("A command's directory. Default: the caller's.")] = None
    description: Annotated[str, doc("Tells the calling model what to ask it.")] = ""
    timeout: Annotated[Quantity, doc("For one relay: seconds, or such as 2m.")] = "600"
    remember: Annotated[bool, doc("Keep one conversation for the caller's session.")] = False
    sandbox: Annotated[bool, _INSIDE] = False


class HookEntry(Section):
    """A hook: a command, Python code, or a WebAssembly module."""

    matcher: Annotated[
        Text | None, doc("A regex, searched in the tool's or callee's name.", if_empty=_FILL)
    ] = None
    command: Annotated[Text | None, doc("A line for sh -c.")] = None
    python: Annotated[Text | None, doc("Code that defines hook(event), or a .py file.")] = None
    wasm: Annotated[Text | None, doc("A WASI preview 1 command module.")] = None
    read: Annotated[list[Text], doc("Folders for a python or wasm hook to read.")] = []
    write: Annotated[list[Text], doc("Folders for a python or wasm hook to change.")] = []
    memory: Annotated[Quantity | None, doc("For python and wasm. Default: 256MiB.")] = None
    config: Annotated[Any, doc("Handed to the hook as config.")] = None
    timeout: Annotated[Quantity, doc("Seconds, or such as 500ms.")] = "10"
    on_error: Annotated[
        OnError | None, doc("Default: fail, where a hook can refuse or rewrite.")
    ] = None
    inherit: Annotated[
        bool | None, doc("Also guard the agents below. Default: true for tools, false for relays.")
    ] = None
    name: Annotated[Text | None, doc("A label. Default: the module's or script's name.")] = None
    sandbox: Annotated[bool, _INSIDE] = False


if TYPE_CHECKING:
    HooksEntry = Section
else:
    HooksEntry = defstruct(
        "HooksEntry",
        [
            (name, Annotated[list[HookEntry], doc(f"When: {event.when}.")], [])
            for name, event in EVENTS.items()
        ],
        bases=(Section,),
    )


class ClaudeEntry(Section):
    """A Claude Code settings file, or a plugin's hooks.json."""

    path: Annotated[Text, doc("The file.")]
    on_error: Annotated[OnError, doc("continue skips a failed hook, as Claude Code does.")] = "fail"
    sandbox: Annotated[bool, doc("Run its hooks inside the agent's sandbox.")] = False


class CaseTool(Section):
    name: Annotated[Text, doc("The tool's name.")]
    input: Annotated[dict[str, Any], doc("Its arguments.")] = {}
    id: Annotated[str | None, doc("The call's id.")] = None


class CaseAsk(Section):
    agent: Annotated[Text, doc("The callee's name.")]
    via: Annotated[Literal["tool", "command", "cli"] | None, doc("How it was asked.")] = None
    prompt: Annotated[str | None, doc("The question.")] = None
    transcript: Annotated[str | None, doc("The conversation sent with it.")] = None


class CaseAsked(Section):
    depth: Annotated[Positive, doc("The relay's depth.")]


class CaseAttachment(Section):
    mime_type: Annotated[Text, doc("Such as image/png.")]
    bytes: Annotated[Count, doc("Its size.")]


class CaseInput(Section):
    """The event's own fields, and optionally agent and asked."""

    source: Annotated[Literal["new", "resume"] | None, doc("How the session opened.")] = None
    prompt: Annotated[str | None, doc("The user's question.")] = None
    tool: Annotated[CaseTool | None, doc("The tool call.")] = None
    path: Annotated[str | None, doc("The resolved path, for a file tool.")] = None
    output: Annotated[str | None, doc("The tool's text.")] = None
    ask: Annotated[CaseAsk | None, doc("The relay.")] = None
    answer: Annotated[str | None, doc("The model's or the callee's answer.")] = None
    error: Annotated[str | None, doc("Why the tool or the relay failed.")] = None
    duration_ms: Annotated[Count | None, doc("How long it took.")] = None
    agent: Annotated[str | None, doc("The name of the agent at work.")] = None
    asked: Annotated[CaseAsked | None, doc("For an agent that a relay reached.")] = None
    attachments: Annotated[list[CaseAttachment] | None, doc("The images.")] = None
    approved_by: Annotated[
        Literal["user", "session", "rule", "hook", "yolo", "default"] | None,
        doc("What let the call run."),
    ] = None


class CaseExpect(Section):
    """The chain's outcome, and the fields as the chain left them."""

    outcome: Annotated[Outcome | None, doc("What the chain did.", if_empty=_FILL)] = None
    reason: Annotated[str | None, doc("The reason given.", if_empty=_FILL)] = None
    context: Annotated[str | None, doc("The context added.", if_empty=_FILL)] = None
    hook: Annotated[str | None, doc("The name of the hook that decided.", if_empty=_FILL)] = None
    prompt: Annotated[str | None, doc("The question.", if_empty=_FILL)] = None
    transcript: Annotated[str | None, doc("The conversation.", if_empty=_FILL)] = None
    input: Annotated[dict[str, Any] | None, doc("The tool's arguments.", if_empty=_FILL)] = None
    output: Annotated[str | None, doc("The tool's text.", if_empty=_FILL)] = None
    answer: Annotated[str | None, doc("The callee's answer.", if_empty=_FILL)] = None
    attachments: Annotated[
        list[CaseAttachment] | None, doc("The images that are left.", if_empty=_FILL)
    ] = None


class CaseEntry(Section):
    """A case for mmctl hook test."""

    event: Annotated[EventName, doc("The event to raise.")]
    expect: Annotated[CaseExpect, doc("What must come of it.")]
    input: Annotated[CaseInput | None, doc("What the hooks are given.")] = None
    name: Annotated[Text | None, doc("Shown in the report.")] = None
    files: Annotated[
        list[Text] | dict[str, str] | None,
        doc("Files for the case's directory: PATH: TEXT, or paths to copy from beside this file."),
    ] = None


class AgentFile(Section):
    """An mm agent. Every key is optional, and paths are relative to this file."""

    name: Annotated[Text | None, doc("Default: the file's stem.")] = None
    include: Annotated[list[Text], doc("Files, or mm:NAME, to take hooks and rules from.")] = []
    model: Annotated[
        Text | ModelEntry | None, doc("local, ollama/NAME, openai/NAME, anthropic/NAME, or keys.")
    ] = None
    system_prompt: Annotated[str | None, doc("The agent's standing instructions.")] = None
    output_schema: Annotated[
        Text | dict[str, Any] | None,
        doc("A JSON Schema, or its file, that the final answer must fit.", if_empty=_FILL),
    ] = None
    tools: Annotated[
        list[ToolName] | None,
        doc("Default: bash, read, write, edit.", if_empty=_NONE),
    ] = None
    yolo: Annotated[bool, doc("Ask no approval for this agent's own calls.")] = False
    allow: Annotated[list[Text], doc("Calls that need no approval: edit, bash(git diff *).")] = []
    ask: Annotated[list[Text], doc("Calls that always need a person's approval.")] = []
    deny: Annotated[list[Text], doc("Calls that are refused: bash(git push --force).")] = []
    sandbox: Annotated[
        bool | SandboxEntry | None, doc("The sandbox's bounds, or false to turn it off.")
    ] = None
    display_hooks: Annotated[bool, doc("List each hook's run after the answer.")] = False
    pass_env: Annotated[list[Text], doc("Secret-looking variables that commands may see.")] = []
    limits: Annotated[LimitsEntry | None, doc("The budget of one question.")] = None
    project_context: Annotated[
        bool | None, doc("Use AGENTS.md and the project's skills. Default: only in a top agent.")
    ] = None
    skills: Annotated[list[Text], doc("Folders of Agent Skills.")] = []
    mcp_servers: Annotated[dict[str, McpEntry], doc("MCP servers, by name.")] = {}
    mm_configs: Annotated[dict[str, CalleeEntry], doc("The agents it may ask, by name.")] = {}
    hooks: Annotated[HooksEntry | None, doc("Hooks by event, in the order they run.")] = None
    claude_hooks: Annotated[
        list[Text | ClaudeEntry], doc("Claude Code files whose command hooks run last.")
    ] = []
    hook_tests: Annotated[list[CaseEntry], doc("Cases for mmctl hook test.")] = []
