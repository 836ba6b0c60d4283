"""Whether a call needs the user's word, and getting it."""

import time
from collections.abc import Awaitable, Callable

from mmd.errors import MmError
from mmd.events import CallView
from mmd.hooks.chain import Verdict
from mmd.messages import excerpt, join
from mmd.session.client import Approval, ApprovalReply
from mmd.session.context import RunContext
from mmd.tools.base import Action
from mmd.tools.rules import allows, session_rule


class Declined(MmError):
    """The user said no, or could not be asked."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(join(message, reason))
        self.reason = reason


async def require_approval(
    context: RunContext, call_id: str, tool: str, action: Action, view: CallView, verdict: Verdict
) -> None:
    session, tree = context.session, context.session.tree
    if verdict.decisive and verdict.outcome == "ask":
        demand = verdict.decisive.reason or f"{verdict.decisive.guard.hook.name} asks for approval"
        await ask_user(context, Approval(call_id, session.chain, tool, view, demand))
        return
    granted = tree.granted[session.agent.file]
    if (
        tree.settings.yolo
        or session.agent.yolo
        or verdict.outcome == "allow"
        or (action.harmless and session.is_top)
        or await allows([*session.agent.allow, *granted], tool, action)
    ):
        return
    rule, covers = session_rule(tool, action)
    approval = Approval(call_id, session.chain, tool, view, covers=covers)
    reply = await ask_user(context, approval, lambda: allows(granted, tool, action))
    if reply.choice == "session":
        granted.append(rule)


async def ask_user(
    context: RunContext,
    approval: Approval,
    granted_meanwhile: Callable[[], Awaitable[bool]] | None = None,
) -> ApprovalReply:
    """Put a call to the user. Raises `Declined` unless the answer is yes."""
    tree, asked = context.session.tree, time.perf_counter()
    context.doing("waiting for approval")
    try:
        with context.clock.all_paused():
            async with context.inbox.interrupting(), tree.approval_lock:
                if granted_meanwhile and await granted_meanwhile():
                    return ApprovalReply("once")
                reply = await tree.client.approve(approval)
    finally:
        context.span.audit.waited_ms += (time.perf_counter() - asked) * 1000
    if reply is None:
        context.report.note_unapproved()
        remedy = approval.demand or "list it under `allow` in the agent file, or use --yolo"
        title = excerpt(approval.view.title)
        context.session.notify(f"not run, since nobody is there to approve it: {title} ({remedy})")
        raise Declined("The call was not run: it needs approval, and nobody is there to give it.")
    if reply.choice == "no":
        raise Declined("The user declined this call.", reply.reason)
    return reply
