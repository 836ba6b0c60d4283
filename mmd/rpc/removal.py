"""Removes stored sessions, and the other copies of their text."""

import asyncio
import time
from collections.abc import Sequence

from mmclient import history_file
from mmd.agent.opening import require_vacant
from mmd.agent.runtime import Runtime
from mmd.errors import MmError, UsageError


async def remove(runtime: Runtime, session_id: str) -> bool:
    """Whether there was such a session."""
    await require_vacant(runtime, session_id)
    if not (record := runtime.archive.find(session_id)):
        return False
    if record.parent:
        raise UsageError(f"session {record.id} is a callee's; remove {record.tree} instead")
    await runtime.archive.remove(record.id)
    await _remove_copies(runtime, [record.id])
    return True


async def prune(runtime: Runtime, age_seconds: float) -> list[str]:
    before = time.time() - age_seconds
    if removed := await runtime.archive.prune(before, runtime.sessions.__contains__):
        await _remove_copies(runtime, removed)
    return removed


async def _remove_copies(runtime: Runtime, sessions: Sequence[str]) -> None:
    try:
        await asyncio.to_thread(history_file.forget, set(sessions))
    except OSError as error:
        raise MmError(f"removed, but not from the terminal's history: {error}") from error
    finally:
        await runtime.database.scrub()
