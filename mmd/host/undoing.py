"""`mmctl diff`, `undo` and `redo`: for any session, whether or not a client has it open."""

from mmd.errors import MmError
from mmd.host.manager import SessionManager
from mmd.undo import report
from mmd.undo.service import Action


async def perform(
    manager: SessionManager, action: Action, session_id: str | None, cwd: str
) -> tuple[str | None, report.Report]:
    """Act on the session named, or else on the latest with something to act on around `cwd`."""
    services = manager.services
    anywhere = not session_id
    session_id = session_id or await services.undo.latest_session(cwd, action)
    if session_id is None:
        return None, report.of_nothing(action)
    top = services.archive.session(session_id).tree
    _require_at_rest(manager, top)
    return top, await services.undo.perform(top, action, anywhere=anywhere)


def _require_at_rest(manager: SessionManager, session_id: str) -> None:
    runner = manager.runners.get(session_id)
    if runner and runner.busy:
        raise MmError(
            f"session {session_id} is still working; wait for it, or `mmctl cancel {session_id}`"
        )
    if session_id not in manager.open_sessions:  # another daemon may be running it
        database = manager.services.database
        database.claim(session_id)
        database.claims.release(session_id)
