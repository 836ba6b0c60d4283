"""Runs an agent's hooks outside any session, in a scratch folder: for tests and for replay."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from mmd.config.values import FILE_TOOLS, Agent, Hook
from mmd.errors import MmError, ToolError
from mmd.events import Emit
from mmd.hooks.chain import Guard, Owner, Run, Verdict
from mmd.hooks.supervisor import Supervisor
from mmd.messages import Json
from mmd.paths import relative_to
from mmd.processes import ProcessEnv, Scope
from mmd.session.services import Services
from mmd.tools.paths import resolve


class Trial(Struct, frozen=True):
    verdict: Verdict
    failure: Run | None
    """The first hook that failed, even if `onError: continue` hid it from the verdict."""


class _Watcher(Supervisor):
    def __init__(self, env: ProcessEnv, payload: Json) -> None:
        self._env = env
        self._located = payload["tool"]["input"] if "path" in payload else None
        self.failure: Run | None = None

    def before_run(self, guard: Guard, payload: Json) -> None:
        if "tool" in payload and payload["tool"]["input"] is not self._located:
            _locate(payload, self._env)

    def after_run(self, run: Run) -> None:
        if run.outcome == "error":
            self.failure = self.failure or run


class Scratch(Struct, frozen=True):
    services: Services
    owner: Owner

    async def run(self, payload: Json, hooks: Sequence[Hook]) -> Trial:
        """Put an event before `hooks`, as if its session worked in the scratch folder."""
        payload = _moved(payload, self.owner.process_env.cwd)
        watcher = _Watcher(self.owner.process_env, payload)
        owner = replace(self.owner, lock=asyncio.Lock())  # the caller decides what may overlap
        guards = [Guard(hook, owner) for hook in hooks]
        verdict = await self.services.hooks.dispatch(payload, guards, watcher)
        return Trial(verdict, watcher.failure)


class HookHarness(Struct, frozen=True):
    services: Services
    place: ProcessEnv
    """The client's, where the real `read` folders are."""
    emit: Emit

    async def compile(self, hooks: Sequence[Hook]) -> None:
        await self.services.hooks.prepare(hooks, self.emit)

    @asynccontextmanager
    async def scratch(self, agent: Agent, hooks: Sequence[Hook]) -> AsyncIterator[Scratch]:
        """A new folder, with copies of the `read` folders of `hooks` and empty `write` ones."""
        scope, folder = Scope(), os.path.realpath(tempfile.mkdtemp(prefix="mm-hooks-"))
        owner = Owner(agent, replace(self.place, cwd=folder), scope, asyncio.Lock())
        try:
            if any(hook.read or hook.write for hook in hooks):
                await asyncio.to_thread(_furnish, folder, self.place.cwd, hooks)
            yield Scratch(self.services, owner)
        finally:
            scope.close()
            try:
                os.rmdir(folder)
            except OSError:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _moved(payload: Json, folder: str) -> Json:
    """A file that lay inside the event's own directory lies inside the new one."""
    moved = payload | {"cwd": folder}
    if {"cwd", "path"} <= payload.keys() and (rest := relative_to(payload["cwd"], payload["path"])):
        moved["path"] = os.path.join(folder, rest)
    return moved


def _locate(payload: Json, place: ProcessEnv) -> None:
    """Give a file tool's call the `path` that a session would."""
    written = payload["tool"]["input"].get("path")
    if payload["tool"]["name"] in FILE_TOOLS and isinstance(written, str):
        with suppress(ToolError):
            payload["path"] = resolve(written, place)


def _furnish(scratch: str, real: str, hooks: Sequence[Hook]) -> None:
    """A `read` folder that a session could not grant is left out, so that its hook fails too."""
    real = os.path.realpath(real)
    read = {name for hook in hooks for name in hook.read}
    write = {name for hook in hooks for name in hook.write}
    left_empty = {os.path.join(real, name) for name in write - read}

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(folder, name) in left_empty]

    try:
        # These come first, so that no copied link can lead one of them to a real folder.
        for name in write:
            os.makedirs(os.path.join(scratch, name), exist_ok=True)
        for name in read:
            source, target = os.path.join(real, name), os.path.join(scratch, name)
            is_outermost = read.isdisjoint(map(str, PurePath(name).parents))
            if is_outermost and is_grantable(real, name):
                shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    except OSError as error:
        raise MmError(f"cannot copy the hooks' folders: {error}") from error


def is_grantable(cwd: str, name: str) -> bool:
    """Whether `name` is a folder strictly inside `cwd`, once links are resolved."""
    folder = os.path.realpath(os.path.join(cwd, name))
    return os.path.isdir(folder) and bool(relative_to(os.path.realpath(cwd), folder))
