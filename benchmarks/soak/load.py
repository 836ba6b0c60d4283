"""Sessions of mixed work, each on a connection of its own, with every answer checked."""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue

from benchmarks.figures import Wrong, check
from benchmarks.installs import ROOT
from benchmarks.lab import PIPES
from benchmarks.soak.server import CALLEES
from mmclient import contract
from tests.support import mishaps

FAULT_SHARE = 0.1
WORK = {"say": 45, "bash": 15, "relays": 15, "read": 15, "background": 7, "script": 3}
"""And how often each comes."""
CODING_SHARE = 0.1
"""Of the sessions. Each has a project to itself, changes it, and undoes the change."""
DETACHED_SHARE = 0.1
"""Of the questions that meet no fault."""
SERVER_FAULTS = ["overloaded", "dropped", "refused", "broken"]
HOOK_CRASHES = ["script crashes", "module traps"]
HOOK_TIMEOUTS = ["script hangs", "module spins"]
FAULTS = [*SERVER_FAULTS, *HOOK_CRASHES, *HOOK_TIMEOUTS, "cancel", "disconnect"]
_LONGEST_WAIT_SECONDS = 0.3


class Load:
    def __init__(self, daemon, clients):
        self._daemon, self._clients = daemon, clients
        self.sessions, self.faults = 0, Counter()
        """`faults` counts the questions, under "none" if they met no fault."""
        server = daemon.lab.spawn(sys.executable, "-m", "benchmarks.soak.server", cwd=ROOT, **PIPES)
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        self._model = {"provider": "openai", "name": "soak", "baseUrl": url}
        self._env = daemon.env | {"PATH": f"{daemon.bin}:{daemon.env['PATH']}"}
        (daemon.cwd / "notes").mkdir()
        (daemon.cwd / "mishaps.wasm").write_bytes(mishaps.MODULE)
        self.projects = [daemon.lab.folder() for _ in range(clients)]
        self._free_projects = SimpleQueue()
        for project in self.projects:
            (project / "kept").write_text("kept")
            self._free_projects.put(project)
        self._usual = [self._agent() for _ in range(clients)]
        # Under this load a sound hook may miss so short a limit too, so a failed one is skipped.
        self._impatient = self._agent(timeout=0.5, onError="continue")

    def _agent(self, **keys):
        module, script = {"wasm": "mishaps.wasm", **keys}, {"command": mishaps.SCRIPT, **keys}
        return self._daemon.agent(
            model=self._model,
            mmConfigs={"callee": {"path": self._daemon.agent(model=self._model)}},
            hooks={"preGeneration": [module, script], "preToolCall": [module], "postAsk": [module]},
        )

    def run_until(self, sessions):
        with ThreadPoolExecutor(self._clients) as clients:
            for faults in clients.map(self._session, range(self.sessions, sessions)):
                self.faults.update(faults)
        self.sessions = sessions

    def _session(self, number):
        """Its number is its seed. Returns the fault that each of its questions met."""
        dice = random.Random(number)
        faults = [
            dice.choice(FAULTS) if dice.random() < FAULT_SHARE else "none"
            for _ in range(dice.randint(1, 2))
        ]
        if faults[-1] != "none":  # a session must still work after a fault
            faults.append("none")
        agent = self._impatient if set(faults) & set(HOOK_TIMEOUTS) else dice.choice(self._usual)
        is_coding = set(faults) == {"none"} and dice.random() < CODING_SHARE
        cwd = self._free_projects.get() if is_coding else self._daemon.cwd
        try:
            with closing(_User(self._daemon, agent, self._env, cwd, dice)) as user:
                for fault in faults:
                    if is_coding:
                        user.change_and_undo()
                    else:
                        user.ask(fault, skips_failed_hooks=agent is self._impatient)
        except Wrong as error:
            raise Wrong(f"session {number}, with faults {faults}: {error}") from error
        if is_coding:
            self._free_projects.put(cwd)
        return faults


class _User:
    def __init__(self, daemon, agent, env, cwd, dice):
        self._cwd, self._dice = cwd, dice
        self._connect = lambda: daemon.connect(agent, env=env, events=True)
        self._client = self._connect()
        self._session = self._client.open(cwd=str(cwd))

    def ask(self, fault, skips_failed_hooks):
        nonce = self._dice.randbytes(8).hex()
        (work,) = self._dice.choices(list(WORK), WORK.values())
        note = self._cwd / "notes" / nonce
        if work == "read":
            note.write_text(nonce)
        told = mishaps.order(fault, "preGeneration") if fault in mishaps.MISHAPS else fault
        self._start(f"{nonce} {work} {told}", may_detach=fault == "none")
        if fault in ("cancel", "disconnect"):
            time.sleep(self._dice.uniform(0, _LONGEST_WAIT_SECONDS))
        if fault == "disconnect":
            self._come_back()
        elif fault == "cancel":
            self._cancel()
        elif fault in ("refused", "broken"):
            self._expect_server_error()
        elif fault in HOOK_CRASHES and not skips_failed_hooks:
            check("the status", self._result()["status"], contract.REFUSED)
        else:
            self._expect_answer(" ".join([nonce] * (CALLEES if work == "relays" else 1)), fault)
        note.unlink(missing_ok=True)

    def change_and_undo(self):
        nonce = self._dice.randbytes(8).hex()
        self._start(f"{nonce} change none", may_detach=True)
        self._expect_answer(nonce, "none")
        check("the changed project", self._files(), {"moved": "kept", "made": f"{nonce}\n"})
        self._client.call("_mm/undo", sessionId=self._session)
        check("the project after undo", self._files(), {"kept": "kept"})

    def _files(self):
        return {path.name: path.read_text() for path in self._cwd.iterdir() if path.is_file()}

    def _start(self, question, may_detach):
        """Start a turn, whose result is then the client's next response."""
        if not (may_detach and self._dice.random() < DETACHED_SHARE):
            self._client.start_prompt(self._session, question)
            return
        self._client.start_prompt(self._session, question, _meta={"mm": {"detach": True}})
        self._client.response()
        self._reconnect()
        time.sleep(self._dice.uniform(0, _LONGEST_WAIT_SECONDS))
        self._client.call("_mm/attach", sessionId=self._session, cwd=str(self._cwd))
        self._client.start("_mm/wait", sessionId=self._session)

    def _result(self):
        return self._client.response()[1]["_meta"]["mm"]

    def _expect_answer(self, answer, fault):
        result = self._result()
        check("the answer", result["answer"], answer)
        check("the streamed answer", self._client.answer_of(self._session), answer)
        if fault in mishaps.MISHAPS:
            check("a hook failed", "error" in [run["outcome"] for run in result["hooks"]], True)

    def _expect_server_error(self):
        try:
            result = self._result()
        except Wrong as error:
            if "the model server" not in str(error):
                raise
        else:
            raise Wrong(f"wanted the server's failure, got {result}")
        self._client.answer_of(self._session)

    def _cancel(self):
        cancel = self._client.start("session/cancel", sessionId=self._session)
        responses = dict(self._client.response() for _ in range(2))
        check("the stop reason", responses[cancel - 1]["stopReason"], "cancelled")
        self._client.answer_of(self._session)

    def _reconnect(self):
        self._client.close()
        self._client = self._connect()

    def _come_back(self):
        self._client.call("_mm/status")  # a turn that never started would leave nothing to resume
        self._reconnect()
        self._client.call("session/resume", sessionId=self._session, cwd=str(self._cwd))

    def close(self):
        self._client.close()
