"""`mmctl diff`, `undo` and `redo`."""

import os
from collections.abc import Iterator
from functools import partial

from mmclient import contract
from mmclient.contract import Json
from mmclient.text import inert
from mmclient.wire import connect
from mmctl.manage.output import BOLD, DIM, GREEN, YELLOW, paint, show, show_json, styled
from mmctl.stdio import warn, write

_REMOVED = "31"
_PATCH_STYLES = {"d": BOLD, "@": DIM, "+": GREEN, "-": _REMOVED}


def _perform(action: str, session: str | None, as_json: bool) -> int:
    report = connect({}).call(f"_mm/{action}", {"sessionId": session, "cwd": os.getcwd()})
    found = report["question"] is not None
    if as_json:
        show_json(report)
    elif found:
        show(*_changes(report))
        _show_patch(report["patch"])
        show(*_exceptions(report))
    else:
        warn(report["summary"])
    return 0 if found or action == "diff" else contract.FAILED


diff = partial(_perform, "diff")
undo = partial(_perform, "undo")
redo = partial(_perform, "redo")


def _changes(report: Json) -> Iterator[str]:
    yield paint(report["summary"], BOLD)
    for file in report["files"]:
        yield f"  {file['what']:<9}{inert(file['path'])}"
    if more := report["count"] - len(report["files"]):
        yield f"  and {more:,} more"


def _show_patch(patch: str) -> None:
    """Colour the patch on a terminal. A pipe gets the exact text, for `git apply`."""
    if patch and os.isatty(1):
        lines = inert(patch).splitlines()
        show("", *(styled(line, _PATCH_STYLES.get(line[:1], "")) for line in lines))
    elif patch:
        write(1, f"\n{patch}".encode())


def _exceptions(report: Json) -> Iterator[str]:
    left_alone = [f"{file['path']}: {file['what']}" for file in report["leftAlone"]]
    lists = {"Left alone:": left_alone, "Undo can't take back:": report["irreversible"]}
    for heading, items in lists.items():
        if items:
            yield from ("", styled(heading, YELLOW))
            yield from (f"  {inert(item)}" for item in items)
