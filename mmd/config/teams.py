"""An agent and every agent file that it can reach."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from mmd.config.agents import AgentReader
from mmd.config.files import Files
from mmd.config.reachability import check_callee_names, check_tool_names
from mmd.config.values import Agent, Callee, Team
from mmd.errors import ConfigError

_Members = Mapping[str, Agent | str]


def read_team(path: str, files: Files) -> Team:
    agents, top = AgentReader(files), files.text(path)
    members: dict[str, Agent | str] = {}
    waiting = [top]

    def follow(callee: Callee) -> Callee:
        """Key a callee by its real path, so that cycles through links end too."""
        if callee.path is None:
            return callee
        try:
            waiting.append(files.text(callee.path))
        except ConfigError as error:
            members.setdefault(callee.path, f"{callee.origin}: {error}")
            return callee
        return structs.replace(callee, path=waiting[-1].path)

    for source in waiting:
        if source.path not in members:
            try:
                agent = agents.agent(source)
            except ConfigError as error:
                members[source.path] = str(error)
            else:
                callees = {name: follow(callee) for name, callee in agent.callees.items()}
                members[source.path] = structs.replace(agent, callees=callees)
    checked = {file: _checked(member, members) for file, member in members.items()}
    if isinstance(leader := checked[top.path], str):
        raise ConfigError(leader)
    return Team(leader, checked, files.sources.paths)


def _checked(agent: Agent | str, members: _Members) -> Agent | str:
    """Return the agent, or why one of its matchers or rules can never match."""
    if isinstance(agent, str):
        return agent
    reachable = list(_reachable(agent, members))
    loaded = [member for member in reachable if isinstance(member, Agent)]
    servers = {server.name for member in loaded for server in member.mcp_servers}
    try:
        check_tool_names(agent, servers, agent.file)
        check_callee_names(agent, loaded if len(loaded) == len(reachable) else None)
    except ConfigError as error:
        return str(error)
    return agent


def _reachable(agent: Agent, members: _Members) -> Iterator[Agent | str]:
    found: list[Agent | str] = [agent]
    seen = {agent.file, None}
    for member in found:
        yield member
        for callee in () if isinstance(member, str) else member.callees.values():
            if callee.path and callee.path not in seen:
                seen.add(callee.path)
                found.append(members[callee.path])
