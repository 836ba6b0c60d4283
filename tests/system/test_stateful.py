"""Random work, interrupted at random, leaves valid histories and nothing running.

For a longer hunt: STATEFUL_EXAMPLES=500 pytest tests/system/test_stateful.py --hypothesis-seed=N
"""

import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.support import mishaps, wait_until
from tests.support.bounds import start_with
from tests.support.plans import COMMANDS, Performer, Plan, plans
from tests.support.waiting import children, processes_in

EXAMPLES = int(os.environ.get("STATEFUL_EXAMPLES", "20"))
PROVIDERS = ["openai", "anthropic"]
moments = st.sampled_from([0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3])


def write_agents(mm, model):
    """Each provider's agent asks agents like itself, and has both kinds of hook on every event."""
    mm.write("mishaps.wasm", mishaps.MODULE)
    litter = [{"command": COMMANDS["background"]}]
    littering = {"sessionStart": litter, "sessionEnd": litter}
    for provider, url in zip(PROVIDERS, (model.url, model.origin), strict=True):
        keys = {"timeout": 0.2, "onError": "fail" if provider == "openai" else "continue"}
        pair = [{"command": mishaps.SCRIPT, **keys}, {"wasm": "mishaps.wasm", **keys}]
        callee = {"path": f"{provider}.yaml"}
        mm.agent(
            provider,
            model={"provider": provider, "name": provider, "baseUrl": url},
            mmConfigs={"fresh": callee, "remembering": callee | {"remember": True}},
            hooks=dict.fromkeys(mishaps.EVENTS, pair) | littering,
        )


class Conversation:
    """A user who approves what they are asked, except the command that is `unattended`."""

    def __init__(self, mm, performer, provider):
        self._mm, self._performer, self._provider = mm, performer, provider
        self.id = self._client = self._turn = None
        self.answers = []

    def ask(self, plan):
        self.finish()
        if not self._client:
            self._connect()
        question, answer = self._performer.question(plan)
        self._turn = self._client.start_prompt(self.id, question), plan, answer
        return answer

    def finish(self, cancel=False):
        """Wait for the end of the turn, which must be this question's answer or have a cause."""
        if not self._turn:
            return
        (number, plan, answer), self._turn = self._turn, None
        if cancel := cancel or plan.may_hang:
            self._client.notify("session/cancel", sessionId=self.id)
        response = self._response(number)
        result = response["error"]["data"] if "error" in response else response["result"]
        result = result["_meta"]["mm"] if "_meta" in result else result
        if result["status"] == 0 and "cut off" not in plan.steps:
            assert result["answer"] == answer
            self.answers.append(answer)
        elif result["status"] == 130:
            assert cancel
        else:  # on a busy machine a sound hook can time out too
            assert plan.may_fail or "timed out after 0.2 s" in result["error"], result

    def close(self):
        if self._client:
            self._call("session/close", sessionId=self.id)
            self.finish(cancel=True)
            self.disconnect()

    def disconnect(self):
        if self._client:
            self._client.socket.shutdown(socket.SHUT_RDWR)
            self._listener.join()
            self._client.close()
            self._client = self._turn = None

    def check_memory(self):
        """The model takes the history, and finds in it every answer that the user was given."""
        given = list(self.answers)

        def answered():
            answer = self.ask(Plan())
            self.finish()
            return answer in self.answers and answer

        said = iter(turn.text for turn in self._performer.heard[wait_until(answered)][1::2])
        assert all(answer in said for answer in given)

    def _connect(self):
        client = self._client = self._mm.connect(str(self._mm.cwd / f"{self._provider}.yaml"))
        client.on_request = _approve
        self._listener = threading.Thread(target=_listen, args=[client], daemon=True)
        self._listener.start()
        if self.id:
            response = self._call("session/load", sessionId=self.id, cwd=client.cwd)
            if "result" in response:
                return
            # A session is stored only once a question has started in it.
            assert not self.answers and "no session" in response["error"]["message"], response
        self.id = self._call("session/new", cwd=client.cwd, mcpServers=[])["result"]["sessionId"]

    def _call(self, method, **params):
        return self._response(self._client.start(method, **params))

    def _response(self, number):
        def responses():
            return [m for m in self._client.received if "method" not in m and m["id"] == number]

        return wait_until(responses)[0]


def _approve(method, params):
    if COMMANDS["unattended"] not in params["_meta"]["mm"]["title"]:
        return {"outcome": {"outcome": "selected", "optionId": "once"}}
    return None


def _listen(client):
    client.socket.settimeout(None)
    with suppress(EOFError, OSError, ValueError):
        while True:
            client.receive()


def spinning_workers(mm):
    states = (Path(f"/proc/{pid}/stat") for pid in children(mm, "mmd.hooks.wasm.worker_main"))
    with suppress(OSError):
        return [state for state in states if ") R " in state.read_text()]
    return True


class Users(RuleBasedStateMachine):
    conversations = Bundle("conversations")

    def __init__(self, mm, performer):
        super().__init__()
        self._mm, self._performer, self._all = mm, performer, []

    def _begin(self, provider, plan):
        self._all.append(Conversation(self._mm, self._performer, provider))
        self._all[-1].ask(plan)
        return self._all[-1]

    @initialize(target=conversations, provider=st.sampled_from(PROVIDERS), plan=plans())
    def first_arrives(self, provider, plan):
        return self._begin(provider, plan)

    @rule(target=conversations, provider=st.sampled_from(PROVIDERS), plan=plans())
    def another_arrives(self, provider, plan):
        return self._begin(provider, plan)

    @rule(
        conversation=conversations,
        moment=moments,
        ending=st.sampled_from(["wait", "cancel", "disconnect", "close"]),
        plan=plans(),
    )
    def moves_on(self, conversation, moment, ending, plan):
        """Ends the turn under way, and asks again: after a resume, if the session was left."""
        time.sleep(moment)
        if ending in ("wait", "cancel"):
            conversation.finish(cancel=ending == "cancel")
        else:
            getattr(conversation, ending)()
        conversation.ask(plan)

    @invariant()
    def nobody_complains(self):
        assert self._performer.complaints == []
        assert [line for line in self._mm.log().splitlines() if line.split()[1] != "info"] == []

    def teardown(self):
        try:
            self._wind_down()
        finally:
            # Of a race that it cannot repeat, hypothesis says only that the test is flaky.
            if isinstance(sys.exception(), Exception):
                traceback.print_exc()

    def _wind_down(self):
        try:
            for conversation in self._all:
                conversation.check_memory()
        finally:
            for conversation in self._all:
                conversation.disconnect()
        observer = self._mm.connect()
        wait_until(lambda: not observer.call("_mm/status")["sessions"])
        observer.close()
        wait_until(lambda: not processes_in(self._mm.cwd))
        wait_until(lambda: not spinning_workers(self._mm))
        self.nobody_complains()


@pytest.mark.timeout(EXAMPLES * 10)
def test_interrupted_work_leaves_nothing_broken(mm, model, request):
    start_with(mm, {"sandbox.parking.PARKED_SECONDS": 0.1})
    performer = Performer()
    model.always(performer)
    write_agents(mm, model)
    run_state_machine_as_test(
        lambda: Users(mm, performer),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=8,
            derandomize=request.config.getoption("hypothesis_seed") is None,
            phases=[Phase.generate],  # a race does not shrink
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert len(performer.heard) > EXAMPLES
