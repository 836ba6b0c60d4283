"""`mm --resume` with no id: a list of conversations to choose from."""

from mmclient import contract
from mmclient.contract import Failure, Json, working_directory
from mmclient.text import one_line
from mmclient.wire import connect
from mmctl.manage.output import ask, columns, moment, place, shorten, show
from mmctl.terminal.plain import window_size

MAX_CHOICES = 15
_SEARCHED = 500


def choose_session(agent_file: str | None) -> str:
    """List the latest conversations, this folder's first, and return the chosen one's id."""
    sessions = _candidates(agent_file)
    if not sessions:
        raise Failure("there is no conversation to resume", contract.BAD_USAGE)
    ids: dict[str, str] = {str(n): each["sessionId"] for n, each in enumerate(sessions, 1)}
    rows = columns(
        [[number, *_cells(session)] for number, session in zip(ids, sessions, strict=True)]
    )
    width, _ = window_size(1)
    show(*(row if len(row) < width else f"{row[: width - 2]}…" for row in rows), "")
    while (answer := ask("Resume which one? [1]: ")) is not None:
        if chosen := ids.get(answer or "1"):
            show("")
            return chosen
    raise Failure("no conversation was chosen", contract.INTERRUPTED)


def _candidates(agent_file: str | None) -> list[Json]:
    daemon = connect({})
    stored = daemon.call("_mm/sessions", {"limit": _SEARCHED})["sessions"]
    daemon.close()
    found = [
        session
        for session in stored
        if session["kind"] != "ask"
        and not session["running"]
        and agent_file in (None, session["file"])
    ]
    here = working_directory()
    found.sort(key=lambda session: session["cwd"] != here)
    return found[:MAX_CHOICES]


def _cells(session: Json) -> list[str]:
    title = shorten(session["title"] or "", 60)
    if session["cwd"] != working_directory():
        title = f"({place(session['cwd'])}) {title}"
    return [moment(session["updated"]), one_line(session["agent"]), title]
