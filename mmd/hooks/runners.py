"""Hands one event to one hook, whatever kind it is, and reads its reply."""

from collections.abc import Iterable

import msgspec

from mmd.clock import Clock
from mmd.config.hook_events import EVENTS
from mmd.config.values import Hook
from mmd.errors import ProcessError
from mmd.events import Emit
from mmd.hooks.claude.runner import run_handler
from mmd.hooks.reply import Reply, parse_reply
from mmd.hooks.script import Script
from mmd.hooks.wasm.pool import WasmPool
from mmd.messages import Json
from mmd.processes import ProcessEnv, Scope, describe_exit


async def prepare_hooks(hooks: Iterable[Hook], wasm: WasmPool, emit: Emit) -> None:
    """Compile the modules among `hooks`. Raises `ConfigError`."""
    for hook in hooks:
        if hook.module:
            await wasm.prepare(hook, emit)


async def run_hook(
    hook: Hook,
    payload: Json,
    place: ProcessEnv,
    scope: Scope,
    clock: Clock,
    wasm: WasmPool,
    *,
    sent_back: bool = False,
) -> Reply:
    """Raises `ProcessError`, whose message reads on from the hook's name."""
    if hook.claude:
        return await run_handler(hook.claude, payload, Script(hook, place, scope, clock), sent_back)
    event = EVENTS[hook.event]
    stdin = msgspec.json.encode(
        payload if hook.config is None else payload | {"config": hook.config}
    )
    if hook.module:
        finished = await wasm.run(hook, stdin, place)
    else:
        finished = await Script(hook, place, scope, clock).execute(stdin)
    try:
        if finished.status:
            raise ProcessError(describe_exit(finished.status))
        return parse_reply(event, finished.stdout)
    except ProcessError as error:
        error.stderr = finished.stderr
        raise
