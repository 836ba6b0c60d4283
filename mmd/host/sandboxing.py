"""What an `mm` inside a sandbox may open, and the sandbox of `mmctl sandbox`."""

import os
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from mmclient.contract import TOKEN_VARIABLE
from mmd.config.values import Team
from mmd.errors import UsageError
from mmd.host.manager import SessionManager
from mmd.host.opening import OpenRequest, load_team, real_folder
from mmd.models.endpoint import key_variables
from mmd.processes import ProcessEnv
from mmd.sandbox import Sandbox, SandboxRequest, Shared
from mmd.session.client import Settings
from mmd.session.services import Services
from mmd.session.state import Session
from mmd.tools.environment import CommandEnvironment, keys_of

_TEAMS_REMEMBERED = 16


async def nested_request(manager: SessionManager, box: Shared, asked: Settings) -> OpenRequest:
    """Return what a client in `box` gets. Only its token and its way of showing things count."""
    token = manager.tokens.find(asked.env)
    if token is None or token.context.session.sandbox.shared is not box:
        raise UsageError("inside a sandbox, mm works only for a command that an agent is running")
    if token.holder == "hook":  # commands could take its token, which is free of their guards
        raise UsageError("a hook with `sandbox: true` cannot start mm")
    caller = token.context.session
    if caller.journal.saves and not asked.save:  # a model could blank its audit trail
        raise UsageError(
            "inside a sandbox, mm cannot use --no-save: the running agent stores its relays"
        )
    settings = Settings(
        agent=asked.agent,
        env={TOKEN_VARIABLE: token.env[TOKEN_VARIABLE]},
        approvals=asked.approvals,
        stream=asked.stream,
        events=asked.events,
        relay_only=asked.relay_only,
    )
    team = await _trusted_team(caller, asked.agent or caller.agent.file)
    return OpenRequest(settings, caller.process_env.cwd, team=team)


async def _trusted_team(caller: Session, named: str | None) -> Team:
    if named is None:
        return caller.team
    if not os.path.isabs(named) or "\0" in named:
        raise UsageError("the agent file must be an absolute path")
    path = os.path.realpath(named)
    sandbox = caller.sandbox
    if loaded := sandbox.team_of(path):
        return _led_by(loaded, path)
    if not sandbox.is_in_listed_skill(path):
        raise UsageError(
            f"inside a sandbox, mm cannot run {named}: it takes only an agent file that the "
            "running agent loaded, or one in a folder listed under `skills`"
        )
    team = await caller.services.loader.load(path)
    if changeable := sandbox.changeable_part_of(team):
        raise UsageError(
            f"inside a sandbox, mm cannot run {named}: it uses {changeable}, which commands can "
            "change. List that under `sandbox.protect`"
        )
    return team


@lru_cache(_TEAMS_REMEMBERED)
def _led_by(team: Team, path: str) -> Team:
    return team if path == team.top.file else replace(team, top=team.member(path))


async def open_for_user(
    services: Services, settings: Settings, cwd: str, notify: Callable[[str], None]
) -> tuple[Sandbox, ProcessEnv]:
    """Return the sandbox that a new session would have, and its commands' environment."""
    team = await load_team(services.loader, OpenRequest(settings, cwd), None)
    agent = team.top
    env = settings.process_env(real_folder(cwd))
    policy = await services.loader.policy(env.env)
    deny = (*policy.deny, *agent.deny)
    sandbox = await services.sandboxes.open(SandboxRequest(team, agent, policy, env, notify, deny))
    keys = keys_of(team) | (key_variables(agent.model, env.env) if agent.model else frozenset())
    return sandbox, CommandEnvironment(env, keys, agent.pass_env).cleaned
