"""Run the hooks that match an event, whatever their kinds."""

import asyncio
import time
from collections.abc import Iterable

import msgspec

from mmd.config.hook_events import EVENTS
from mmd.config.values import Hook
from mmd.errors import ProcessError
from mmd.events import Emit
from mmd.hooks.chain import Guard, Run, Verdict, matching, subject_of
from mmd.hooks.claude.runner import run_handler
from mmd.hooks.python.pool import PythonPool
from mmd.hooks.reply import Finished, Reply, parse_reply
from mmd.hooks.script import Script
from mmd.hooks.supervisor import Supervisor
from mmd.hooks.wasm.pool import WasmPool
from mmd.messages import Json
from mmd.policy.shell import QUICK_CHARACTERS, read_line
from mmd.processes import describe_exit


class HookRunners:
    """The daemon's runners. Sessions, `hook test` and replay all go through `dispatch`."""

    def __init__(self) -> None:
        self.wasm = WasmPool()
        self._python = PythonPool()

    async def prepare(self, hooks: Iterable[Hook], emit: Emit) -> None:
        """Compile and check the wasm and Python hooks among `hooks`. Raises `ConfigError`."""
        for hook in hooks:
            if hook.module:
                await self.wasm.prepare(hook, emit)
            elif hook.python:
                await self._python.prepare(hook)

    async def dispatch(
        self, payload: Json, guards: Iterable[Guard], supervisor: Supervisor
    ) -> Verdict:
        """Run the guards that match, in order. Their rewrites go into `payload`."""
        event = EVENTS[payload["event"]]
        verdict = Verdict(event, payload)
        for guard in matching(guards, event.name, subject_of(event, payload)):
            async with guard.owner.lock:
                supervisor.before_run(guard, payload)
                run = await self._run(guard, verdict, supervisor)
            verdict.weigh(run)
            supervisor.after_run(run)
            if run.blocks:
                break
        return verdict

    async def close(self) -> None:
        await asyncio.gather(self.wasm.close(), self._python.close())

    async def _run(self, guard: Guard, verdict: Verdict, supervisor: Supervisor) -> Run:
        started = time.perf_counter()
        try:
            reply = await self._ask(guard, verdict.payload, supervisor)
            outcome = verdict.absorb(reply, guard.inherited)
        except ProcessError as error:
            return Run(guard, "error", str(error), _milliseconds_since(started), error.stderr)
        duration_ms = _milliseconds_since(started)
        return Run(guard, outcome, reply.reason, duration_ms, "", reply.notice, reply.halts)

    async def _ask(self, guard: Guard, payload: Json, supervisor: Supervisor) -> Reply:
        """Return one hook's reply. Raises `ProcessError`, whose message follows the hook's name."""
        hook = guard.hook
        if hook.claude:
            return await run_handler(hook.claude, payload, Script(guard, supervisor))
        stdin = msgspec.json.encode(await _input_for(hook, payload))
        if hook.module:
            finished = await self.wasm.run(hook, stdin, guard.owner.process_env)
        elif hook.python:
            finished = await self._python.run(hook, stdin, guard.owner.process_env.cwd)
        else:
            finished = await Script(guard, supervisor).execute(stdin)
        return _read_reply(hook, finished)


async def _input_for(hook: Hook, payload: Json) -> Json:
    """Return the event, with the fields that are derived for each hook and never stored."""
    derived: Json = {} if hook.config is None else {"config": hook.config}
    match payload.get("tool"):
        case {"name": "bash", "input": {"command": str(command)}}:
            is_long = len(command) > QUICK_CHARACTERS
            line = await asyncio.to_thread(read_line, command) if is_long else read_line(command)
            derived |= {"commands": line.argvs, "certain": line.certain}
        case {"name": "bash"}:
            derived |= {"commands": [], "certain": False}
    return payload | derived


def _read_reply(hook: Hook, finished: Finished) -> Reply:
    if finished.status:
        raise ProcessError(describe_exit(finished.status), finished.stderr)
    try:
        return parse_reply(EVENTS[hook.event], finished.stdout)
    except ProcessError as error:
        where = f" at {finished.source}" if finished.source else ""
        raise ProcessError(f"{error}{where}", finished.stderr) from None


def _milliseconds_since(started: float) -> float:
    return (time.perf_counter() - started) * 1000
