"""Everything that one session's agent can call."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from msgspec import Struct

from mmd.config.values import Agent, McpServer
from mmd.events import Emit
from mmd.processes import ProcessEnv, Scope
from mmd.tools.base import Editor, Tool
from mmd.tools.bash import Bash
from mmd.tools.environment import without_secrets
from mmd.tools.files import Edit, Read, Write
from mmd.tools.mcp.launch import plan_launch
from mmd.tools.mcp.pool import McpPool
from mmd.tools.mcp.tools import open_mcp_tools
from mmd.tools.project import open_project
from mmd.tools.workspace import Workspace


class Toolbox(Struct):
    tools: Mapping[str, Tool]
    instructions: str
    """AGENTS.md and the list of skills, for the system prompt."""


async def open_toolbox(
    agent: Agent,
    place: ProcessEnv,
    scope: Scope,
    *,
    mcp: McpPool,
    extra_servers: Sequence[McpServer],
    project_context: bool,
    hidden_variables: Collection[str],
    editor: Editor | None,
    emit: Emit,
) -> Toolbox:
    """A skill or a server that does not work is a notice. An unset `${VAR}` is a `ConfigError`."""
    project = await open_project(
        place.cwd,
        agent.skills,
        context=project_context,
        project_skills=bool(agent.tools),
        emit=emit,
    )
    tool_place = partial(without_secrets, place, hidden_variables, agent.pass_env)
    files = Workspace(place, editor, project.skill_folders)
    built_in: dict[str, Tool] = {
        "bash": Bash(scope, tool_place),
        "read": Read(files),
        "write": Write(files),
        "edit": Edit(files),
    }
    tools = {name: built_in[name] for name in agent.tools if name in built_in}
    if project.skill_folders:
        tools.setdefault("read", Read(files, skills_only=True))
    if servers := {server.name: server for server in (*extra_servers, *agent.mcp_servers)}:
        launches = [plan_launch(server, place.env, tool_place()) for server in servers.values()]
        tools |= await open_mcp_tools(mcp, launches, emit)
    return Toolbox(tools, project.instructions)
