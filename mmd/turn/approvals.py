"""Applies `decide()` to a session's calls, and puts those that need it to the user."""

import time
from collections.abc import Callable

from mmd.errors import MmError, Refused
from mmd.events import CallView
from mmd.hooks.chain import Verdict
from mmd.hooks.ruling import decide_after_hooks
from mmd.messages import excerpt, join
from mmd.policy.call import RELAY_TOOL, Call
from mmd.policy.decision import ApprovedBy, Ask, Decision, Permissions, Refuse, Run
from mmd.session.client import Approval, ApprovalReply
from mmd.session.context import RunContext
from mmd.session.state import Session

_GRANTED_MEANWHILE = ApprovalReply("once")
"""The reply for a call that a yes for the session covered while it waited for its turn to ask."""


class Declined(MmError):
    """The user said no, or could not be asked."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(join(message, reason))
        self.reason = reason


async def decide_call(session: Session, call: Call, verdict: Verdict | None = None) -> Decision:
    """Decide a call that its hooks have seen."""
    rules, tree = session.rules, session.tree
    permissions = Permissions(
        allow=rules.allow,
        ask=rules.ask,
        deny=rules.deny,
        yolo=tree.settings.yolo or session.agent.yolo,
        top=session.is_top,
        grants=tree.grants,
        agent=session.agent.file,
    )
    return await decide_after_hooks(call, permissions, verdict)


def unless_refused(call: Call, decision: Decision) -> Run | Ask:
    """Return the decision, or raise `Refused` if it is a refusal."""
    if isinstance(decision, Refuse):
        raise Refused(f"{call.tool} was not run: {decision.reason}")
    return decision


async def require_approval(
    context: RunContext, call_id: str, call: Call, view: CallView, decision: Run | Ask
) -> None:
    """Get the user's yes if the decision needs it, and record who approved. Raises `Declined`."""
    audit = context.span.audit
    audit.sandboxed = call.reach == "inside"
    if isinstance(decision, Run):
        audit.approved_by = decision.approved_by
    else:
        audit.approved_by = await _ask_about(context, call_id, call, view, decision)


async def require_nested_relay(context: RunContext, callee: str) -> None:
    """Apply `deny` and `ask` rules to a relay that a command starts with `mm --ask`.

    The command itself was approved, so a relay that no such rule matches needs no more.
    """
    call = Call(RELAY_TOOL, callee)
    decision = unless_refused(call, await decide_call(context.session, call))
    if isinstance(decision, Ask) and decision.rule:
        view = CallView(f"ask {callee}", "think")
        await _ask_about(context, f"relay-{context.span.number}", call, view, decision)


async def _ask_about(
    context: RunContext, call_id: str, call: Call, view: CallView, ask: Ask
) -> ApprovedBy:
    session, grant = context.session, ask.grant
    covers = grant.covers if grant else None
    approval = Approval(call_id, session.chain, call.tool, view, ask.reason, covers, call.reach)
    reply = await ask_user(context, approval, lambda: grant in session.tree.grants, ask.advice)
    if reply is _GRANTED_MEANWHILE:
        return "session"
    if grant and reply.choice == "session":
        session.tree.grants.add(grant)
    return "user"


async def ask_user(
    context: RunContext,
    approval: Approval,
    granted_meanwhile: Callable[[], bool] = lambda: False,
    advice: str = "",
) -> ApprovalReply:
    """Put a call to the user. Raises `Declined` unless the answer is yes.

    `advice` says how the call could run if nobody is there.
    """
    tree, asked = context.session.tree, time.perf_counter()
    context.doing("waiting for approval")
    try:
        with context.clock.all_paused():
            async with context.inbox.interrupting(), tree.approval_lock:
                if granted_meanwhile():
                    return _GRANTED_MEANWHILE
                reply = await tree.client.approve(approval)
    finally:
        context.span.audit.waited_ms += (time.perf_counter() - asked) * 1000
    if reply is None:
        raise _nobody_there(context, approval, advice)
    if reply.choice == "no":
        raise Declined("The user declined this call.", reply.reason)
    return reply


def _nobody_there(context: RunContext, approval: Approval, advice: str) -> Declined:
    context.report.note_unapproved()
    why = "; ".join(filter(None, (approval.demand, advice))) or "use --yolo"
    title = excerpt(approval.view.title)
    context.session.notify(f"not run, since nobody is there to approve it: {title} ({why})")
    return Declined("The call was not run: it needs approval, and nobody is there to give it.")
