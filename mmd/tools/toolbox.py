"""Everything that one session's agent can call."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from mmd.config.rules_in_force import RulesInForce
from mmd.config.values import Agent, McpServer
from mmd.events import Emit, Notice
from mmd.messages import Json, join
from mmd.processes import ProcessEnv
from mmd.sandbox import Sandbox
from mmd.tools.arguments import parse
from mmd.tools.base import Editor, Tool
from mmd.tools.bash import Bash, BashArguments
from mmd.tools.environment import CommandEnvironment
from mmd.tools.files import Edit, EditArguments, Read, ReadArguments, Write, WriteArguments
from mmd.tools.mcp.launch import plan_launch
from mmd.tools.mcp.pool import McpPool
from mmd.tools.mcp.tools import Server, open_mcp_tools
from mmd.tools.project import SubfolderGuides, load_project
from mmd.tools.workspace import Workspace

_ARGUMENT_TYPES: dict[str, type[Struct]] = {
    "bash": BashArguments,
    "read": ReadArguments,
    "write": WriteArguments,
    "edit": EditArguments,
}


class Toolbox(Struct, frozen=True):
    tools: Mapping[str, Tool]
    instructions: str
    """For the system prompt: the project's guides, the skills, and what MCP servers say."""
    servers: Sequence[Server] = ()

    def restart_servers(self) -> None:
        """Have each MCP server that mm started be started anew when it is next needed."""
        for server in self.servers:
            if server.launch.command:
                server.pool.retire(server.launch)


def check_arguments(tool: str, arguments: Json) -> None:
    """Raise `ToolError` if a built-in tool would refuse these arguments in any session."""
    if tool in _ARGUMENT_TYPES:
        parse(arguments, _ARGUMENT_TYPES[tool])


async def open_toolbox(
    agent: Agent,
    env: ProcessEnv,
    sandbox: Sandbox,
    *,
    is_top: bool,
    mcp: McpPool,
    extra_servers: Sequence[McpServer],
    hidden_variables: Collection[str],
    editor: Editor | None,
    emit: Emit,
    rules: RulesInForce,
) -> Toolbox:
    """Open an agent's tools. A server that fails is a notice; an unset `${VAR}` is an error."""
    project = await load_project(agent, env, rules, is_top=is_top)
    for notice in project.notices:
        emit(Notice(notice))
    sandbox.expose(skill.source for skill in project.skills.values())
    environment = CommandEnvironment(env, hidden_variables, agent.pass_env)
    workspace = Workspace(env, sandbox, project, editor)
    guides = SubfolderGuides(project, rules, emit)
    built_in: dict[str, Tool] = {
        "bash": Bash(sandbox, environment, emit),
        "read": Read(workspace, guides),
        "write": Write(workspace, guides),
        "edit": Edit(workspace, guides),
    }
    tools = {name: built_in[name] for name in agent.tools if name in built_in}
    if project.skills:
        tools.setdefault("read", Read(workspace, guides, skills_only=True))
    entries = {entry.name: entry for entry in (*extra_servers, *agent.mcp_servers)}
    if not entries:
        return Toolbox(tools, project.instructions)
    servers = [
        Server(mcp, plan_launch(entry, environment, sandbox), entry.tools, entry.timeout, emit)
        for entry in entries.values()
    ]
    mcp_tools, instructions = await open_mcp_tools(servers)
    return Toolbox({**tools, **mcp_tools}, join(project.instructions, instructions), servers)
