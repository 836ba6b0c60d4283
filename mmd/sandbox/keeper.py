"""Keeps a box that matches the files as they are: starts it, checks it, rebuilds it, lets it go."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from mmclient import platform
from mmd.errors import ProcessError
from mmd.processes import ProcessEnv
from mmd.sandbox import bubblewrap
from mmd.sandbox.box import SPAWNER_LINKS, Box, wait_until_started
from mmd.sandbox.hosts import Network
from mmd.sandbox.layout import Layout
from mmd.sandbox.notes import HOW_TO_LEAVE, Note
from mmd.sandbox.parking import Parked, Parking
from mmd.sandbox.planner import Planner
from mmd.sandbox.safe_files import put_link, shown
from mmd.sandbox.shell import Command, Shell
from mmd.sandbox.storage import Scratch, make_private_folder
from mmd.sandbox.variables import PROXY_PORT, SOCKET_NAME, inside_env

IDLE_SECONDS = 30
"""After this long with no question and no job, a box is let go. The next command starts another."""
WATCH_SECONDS = 0.05

Serve = Callable[[socket.socket], Awaitable[Callable[[], None]]]
"""Starts to answer a listening socket, and returns the function that stops it."""

_JOBS_LOST = "background jobs were ended, since {}"
_REBUILT = "the sandbox had to be rebuilt around a protected or secret file"
_START_AGAIN = "Start again those that you need."
_KEEP_IN_GIT = f"If git tracks it, do not commit that change. {HOW_TO_LEAVE}"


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
        self._unwatched = False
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
        self._spare: Shell | None = None
        self._env: tuple[ProcessEnv, str | None, ProcessEnv] | None = None
        self._stop_serving: Callable[[], None] | None = None
        self._closed = False
        planner.protected.keepers.add(self)

    @property
    def layout(self) -> Layout:
        assert self._layout, "ready() comes first"
        return self._layout

    @property
    def jobs(self) -> int:
        return self._box.jobs if self._box and self._box.alive else 0

    def invalidate(self) -> None:
        """Have the project searched again before the next command."""
        self._planned_version = -1

    async def ready(self) -> Box:
        """Return a box that is fit for a command now. Raise `ProcessError` if there can be none."""
        self.check()
        if self._update or not self._is_fit():
            await self.update(start=True)
        if not (self._box and self._box.alive):
            raise ProcessError("was not run, since its sandbox ended as it started")
        self._unwatched = True
        self._watch_soon()
        return self._box

    async def update(self, *, start: bool) -> None:
        """Search the project, and end the box if it no longer fits. With `start`, make another."""
        while self._update:
            await asyncio.wait([self._update])
        if self._closed or self._is_fit():
            return
        self._update = asyncio.create_task(self._run_update(start))
        self._update.add_done_callback(self._end_update)
        await asyncio.shield(self._update)

    def env_inside(self, env: ProcessEnv) -> ProcessEnv:
        return inside_env(env, self._planner.bounds, self.layout.git_settings)

    def _shell_env(self, env: ProcessEnv) -> ProcessEnv:
        """Return `env_inside`, as the same object for as long as nothing changes."""
        key = env, self.layout.git_settings
        if not self._env or self._env[:2] != key:
            self._env = *key, self.env_inside(env)
        return self._env[2]

    def start_shell(self, box: Box, command: Command) -> Shell:
        """Run a command in the shell that waits for one, or else in a new shell."""
        env = self._shell_env(command.env)
        script = command.script
        spare, self._spare = self._spare, None
        if spare and spare.env is env and command.stdout is None and spare.send(script):
            return spare
        if spare:
            spare.dismiss()
        return Shell(box, env, script, command.stdout)

    def start_spare_shell(self, env: ProcessEnv) -> None:
        if self._box and self._box.alive and not self._spare:
            with suppress(ProcessError):
                self._spare = Shell(self._box, self._shell_env(env))

    def check(self) -> None:
        """Undo what the box did to protected paths that no mount can guard."""
        if not (self._unwatched and self._layout) or self._approved_changes:
            return
        is_busy = self._is_busy()
        if is_busy or self._jobs_until_ns:
            self._jobs_until_ns = time.time_ns()
        self._unwatched = is_busy or self._ending is not None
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
        if self._box and self._unwatched and not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        self._is_watching = False
        if self._is_busy():
            self.end_if_exposed()
        self._watch_soon()

    def unguarded(self) -> Collection[str]:
        """Return the absent protected paths that something in the box could make right now."""
        return self._layout.absent if self._layout and self._unwatched else ()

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
        self._clean_up()

    @property
    def _parking_key(self) -> object:
        return self._planner.bounds, self._planner.env.attributes, self._program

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
        box = self._box
        spares = int(bool(self._spare and self._spare.child.alive))
        is_ours = box is not None and box.alive and self._is_connected
        return bool(is_ours and box and (box.jobs or box.children > spares))

    def _is_fit(self) -> bool:
        is_running = self._box is not None and self._box.alive and self._is_connected
        is_planned = self._planned_version == self._planner.protected.version
        return is_running and is_planned and self.layout.is_current()

    async def _run_update(self, start: bool) -> None:
        try:
            self.check()
            await self._plan()
            if start and not self._is_connected and not self._closed:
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
            self._clean_up()
        else:
            self._plan_release()

    async def _plan(self) -> None:
        if self._ending:
            await asyncio.wait([self._ending])
        self._unpark()
        # Before the search, which would take mm's own new folders for a command's.
        make_private_folder(self._planner.scratch.create().home)
        self._planned_version = self._planner.protected.version
        facts: list[str] = []
        began = time.time_ns()
        may_have_jobs = self._is_busy() or (self._jobs_until_ns and self._unwatched)
        in_use = self._layout if may_have_jobs else None
        jobs_until_ns, self._jobs_until_ns = self._jobs_until_ns, began if in_use else 0
        layout = await asyncio.to_thread(self._planner.plan, facts.append, in_use, jobs_until_ns)
        self._planner.activity.forget_before(began)
        for fact in facts:
            self._tell(Note(fact, advice=""))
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
        for name, target in SPAWNER_LINKS.items():
            put_link(self._planner.scratch.folders.own, name, target)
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
        if cause and (box.jobs or self._is_busy()):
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
        if self._spare:
            self._spare.dismiss()
            self._spare = None
        self._network.disconnect()

    async def _check_when_gone(self, box: Box) -> None:
        await box.wait_until_gone()
        self._ending = None
        self.check()
        self._clean_up()

    def _clean_up(self) -> None:
        if not self._closed or self._update or self._ending:
            return
        if self._stop_serving:
            self._stop_serving()
            self._stop_serving = None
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
