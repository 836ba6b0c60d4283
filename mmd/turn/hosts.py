"""Puts the hosts that a running call asks for to the user, and records them in its trace."""

from mmd.events import CallView
from mmd.network.gate import Attempt
from mmd.network.hosts import Target
from mmd.sandbox import HostAnswer
from mmd.session.client import Approval
from mmd.session.context import RunContext
from mmd.session.inbox import Superseded
from mmd.store.records import HostRequest
from mmd.turn.approvals import Declined, ask_user


class HostApprovals:
    def __init__(self, context: RunContext, call_id: str, tool: str) -> None:
        self._context = context
        self._call_id = call_id
        self._tool = tool

    async def ask_about_host(self, target: Target) -> HostAnswer:
        context = self._context
        view = CallView(f"connect to {target.rule}", "fetch", {"host": target.rule})
        reason = f"`{context.span.detail}` asks for {target.rule}, which the sandbox does not list"
        approval = Approval(
            f"{self._call_id}-{target}",
            context.session.chain,
            self._tool,
            view,
            reason,
            reach="host",
        )
        try:
            reply = await ask_user(context, approval, advice="list it under `sandbox.network`")
        except (Declined, Superseded):
            return "no"
        finally:
            context.doing(context.span.detail)
        return "always" if reply.choice == "always" else "session"

    def note_hosts(self, attempts: list[Attempt]) -> None:
        audit = self._context.span.audit
        requests = (HostRequest(attempt.target.rule, attempt.allowed) for attempt in attempts)
        audit.hosts = tuple(dict.fromkeys([*audit.hosts, *requests]))
