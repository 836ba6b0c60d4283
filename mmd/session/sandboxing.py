"""Opens the sandbox that a session's files and options call for."""

from fnmatch import fnmatchcase

from mmd.config.rules import parse_options
from mmd.sandbox import Sandbox, SandboxRequest
from mmd.session.state import Session, Setup


async def open_sandbox(session: Session, setup: Setup) -> Sandbox:
    """Raise `UsageError` if the agent can't have the sandbox that it needs."""
    agent, options = setup.agent, session.tree.settings
    allow = (*agent.allow, *parse_options(options.allow if session.is_top else (), "allow"))
    allows_bash = any(fnmatchcase("bash", rule.tool) for rule in allow)
    request = SandboxRequest(
        team=setup.team,
        agent=agent,
        policy=setup.policy,
        env=session.process_env,
        notify=session.tree.notify,
        notify_once=session.notify_once,
        deny=(*setup.policy.deny, *agent.deny, *parse_options(options.deny, "deny")),
        runs_unasked=options.yolo or agent.yolo or allows_bash,
        option_off=not options.sandbox,
        caller=setup.lineage.sandbox,
        previous=session.opened_sandbox,
    )
    return await session.services.sandboxes.open(request)
