"""The offer to run without a sandbox, on a machine that can't start one."""

import os
import termios

from mmclient.contract import Failure
from mmclient.wire import connect
from mmctl.stdio import open_keyboard, warn

_OFFER = """
Without a sandbox, the agent's commands can read and change all that you can, and reach any host.
A yes holds for every agent on this machine, from now on."""


def offer_unconfined(failure: Failure) -> bool:
    """If a missing sandbox caused `failure`, ask the user. Return True once a yes is recorded."""
    if failure.data.get("kind") != "noSandbox" or not os.isatty(2):
        return False
    if (keyboard := open_keyboard()) is None:
        return False
    from mmctl.manage.output import confirm

    try:
        termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before is no answer to this.
        warn(f"mm: {failure.message}\n{_OFFER}")
        agreed = confirm("Run commands unconfined?", default=False, keyboard=keyboard)
    finally:
        os.close(keyboard)
    if not agreed:
        raise Failure("the agent was not started", failure.status, failure.data)
    daemon = connect({})
    daemon.call("_mm/run_unconfined")
    daemon.close()
    return True
