"""`mmctl sessions`, `cancel` and `rm`."""

from collections.abc import Iterator

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.text import one_line
from mmclient.wire import connect
from mmctl.manage.output import columns, counted, moment, place, shorten, show, show_json
from mmctl.stdio import warn

_TITLE_WIDTH = 50


def sessions(limit: int, as_json: bool) -> None:
    found = connect({}).call("_mm/sessions", {"limit": limit})
    if as_json:
        show_json(found)
    elif found["sessions"]:
        heading = ["ID", "UPDATED", "AGENT", "FOLDER", "QUESTION"]
        show(*columns([heading, *_rows(found["sessions"], 0)]))
        for session in found["sessions"]:
            if session.get("waiting") and session.get("detached"):
                warn(f"To answer the approval: mm --attach {session['sessionId']}")
    else:
        warn("No sessions are stored.")


def _rows(found: list[Json], depth: int) -> Iterator[list[str]]:
    for session in found:
        branch = f"{'  ' * (depth - 1)}└ " if depth else ""
        yield [
            session["sessionId"],
            _state(session),
            branch + one_line(session["agent"]) + (" (--ask)" if session["kind"] == "ask" else ""),
            "" if depth else place(session["cwd"]),
            shorten(session["title"] or "", _TITLE_WIDTH),
        ]
        yield from _rows(session["callees"], depth + 1)


def _state(session: Json) -> str:
    if session.get("waiting"):
        return "waiting for approval"
    if session.get("detached"):
        return "running, detached" if session["running"] else "finished, detached"
    return "running" if session["running"] else moment(session["updated"])


def cancel(session: str) -> None:
    connect({}).call("_mm/cancel", {"sessionId": session})
    show(f"Cancelled {one_line(session)}")


def remove(ids: list[str], older_than: int | None, as_json: bool) -> int:
    if bool(ids) == (older_than is not None):
        raise Failure("name sessions by ID, or give --older-than AGE", contract.BAD_USAGE)
    from mmclient import history_file  # `sessions` and `cancel` need not wait for `json`

    daemon = connect({})
    removed = []
    status = 0
    if older_than is not None:
        removed = daemon.call("_mm/prune", {"olderThanSeconds": older_than})["removed"]
    for session in ids:
        try:
            if not daemon.call("session/delete", {"sessionId": session})["_meta"]["mm"]["removed"]:
                raise Failure(f"there is no stored session {one_line(session)}", contract.BAD_USAGE)
            removed.append(session)
        except Failure as failure:
            warn(f"mmctl: {failure.message}")
            status = failure.status
    history_file.forget(set(removed))  # the daemon does too, but its state folder may be another
    if as_json:
        show_json({"removed": len(removed)})
    elif removed or not status:
        show(f"Removed {counted(len(removed), 'session')}")
    return status
