"""An approval that another mm passes up still says that the call has no sandbox around it."""

import pytest

import mmclient
from tests.support import call
from tests.support.peers import ask, joining, remote


def reaches_asked_about(mm, entry, **variables):
    reaches = []
    agent = mm.agent(mmConfigs={"coder": entry}, allow=["ask_agent(coder)"])
    options = {"cwd": mm.cwd, "env": mm.environment(variables)}
    with mmclient.Session(agent, approve=lambda it: reaches.append(it.reach), **options) as session:
        session.ask("Go.")
    return reaches


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", [joining, remote])
def test_a_call_that_leaves_the_callees_sandbox(mm, model, kind):
    model.say(ask("coder"), "Done.")
    model.say(call("bash", command="true", outside=True), "Declined.", to="coder")
    assert reaches_asked_about(mm, kind(mm, "coder")) == ["outside"]


def test_a_callee_with_no_sandbox(mm, model):
    model.say(ask("coder"), "Done.")
    model.say(call("bash", command="true"), "Declined.", to="coder")
    assert reaches_asked_about(mm, remote(mm, "coder"), MM_SANDBOX="off") == ["unconfined"]
