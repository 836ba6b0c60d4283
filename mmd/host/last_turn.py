"""A session's latest turn as the store has it, for a client that attaches."""

from collections.abc import Sequence

from mmclient import contract
from mmd.host.turn import Result
from mmd.messages import AssistantMessage, Entry, TurnEnd, TurnStart, UserMessage
from mmd.session.report import Answer
from mmd.session.state import Session

_DIED = TurnEnd("interrupted", "the daemon ended before the turn did", contract.FAILED)


async def entries(session: Session) -> Sequence[Entry]:
    if not session.journal.saves:
        return ()
    session.journal.try_commit()
    stored = await session.services.archive.entries(session.record)
    starts = (index for index, entry in enumerate(stored) if isinstance(entry, TurnStart))
    return stored[max(starts, default=0) :]


async def question(session: Session) -> str:
    asked = (entry.text for entry in await entries(session) if isinstance(entry, UserMessage))
    return next(asked, "")


def after_question(turn: Sequence[Entry]) -> Sequence[Entry]:
    asked = (index for index, entry in enumerate(turn) if isinstance(entry, UserMessage))
    return turn[next(asked, -1) + 1 :]


def result(turn: Sequence[Entry]) -> Result:
    ending = next((entry for entry in turn if isinstance(entry, TurnEnd)), _DIED)
    if ending.outcome == "cancelled":
        return Result(ending.status, Answer(error="cancelled"), "cancelled", "cancelled")
    if ending.outcome != "ok":
        kind = "refused" if ending.outcome == "refused" else "other"
        return Result(ending.status, Answer(error=ending.error or _DIED.error), None, kind)
    replies = [entry.text for entry in turn if isinstance(entry, AssistantMessage)]
    return Result(ending.status, Answer(replies[-1] if replies else None), "end_turn")
