"""Daemons with a cap on what they may use, or with bounds small enough to reach in a test."""

import os
import resource
import sys
from pathlib import Path

from tests.support.replies import call
from tests.support.user import ROOT
from tests.support.waiting import wait_until

MEMORY_BYTES = 768 << 20
CPU_SECONDS = 30


def cap(mm):
    """Start the daemon, and cap it and its children. Past a cap, what it was asked fails."""
    mm.ctl("start", status=0)
    resource.prlimit(mm.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.prlimit(mm.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def start_with(mm, constants):
    """Start the real daemon with other values for constants, named as in `tools.mcp.pool.X`."""
    lines = [f"import mmd.{n.rpartition('.')[0]}; mmd.{n} = {v!r}" for n, v in constants.items()]
    program = "\n".join([*lines, "import mmd.main; mmd.main.main()"])
    (mm.home / "state").mkdir(0o700, exist_ok=True)
    with (mm.home / "state/mmd.log").open("a") as log:
        mm.spawn(sys.executable, "-c", program, stderr=log)
    wait_until(mm.listens)


def warm_up(mm, model):
    """Have the daemon load what a turn needs, so that none of that counts against a time limit."""
    model.say(call("bash", command="true"), "Warm.", to="warm")
    mm.run(mm.agent("warm", yolo=True), "-p", "Go.", status=0)
    model.requests.clear()


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def bytes_written(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[3])


def odd_server(*fault, **keys):
    """An entry for `mcpServers`."""
    script = str(ROOT / "tests/support/odd_mcp_server.py")
    return {"command": sys.executable, "args": ["-IS", script, *fault], **keys}
