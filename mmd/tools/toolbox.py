"""Everything that one session's agent can call."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from mmd.config.values import Agent, McpServer
from mmd.events import Emit, Notice
from mmd.messages import join
from mmd.processes import ProcessEnv, Scope
from mmd.tools.base import Editor, Tool
from mmd.tools.bash import Bash
from mmd.tools.environment import CommandEnvironment
from mmd.tools.files import Edit, Read, Write
from mmd.tools.mcp.launch import plan_launch
from mmd.tools.mcp.pool import McpPool
from mmd.tools.mcp.tools import Server, open_mcp_tools
from mmd.tools.project import load_project
from mmd.tools.workspace import Workspace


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


async def open_toolbox(
    agent: Agent,
    env: ProcessEnv,
    scope: Scope,
    *,
    mcp: McpPool,
    extra_servers: Sequence[McpServer],
    project_context: bool,
    hidden_variables: Collection[str],
    editor: Editor | None,
    emit: Emit,
) -> Toolbox:
    """Open an agent's tools. A server that fails is a notice; an unset `${VAR}` is an error."""
    project = await load_project(agent, env, project_context)
    for notice in project.notices:
        emit(Notice(notice))
    environment = CommandEnvironment(env, hidden_variables, agent.pass_env)
    workspace = Workspace(env, project, editor, emit)
    built_in: dict[str, Tool] = {
        "bash": Bash(scope, environment, emit),
        "read": Read(workspace),
        "write": Write(workspace),
        "edit": Edit(workspace),
    }
    tools = {name: built_in[name] for name in agent.tools if name in built_in}
    if project.skills:
        tools.setdefault("read", Read(workspace, skills_only=True))
    entries = {entry.name: entry for entry in (*extra_servers, *agent.mcp_servers)}
    if not entries:
        return Toolbox(tools, project.instructions)
    servers = [
        Server(mcp, plan_launch(entry, env.env, environment.cleaned), entry.tools, emit)
        for entry in entries.values()
    ]
    mcp_tools, instructions = await open_mcp_tools(servers)
    return Toolbox({**tools, **mcp_tools}, join(project.instructions, instructions), servers)
