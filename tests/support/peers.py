"""Entries for `mmConfigs`, and what the tests of relays have in common."""

import json
import shlex
import sys

from tests.support.replies import call
from tests.support.user import ROOT
from tests.support.waiting import wait_until

SDK_AGENT = shlex.join([sys.executable, str(ROOT / "tests/fixtures/sdk_agent.py")])


def ask(agent, prompt="go", **more):
    """A model's reply that relays a question."""
    return call("ask_agent", agent=agent, prompt=prompt, **more)


def local(mm, name, **keys):
    return {"path": mm.agent(name, **keys)}


def joining(mm, name, **keys):
    """An `mm --acp` that finds this daemon."""
    return {"command": f"mm {mm.agent(name, **keys)} --acp"}


def remote(mm, name, **keys):
    """An `mm --acp` with a daemon of its own."""
    return {"command": f"MM_HOME={mm.root}/far mm {mm.agent(name, **keys)} --acp"}


def relay(client, session, prompt, to="coder"):
    return client.call("_mm/ask", sessionId=session, agent=to, prompt=prompt)["answer"]


def waiting_pid(mm):
    """The SDK agent's, once it has begun to `wait` or `freeze`."""
    return int(wait_until(lambda: (mm.cwd / "waiting").exists() and mm.read("waiting")))


def traced(mm):
    """The latest trace, as `(level, kind, agent, outcome)` for each span."""

    def walk(spans, level):
        for span in spans:
            yield level, span["kind"], span["agent"], span["outcome"]
            yield from walk(span["children"], level + 1)

    return list(walk(json.loads(mm.ctl("trace", "--json", status=0).stdout)["spans"], 0))
