"""The stored conversations that a client can pick from."""

import math
import os
from contextlib import suppress
from datetime import UTC, datetime

from mmd.errors import MmError, UsageError
from mmd.messages import Json
from mmd.store.archive import Archive

_SESSIONS_PER_PAGE = 50


async def page(archive: Archive, cwd: str | None, file: str | None, cursor: str | None) -> Json:
    before = math.inf if cursor is None else _position(cursor)
    found = await archive.chats(_real(cwd), _real(file), _SESSIONS_PER_PAGE, before)
    sessions = [
        {
            "sessionId": record.id,
            "cwd": cwd or record.cwd,  # as the client names it, perhaps through a link
            "title": record.title,
            "updatedAt": datetime.fromtimestamp(record.updated, UTC).isoformat(),
        }
        for record in found
    ]
    more = {"nextCursor": repr(found[-1].recency)} if len(found) == _SESSIONS_PER_PAGE else {}
    return {"sessions": sessions, **more}


async def latest(archive: Archive, cwd: str, file: str | None) -> Json:
    for record in await archive.chats(_real(cwd), _real(file), 1):
        return {"sessionId": record.id}
    of_file = f" of {file}" if file else ""
    raise MmError(f"there is no conversation{of_file} to continue in {cwd}")


def _position(cursor: str) -> float:
    with suppress(ValueError):
        if math.isfinite(position := float(cursor)):
            return position
    raise UsageError("the cursor is not one that mm gave")


def _real(path: str | None) -> str | None:
    if path is not None and (not os.path.isabs(path) or "\0" in path):
        raise UsageError(f"this is not an absolute path: {path!r}")
    return path and os.path.realpath(path)
