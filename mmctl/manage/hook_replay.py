"""`mmctl hook replay`."""

import os

from mmclient.contract import Json
from mmclient.text import one_line
from mmclient.wire import connect
from mmctl.manage.output import (
    DIM,
    RED,
    YELLOW,
    counted,
    moment,
    paint,
    shorten,
    show,
    show_json,
    words,
)
from mmctl.notices import Notices

_TEXT_WIDTH = 200


def replay(file: str, since: int | None, scripts: bool, as_json: bool) -> None:
    differences: list[Json] = []

    def on_notification(method: str, params: Json) -> None:
        if method != "_mm/difference":
            notices.on_notification(method, params)
        elif as_json:
            differences.append(params)
        else:
            notices.clear()
            show(*_describe(params))

    query = {"file": os.path.abspath(file), "scripts": scripts, "sinceSeconds": since}
    with Notices("mmctl") as notices:
        result = connect({"events": True}, on_notification).call("_mm/hook_replay", query)
    if as_json:
        show_json(result | {"differences": differences})
        return
    show(f"{counted(result['events'], 'event')} replayed, {result['different']:,} would differ")
    if result["failed"]:
        show(f"A hook failed on {counted(result['failed'], 'event')}.")
    if skipped := one_line(", ".join(result["skipped"])):
        show(f"Left out: {skipped}. Scripts can have effects anywhere; --scripts runs them.")


def _describe(change: Json) -> list[str]:
    style = RED if change["now"] in ("deny", "error") else YELLOW
    where = f"{moment(change['at'])} · {change['agent']} · session {change['sessionId']}"
    return [
        words(
            paint(f"{change['was']} → {change['now']}", style),
            paint(words(change["event"], change["subject"])),
            shorten(change["summary"], _TEXT_WIDTH),
            between="  ",
        ),
        "    " + shorten(words(change["hook"], change["reason"], between=": "), _TEXT_WIDTH),
        f"    {paint(where, DIM)}",
    ]
