"""`mmctl sandbox`: shows an agent's bounds, or runs one command within them."""

import binascii
import os

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.text import one_line
from mmclient.wire import connect
from mmctl.manage.output import show, show_json
from mmctl.notices import Notices
from mmctl.stdio import write

_LABEL_WIDTH = 11
_KILLED_BY_SIGNAL = 128


def sandbox(file: str | None, command: list[str] | None, as_json: bool) -> int:
    if command is not None and as_json:
        raise Failure("--json prints the bounds, and takes no command", contract.BAD_USAGE)
    with Notices("mmctl") as notices:

        def on_notification(method: str, params: Json) -> None:
            if method == "_mm/output":
                write(params["stream"], binascii.a2b_base64(params["data"]))
            else:
                notices.on_notification(method, params)

        daemon = connect(
            {"agent": file and os.path.realpath(file), "events": True}, on_notification
        )
        if command is not None:
            status: int = daemon.call("_mm/sandbox_run", {"command": command})["status"]
            return status if status >= 0 else _KILLED_BY_SIGNAL - status
        report = daemon.call("_mm/sandbox")
    if as_json:
        show_json(report)
    else:
        for label, values in report["bounds"].items():
            for position, value in enumerate(values):
                heading = "" if position else f"{label}:"
                show(f"{heading:<{_LABEL_WIDTH}}{one_line(value)}")
    return contract.FAILED if report["missing"] else 0
