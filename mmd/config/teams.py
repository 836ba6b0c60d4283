"""An agent and every agent file that it can reach."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from mmd.config.agents import AgentReader
from mmd.config.files import Files
from mmd.config.hook_entries import check_fit
from mmd.config.hook_events import EVENTS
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
    """The agent, or why one of its own relay matchers can never fit."""
    if isinstance(agent, str):
        return agent
    for hook in agent.hooks:
        if hook.matcher and hook.origin.file == agent.file and EVENTS[hook.event].subject == "ask":
            guarded = list(_reachable(agent, members)) if hook.inherit else [agent]
            loaded = [member for member in guarded if isinstance(member, Agent)]
            if len(loaded) == len(guarded):  # else the name may be in a file that did not load
                try:
                    check_fit(hook.matcher, (n for one in loaded for n in one.callees), "callee")
                except ConfigError as error:
                    return f"{hook.origin.file}:{hook.matcher_line}: {error}"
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
