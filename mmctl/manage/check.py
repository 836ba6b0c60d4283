"""`mmctl check` and `schema`."""

import os

from mmclient import contract
from mmclient.connection import connect
from mmclient.failure import Failure
from mmclient.text import inert, one_line
from mmctl.manage.output import BOLD, GREEN, RED, columns, paint, place, show, show_json, words
from mmctl.notices import Notices
from mmctl.stdio import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from mmclient.connection import Json


def schema(as_json: bool) -> None:
    """It is JSON either way."""
    show_json(connect({}).call("_mm/schema"))


def for_each_file(method: str, files: list[str]) -> "Iterator[Json]":
    """The daemon's report on each file. A bad file has an `error`, and does not stop the rest."""
    with Notices("mmctl") as notices:
        daemon = connect({"events": True}, notices.on_notification)
        for file in map(os.path.abspath, files):
            try:
                report = {"error": None} | daemon.call(method, {"file": file})
            except Failure as failure:
                if failure.status != contract.BAD_USAGE:
                    raise
                notices.clear()
                warn(f"mmctl: {failure.message}")
                report = {"error": failure.message}
            notices.clear()
            yield {"file": file} | report


def check(files: list[str], as_json: bool) -> int:
    reports = []
    for report in for_each_file("_mm/check", files):
        reports.append({"ok": False, "agents": []} | report)
        if not as_json and not report["error"]:
            for agent in report["agents"]:
                show(*_describe(agent), "")
            verdict = paint("is valid", GREEN) if report["ok"] else paint("has a bad callee", RED)
            show(f"{place(report['file'])} {verdict}")
    ok = all(report["ok"] for report in reports)
    if as_json:
        show_json({"ok": ok, "files": reports})
    return 0 if ok else contract.BAD_USAGE


def _describe(agent: "Json") -> "Iterator[str]":
    source = place(agent["file"]) if agent["file"] else one_line(agent["command"] or "")
    yield words(paint(" › ".join(agent["chain"]), BOLD), source, between="  ")
    if agent["error"]:
        yield f"  {paint('✗', RED)} {inert(agent['error'])}"
        return
    if not agent["command"]:
        yield f"  model: {one_line(agent['model'] or 'not set in this file')}"
        yield f"  tools: {one_line(', '.join(agent['tools']) or 'none')}"
        yield "  hooks, in the order they run:" if agent["hooks"] else "  hooks: none"
    yield from (f"    {row}" for row in columns(list(map(_hook_row, agent["hooks"]))))
    yield from (f"  note: {one_line(notice)}" for notice in agent["notices"])


def _hook_row(hook: "Json") -> list[str]:
    remarks = words(
        hook["inheritedFrom"] and f"inherited from {hook['inheritedFrom']}",
        "skipped if it fails" if hook["onError"] == "continue" else None,
        between=", ",
    )
    cells = (hook["event"], hook["matcher"] or "(all)", hook["name"], hook["runner"])
    return [*map(one_line, cells), place(hook["origin"]), one_line(remarks)]
