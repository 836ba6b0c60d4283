"""Whether a call needs the user's word, and getting it."""

from collections.abc import Awaitable, Callable

from mmd.agent.client import Approval, Decision
from mmd.agent.session import excerpt
from mmd.agent.work import Work
from mmd.errors import MmError
from mmd.events import CallView
from mmd.hooks.chain import Verdict
from mmd.messages import join
from mmd.tools.base import Action
from mmd.tools.rules import allows, session_rule


class Declined(MmError):
    """The user said no, or could not be asked."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(join(message, reason))
        self.reason = reason


async def require_approval(
    work: Work, call_id: str, tool: str, action: Action, view: CallView, verdict: Verdict
) -> None:
    session, tree = work.session, work.session.tree
    if verdict.decisive and verdict.outcome == "ask":
        demand = verdict.decisive.reason or f"{verdict.decisive.guard.hook.name} asks for approval"
        await ask_user(work, Approval(call_id, session.chain, tool, view, demand))
        return
    granted = tree.granted[session.agent.file]
    if (
        tree.settings.yolo
        or session.agent.yolo
        or verdict.outcome == "allow"
        or (action.harmless and not session.lineage.chain)
        or await allows([*session.agent.allow, *granted], tool, action)
    ):
        return
    rule, covers = session_rule(tool, action)
    approval = Approval(call_id, session.chain, tool, view, covers=covers)
    if (await ask_user(work, approval, lambda: allows(granted, tool, action))).for_session:
        granted.append(rule)


async def ask_user(
    work: Work, approval: Approval, granted_meanwhile: Callable[[], Awaitable[bool]] | None = None
) -> Decision:
    """Raises `Declined` unless the answer is yes."""
    tree, decision = work.session.tree, None
    if tree.settings.approvals:
        work.doing("waiting for approval")
        with work.clock.all_paused():
            async with tree.asking:
                if granted_meanwhile and await granted_meanwhile():
                    return Decision(allowed=True)
                decision = await tree.client.approve(approval)
    if decision is None:
        work.report.note_unapproved()
        remedy = approval.demand or "list it under `allow` in the agent file, or use --yolo"
        title = excerpt(approval.view.title)
        work.session.notify(f"not run, since nobody is there to approve it: {title} ({remedy})")
        raise Declined("The call was not run: it needs approval, and nobody is there to give it.")
    if not decision.allowed:
        raise Declined("The user declined this call.", decision.reason)
    return decision
