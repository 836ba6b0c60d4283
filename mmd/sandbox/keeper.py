"""Keeps a box that matches the files as they are: starts it, checks it, rebuilds it, lets it go."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, TypeVar

from mmclient import platform
from mmd.errors import ProcessError
from mmd.processes import Child, ProcessEnv
from mmd.sandbox import bubblewrap
from mmd.sandbox.box import Box, install_spawner, wait_until_started
from mmd.sandbox.hosts import Network
from mmd.sandbox.layout import Layout
from mmd.sandbox.notes import HOW_TO_LEAVE, Note
from mmd.sandbox.parking import Parked, Parking
from mmd.sandbox.planner import Planner, Report
from mmd.sandbox.safe_files import shown
from mmd.sandbox.storage import Scratch, make_private_folder
from mmd.sandbox.variables import PROXY_PORT, SOCKET_NAME, inside_env

IDLE_SECONDS = 30
"""After this long with no question and no job, a box is let go. The next command starts another."""
WATCH_SECONDS = 0.05

Serve = Callable[[socket.socket], Awaitable[Callable[[], None]]]
"""Starts to answer a listening socket, and returns the function that stops it."""

T = TypeVar("T")
_Goal = Literal["review", "plan", "start"]
"""How far an update goes. Each includes those before it."""

_JOBS_LOST = "background jobs were ended, since {}"
_REBUILT = "the sandbox had to be rebuilt around a protected or secret file"
_START_AGAIN = "Start again those that you need."
_KEEP_IN_GIT = f"If git tracks it, do not commit that change. {HOW_TO_LEAVE}"

_closing: set[asyncio.Task[None]] = set()


async def wait_until_closed() -> None:
    """Wait until every keeper that was closed has cleaned up after its box."""
    if _closing:
        await asyncio.wait(_closing)


class BoxKeeper:
    def __init__(
        self,
        planner: Planner,
        program: str,
        network: Network,
        serve: Serve,
        tell: Callable[[Note], None],
        parking: Parking,
    ) -> None:
        self._planner = planner
        self._program = program
        self._network = network
        self._serve = serve
        self._tell = tell
        self._parking = parking
        self._box: Box | None = None
        self._is_connected = False
        """Whether the box has its settings, its socket and its proxy."""
        self._layout: Layout | None = None
        self._planned_version = -1
        """The layout's `Protected.version`, or -1 once the project must be searched again."""
        self._unchecked = False
        """Whether something in the box may have run since the last check."""
        self._jobs_until_ns = 0
        """When jobs may last have run, if any did since the last search."""
        self._ending: asyncio.Task[None] | None = None
        """Waits for the processes of a box that was let go."""
        self._is_held = False
        self._approved_changes = 0
        self._update: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_watching = False
        self._env: tuple[ProcessEnv, str | None, ProcessEnv] | None = None
        self._stop_serving: Callable[[], None] | None = None
        self._closed = False
        planner.protected.keepers.add(self)

    @property
    def layout(self) -> Layout:
        assert self._layout, "ready() comes first"
        return self._layout

    @property
    def left_jobs(self) -> Collection[Child]:
        """The commands whose background jobs are still running."""
        return self._box.left_jobs.values() if self._box else ()

    def invalidate(self) -> None:
        """Have the project searched again before the next command."""
        self._planned_version = -1

    async def ready(self) -> Box:
        """Return a box that is fit for a command now. Raise `ProcessError` if there can be none."""
        self.check()
        if self._update or not self._is_fit():
            await self.update("start")
        if not (self._box and self._box.alive):
            raise ProcessError("was not run, since its sandbox ended as it started")
        self._unchecked = True
        self._watch_soon()
        return self._box

    async def update(self, goal: _Goal) -> None:
        """Bring the box up to date, as far as `goal`. Raise `ProcessError`.

        review  search the project, and set aside the protected files that commands made
        plan    work out the layout, and end the box if it no longer fits
        start   have a box running
        """
        while self._update:
            await asyncio.wait([self._update])
        if update := self._begin_update(goal):
            await asyncio.shield(update)

    def start_ahead(self) -> None:
        """Have a box ready for a command that may come. If that fails, the command will say so."""
        if not self._update:
            self._begin_update("start")

    def _begin_update(self, goal: _Goal) -> asyncio.Task[None] | None:
        if self._closed or self._is_fit():
            return None
        self._update = asyncio.create_task(self._run_update(goal))
        self._update.add_done_callback(self._end_update)
        return self._update

    def env_inside(self, env: ProcessEnv) -> ProcessEnv:
        """Return `env` for use in the box. Most commands ask for the same as the one before."""
        key = env, self.layout.git_settings
        if not self._env or self._env[:2] != key:
            self._env = *key, inside_env(env, self._planner.bounds, self.layout.git_settings)
        return self._env[2]

    def check(self) -> None:
        """Undo what the box did to protected paths that no mount can guard."""
        if not (self._unchecked and self._layout) or self._approved_changes:
            return
        is_busy = self._is_busy()
        if is_busy or self._jobs_until_ns:
            self._jobs_until_ns = time.time_ns()
        self._unchecked = is_busy or self._ending is not None
        if not self._layout.has_unguarded_changes():
            return
        if is_busy:  # or a job could do it again
            self._release("a protected file appeared or changed while they ran")
            return
        try:
            for fact in self._layout.undo_changes():
                self._tell(Note(fact, advice=_KEEP_IN_GIT))
        except OSError as error:
            self._tell(Note(f"a protected path was changed, and that stays: {error}", advice=""))
            self.invalidate()

    def end_if_exposed(self) -> bool:
        """End the box if a file that it guarded was saved from outside. Return whether it was."""
        if not (self._box and (path := self.layout.replaced())):
            return False
        fact = f"{shown(path)} was saved while commands ran, and for a moment they could reach it"
        self._tell(Note(fact, advice="So mm ended them."))
        self._release(_REBUILT if self._box.jobs else None)
        return True

    def _watch_soon(self) -> None:
        if self._box and self._unchecked and not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        """Look for saved files at intervals, for as long as anything runs."""
        self._is_watching = False
        if self._is_busy():
            self.end_if_exposed()
        self._watch_soon()

    def unguarded(self) -> Collection[str]:
        """Return the absent protected paths that something in the box could make right now."""
        return self._layout.absent if self._layout and self._unchecked else ()

    @contextmanager
    def approved_change(self) -> Iterator[None]:
        """Take what happens to protected paths within the block for the user's doing."""
        self.check()
        self._approved_changes += 1
        try:
            yield
        finally:
            self._approved_changes -= 1
            self.accept_changes()

    def accept_changes(self) -> None:
        if self._layout:
            self._layout.accept_changes()
        self.invalidate()

    def hold(self, is_held: bool) -> None:
        """Keep the box even when it is idle, or stop doing so."""
        self._is_held = is_held
        self._plan_release()

    def close(self) -> None:
        self._closed = True
        self.check()
        self._park()
        self._release()
        task = asyncio.create_task(self._clean_up())
        _closing.add(task)
        task.add_done_callback(_closing.discard)

    @property
    def _parking_key(self) -> object:
        """A box's spare shell holds variables, which only the same agents and client may see."""
        planner = self._planner
        return planner.bounds, planner.env, planner.protected.teams, self._program

    def _park(self) -> None:
        box, planner = self._box, self._planner
        if not (box and box.alive and self._is_connected) or self._update or self._is_busy():
            return
        if self._parking.offer(Parked(self._parking_key, box, self.layout, planner.scratch)):
            self._disconnect()
            self._layout = None
            planner.use_scratch(Scratch(planner.bounds))

    def _unpark(self) -> None:
        if not self._planner.scratch.created and (parked := self._parking.take(self._parking_key)):
            self._box = parked.box
            self._layout = parked.layout
            self._planner.use_scratch(parked.scratch)

    def _is_busy(self) -> bool:
        return self._box is not None and self._box.is_busy

    def _is_fit(self) -> bool:
        """Return whether the box is running, and matches the files as they are now."""
        is_running = self._box is not None and self._box.alive and self._is_connected
        is_planned = self._planned_version == self._planner.protected.version
        return is_running and is_planned and self.layout.is_current()

    async def _run_update(self, goal: _Goal) -> None:
        try:
            self.check()
            if self._ending:
                await asyncio.wait([self._ending])
            may_have_jobs = self._is_busy() or bool(self._jobs_until_ns and self._unchecked)
            if goal == "review" and not may_have_jobs:
                await self._review()
            else:
                await self._plan(self._layout if may_have_jobs else None)
            if goal == "start" and not self._is_connected and not self._closed:
                await self._start()
        except OSError as error:
            self._release()
            raise ProcessError(f"was not run, since its sandbox did not start: {error}") from error
        except ProcessError:
            self._release()
            raise

    def _end_update(self, update: asyncio.Task[None]) -> None:
        self._update = None
        if not update.cancelled():
            update.exception()  # whoever waited for it may have been cancelled
        if self._closed:
            self._release()
            self._network.disconnect()
        else:
            self._plan_release()

    async def _review(self) -> None:
        jobs_until_ns, self._jobs_until_ns = self._jobs_until_ns, 0
        await self._search(partial(self._planner.review, jobs_until_ns))

    async def _search(self, search: Callable[[Report], T]) -> T:
        """Run one of the planner's searches in a thread, and tell what it reports."""
        facts: list[str] = []
        began = time.time_ns()
        result = await asyncio.to_thread(search, facts.append)
        self._planner.command_times.forget_before(began)
        for fact in facts:
            self._tell(Note(fact, advice=""))
        return result

    async def _plan(self, in_use: Layout | None) -> None:
        """`in_use` is the present layout, if jobs may still be running in it."""
        self._unpark()
        # Before the search, which would take mm's own new folders for a command's.
        make_private_folder(self._planner.scratch.create().home)
        self._planned_version = self._planner.protected.version
        jobs_until_ns, self._jobs_until_ns = self._jobs_until_ns, time.time_ns() if in_use else 0
        layout = await self._search(partial(self._planner.plan, in_use, jobs_until_ns))
        if self._box and not self._box.alive:
            self._release("the sandbox was killed")
        elif self._box and not self.layout.serves_for(layout):
            self._release(_REBUILT)
        if self._layout:
            self._layout.close()
        self._layout = layout

    async def _start(self) -> None:
        if self._ending:
            await asyncio.wait([self._ending])
        planner = self._planner
        folders = planner.scratch.folders
        planner.settings.install(folders.home)
        if self._closed:
            return
        box = self._box = self._box or self._new_box()
        box.on_exit = self._note_exit
        if not self._stop_serving:
            self._stop_serving = await self._serve(_listen(os.path.join(folders.own, SOCKET_NAME)))
        listener = await wait_until_started(box, PROXY_PORT)
        await self._network.connect(box, listener, planner.settings.proxy)
        self._is_connected = box is self._box

    def _new_box(self) -> Box:
        bubblewrap.make_mount_points(self.layout.view)
        install_spawner(self._planner.scratch.folders.own)
        return Box(self._program, self.layout.view, self._planner.env)

    def _note_exit(self) -> None:
        if self._box and not self._is_held:
            self.check()
            self._plan_release()

    def _plan_release(self) -> None:
        if self._is_held or not self._box:
            return
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self._release_if_idle
        )

    def _release_if_idle(self) -> None:
        if not (self._is_held or self._update or self._is_busy()):
            self._release("the sandbox was killed")

    def _release(self, cause: str | None = None) -> None:
        self._parking.unused.discard(self)
        box = self._box
        if box is None:
            return
        if cause and (box.jobs or box.is_busy):
            self._tell(Note(_JOBS_LOST.format(cause), advice=_START_AGAIN))
        self._disconnect()
        box.close()
        self._ending = asyncio.create_task(self._check_when_gone(box))
        self.check()

    def _disconnect(self) -> None:
        self._box = None
        self._is_connected = False
        if self._idle_timer:
            self._idle_timer.cancel()
        self._network.disconnect()

    async def _check_when_gone(self, box: Box) -> None:
        await box.wait_until_gone()
        self._ending = None
        self.check()

    async def _clean_up(self) -> None:
        while task := self._update or self._ending:
            await asyncio.wait([task])
        if self._stop_serving:
            self._stop_serving()
            self._stop_serving = None
        if self._jobs_until_ns:  # they outlived the last question, and so its review
            with suppress(OSError):
                await self._review()
        if self._layout:
            self._layout.close()
        self._planner.scratch.remove()


def _listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with suppress(FileNotFoundError):
        os.unlink(path)
    try:
        platform.use_socket_path(listener.bind, path)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
