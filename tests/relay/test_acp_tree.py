"""Three levels under one budget: `front` asks `middle`, which asks an agent on the ACP SDK."""

import json
import signal
import sys

import pytest

from tests.support import Held, call, calls, is_running, wait_until
from tests.support.docs import blocks
from tests.support.peers import (
    SDK_AGENT,
    ask,
    joining,
    local,
    remote,
    traced,
    waiting_pid,
)
from tests.support.waiting import sleepers_in


def tree(mm, kind=local, **limits):
    middle = kind(mm, "middle", mmConfigs={"leaf": {"command": SDK_AGENT}})
    return mm.agent("front", mmConfigs={"middle": middle}, limits=limits)


def test_approvals_usage_and_trace_cover_every_level(mm, model):
    model.say(ask("middle"), "All done.", to="front")
    model.say(ask("leaf", "run ls"), lambda request: request.last, to="middle")
    client = mm.connect(tree(mm, tokens=1000, seconds=60, steps=5))
    client.approve()
    result = client.prompt(client.new_session(), "go")
    assert (result["answer"], model.requests[-1].last) == ("All done.", "allow_once")
    chains = [r["_meta"]["mm"]["chain"] for r in client.params_of("session/request_permission")]
    assert chains == [["front"], ["front", "middle"], ["front", "middle", "leaf"]]
    assert set(result["usage"]["agents"]) == {"front", "middle", "leaf"}
    assert [span for span in traced(mm) if span[1] != "model"] == [
        (0, "question", "front", "ok"),
        (1, "tool", "front", "ok"),
        (2, "relay", "front", "ok"),
        (3, "question", "middle", "ok"),
        (4, "tool", "middle", "ok"),
        (5, "relay", "middle", "ok"),
        (6, "tool", "leaf", "ok"),
    ]


@pytest.mark.parametrize("kind", [local, joining, remote])
def test_the_leaf_spends_the_budget_of_all(mm, model, kind):
    model.say(ask("middle"), to="front")
    model.say(ask("leaf", "toil"), to="middle")
    done = mm.run(tree(mm, kind, tokens=1000), "-p", "go", "--yolo", "--json", status=1)
    assert json.loads(done.stdout)["error"].startswith("front reached its tokens limit")
    assert len(model.requests) == 2


@pytest.mark.parametrize("kind, prompt", [(local, "wait"), (joining, "freeze"), (remote, "freeze")])
def test_ctrl_c_ends_the_work_at_every_level(mm, model, kind, prompt):
    held = Held()
    sleep = call("bash", command="exec sleep 600")
    model.say(
        calls(ask("middle", "think"), ask("middle", "relay"), ask("middle", "run")), to="front"
    )
    replies = {"think": held, "relay": ask("leaf", prompt), "run": sleep}
    model.always(lambda request: replies[request.last], to="middle")
    process = mm.spawn("mm", tree(mm, kind), "-p", "go", "--yolo")
    leaf = waiting_pid(mm)
    (command,) = wait_until(lambda: held.arrived.is_set() and sleepers_in(mm.cwd))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    wait_until(lambda: held.abandoned.is_set() and not is_running(command))
    wait_until(lambda: (mm.cwd / "cancelled").exists() or not is_running(leaf))
    assert {span[3] for span in traced(mm) if span[1] != "model"} == {"cancelled"}


def test_the_guide_works_as_written(mm, model):
    front, command, far = (block.text for block in blocks("how-to/relay-to-any-acp-agent.md"))
    mm.write("front.yaml", front)
    mm.write("coder.yaml", "tools: [read]")
    model.always("In src/.")
    env = {"MM_MODEL": "openai/any"}
    assert mm.command("sh", "-c", command, env=env, status=0).stdout == "In src/.\n"

    # This `ssh` stays here: it drops its options and the host, and changes daemons.
    stand_in = f"""\
        #!{sys.executable}
        import os, sys
        os.environ["MM_HOME"] = "{mm.root}/far"
        os.execvp("mm", sys.argv[sys.argv.index("mm") :])
    """
    ssh = mm.write(mm.root / "bin/ssh", stand_in)
    ssh.chmod(0o700)
    assert far.count("command: ssh ") == 1
    far = far.replace("command: ssh ", f"command: {ssh} ")
    mm.write("front.yaml", far.replace("/srv/repo", str(mm.cwd)))
    assert mm.command("sh", "-c", command, env=env, status=0).stdout == "In src/.\n"
