"""Runs an agent's hooks outside any session, in a scratch folder: for tests and for replay."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from mmd.agent.runtime import Runtime
from mmd.clock import Clock
from mmd.config.hook_events import EVENTS
from mmd.config.values import Agent, Hook
from mmd.errors import MmError
from mmd.events import Emit
from mmd.hooks.chain import Guard, Owner, Verdict, run_chain
from mmd.hooks.reply import Reply
from mmd.hooks.runners import prepare_hooks, run_hook
from mmd.messages import Json
from mmd.processes import Place, Scope

RunChain = Callable[[Json, Sequence[Hook]], Awaitable[Verdict]]


class Bench(Struct, frozen=True):
    runtime: Runtime
    place: Place
    """The client's, where the real `read` folders are."""
    emit: Emit

    async def compile(self, hooks: Sequence[Hook]) -> None:
        await prepare_hooks(hooks, self.runtime.wasm, self.emit)

    @asynccontextmanager
    async def scratch(self, agent: Agent, hooks: Sequence[Hook]) -> AsyncIterator[RunChain]:
        """A way to run `hooks` on an event, with copies of their folders."""
        scope, folder = Scope(), tempfile.mkdtemp(prefix="mm-hooks-")
        owner = Owner(agent, replace(self.place, cwd=folder), scope, asyncio.Lock())

        async def call(guard: Guard, payload: Json) -> Reply:
            return await run_hook(
                guard.hook, payload, owner.place, scope, Clock(), self.runtime.wasm
            )

        async def run(payload: Json, hooks: Sequence[Hook]) -> Verdict:
            guards = [Guard(hook, owner) for hook in hooks]
            return await run_chain(
                EVENTS[payload["event"]], payload | {"cwd": folder}, guards, call
            )

        try:
            if any(hook.read or hook.write for hook in hooks):
                await asyncio.to_thread(_furnish, folder, self.place.cwd, hooks)
            yield run
        finally:
            scope.close()
            try:
                os.rmdir(folder)
            except OSError:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _furnish(scratch: str, real: str, hooks: Sequence[Hook]) -> None:
    """A `read` folder that is missing stays missing, so its hook fails as it would for real."""
    try:
        for name in {name for hook in hooks for name in hook.write}:
            os.makedirs(os.path.join(scratch, name), exist_ok=True)
        for name in sorted({name for hook in hooks for name in hook.read}):
            if os.path.isdir(source := os.path.join(real, name)):
                shutil.copytree(
                    source, os.path.join(scratch, name), symlinks=True, dirs_exist_ok=True
                )
    except OSError as error:
        raise MmError(f"cannot copy the hooks' folders: {error}") from error
