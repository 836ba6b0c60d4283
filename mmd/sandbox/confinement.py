"""Runs commands within one set of bounds, and reports what the sandbox did to them."""

import asyncio
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, suppress

from mmclient import platform
from mmd.errors import ProcessError
from mmd.processes import Child, ChildScope, Scope
from mmd.sandbox.box import Box
from mmd.sandbox.files import Locator
from mmd.sandbox.hosts import Network
from mmd.sandbox.keeper import BoxKeeper, Serve
from mmd.sandbox.notes import Diagnosis, Note, Sample, about_hosts
from mmd.sandbox.parking import Parking
from mmd.sandbox.planner import Planner
from mmd.sandbox.safe_files import shown
from mmd.sandbox.settings import USUAL_PATHS
from mmd.sandbox.shell import Command
from mmd.sandbox.view import View, home_inside

WARM_AFTER_SECONDS = 0.08
"""A question that takes this long starts its box, so that no command has to wait for it."""
MAX_UNUSED_BOXES = 4
_MAX_PENDING_NOTES = 20
_MAX_NAMED_FILES = 10
_MAY_MAKE_A_REPOSITORY = re.compile(r"\b(?:init|clone|worktree|submodule|new)\b|\.git\b")


class Confinement:
    """Shared by the sessions of a tree that have the same bounds."""

    def __init__(
        self,
        planner: Planner,
        locator: Locator,
        program: str,
        serve: Serve,
        notify: Callable[[str], None],
        parking: Parking,
    ) -> None:
        self.network = Network(planner.bounds, planner.env.env, notify)
        self._keeper: BoxKeeper | None = None
        self._program = program
        self._serve: Serve | None = serve
        self._parking = parking
        self._planner = planner
        self._locator = locator
        self._notify = notify
        self._pending: deque[Note] = deque(maxlen=_MAX_PENDING_NOTES)
        """The notes that the model gets with the next result."""
        self._told: set[Note] = set()
        """The notes that the user has seen during this question."""
        self._questions = 0
        """How many are under way: the top agent's, and those of callees within it."""
        self._first_command_ns: int | None = None
        """When this question ran its first command."""

    @property
    def keeper(self) -> BoxKeeper:
        """Made on first use, so that a session that runs no command pays nothing."""
        if self._keeper is None:
            if self._serve is None:
                raise ProcessError("was not run, since its session has ended")
            self._keeper = BoxKeeper(
                self._planner, self._program, self.network, self._serve, self._tell, self._parking
            )
            self._keeper.hold(self._questions > 0)
        return self._keeper

    @property
    def left_jobs(self) -> Collection[Child]:
        return self._keeper.left_jobs if self._keeper else ()

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()
        else:
            self._planner.scratch.remove()
        self.network.close()
        self._serve = self._keeper = None  # both refer to this object, and would keep it in memory

    def invalidate(self) -> None:
        if self._keeper:
            self._keeper.invalidate()

    @asynccontextmanager
    async def question(self, *, warm: bool) -> AsyncIterator[None]:
        """Keep the box during a question, and review its commands' work however it ends.

        A callee's question is part of its caller's.
        """
        if self._keeper and not self._questions:
            self._keeper.invalidate()
            self._keeper.hold(True)
            self._told.clear()
        self._questions += 1
        timer = warm and asyncio.get_running_loop().call_later(WARM_AFTER_SECONDS, self._warm)
        try:
            yield
        except (Exception, asyncio.CancelledError):  # `GeneratorExit` allows no `await`
            await self._review()
            raise
        else:
            await self._review()
        finally:
            self._questions -= 1
            if self._keeper and not self._questions:
                self._keeper.hold(False)
            if timer:
                timer.cancel()

    async def run(self, command: Command, on_note: Callable[[str], None]) -> tuple[int, bool]:
        """Run a command. Return its status, and whether a job still holds its output."""
        try:
            box = await self.keeper.ready()
            self._parking.unused.discard(self.keeper)
            self._first_command_ns = self._first_command_ns or platform.file_time_ns()
            result = await self._run_in(box, command)
            if _MAY_MAKE_A_REPOSITORY.search(command.line):
                await self._search_again()
            return result
        finally:
            while self._pending:
                on_note(self._pending.popleft().for_model)

    async def scope(self) -> Scope:
        return ChildScope(await self.keeper.ready(), self.keeper.env_inside)

    async def _run_in(self, box: Box, command: Command) -> tuple[int, bool]:
        keeper = self.keeper  # a job may print after the session has closed
        view = keeper.layout.view
        sample = Sample()
        status = None

        def is_intact() -> bool:
            # What a command read from a file that has lost its cover must not reach the model.
            return box.alive and not keeper.end_if_exposed()

        def keep(chunk: bytes) -> None:
            if is_intact():
                sample(chunk)
                command.output(chunk)

        def keep_later(chunk: bytes) -> None:
            if command.later and (not chunk or is_intact()):
                command.later(chunk)

        try:
            with self._planner.command_times.command():
                env = keeper.env_inside(command.env)
                shell = box.start_shell(env, command.script, command.stdout)
                status = await shell.wait(keep, keep_later)
            if not box.alive:
                said = (await box.last_words()).rpartition("\n")[2]
                cause = f": {shown(said)}" if said else ""
                self._tell(Note(f"it was ended while this command ran{cause}", advice=""))
        finally:
            keeper.end_if_exposed()
            keeper.check()
            self._explain(command.line, str(sample), status != 0, view, command.env.cwd)
        return status, box.alive and shell.child.left_output_open

    def _explain(self, line: str, output: str, failed: bool, view: View, cwd: str) -> None:
        self._tell_of_hosts()
        for note in Diagnosis(self._planner, self._locator, view, cwd).notes(line, output, failed):
            self._tell(note)

    def _tell_of_hosts(self) -> None:
        for note in about_hosts(self.network.take_attempts()):
            self._tell(note)

    def _tell(self, note: Note) -> None:
        if note not in self._pending:
            self._pending.append(note)
        if note not in self._told:
            self._told.add(note)
            self._notify(note.for_user)

    def _warm(self) -> None:
        unused = self._parking.unused
        if self._serve and len(unused) < MAX_UNUSED_BOXES and self._first_command_ns is None:
            unused.add(self.keeper)
            self.keeper.start_ahead()

    async def _search_again(self) -> None:
        self.keeper.invalidate()
        with suppress(ProcessError):
            await self.keeper.update("review")

    async def _review(self) -> None:
        """Look at what a question's commands left behind."""
        if self._questions > 1 or not self._keeper:
            return
        self.keeper.check()
        since, self._first_command_ns = self._first_command_ns, None
        if since is None:
            return
        await self._search_again()
        self._tell_of_hosts()
        self._name_files_left_at_home(since)

    def _name_files_left_at_home(self, since_ns: int) -> None:
        home = self._planner.scratch.folders.home
        view = self._planner.base_view()
        left = sorted(_left_in(home, home_inside(self._planner.bounds.home), "", view, since_ns))
        if left:
            names = [f"~{shown(path)}" for path in left[:_MAX_NAMED_FILES]]
            if len(left) > len(names):
                names.append(f"and {len(left) - len(names)} more")
            self._notify(
                f"sandbox: commands left {', '.join(names)} in their private home, "
                f"not in yours; it is {shown(home)}"
            )


def _left_in(source: str, home: str, folder: str, view: View, since_ns: int) -> Iterator[str]:
    """Yield what changed in the private home, looking into the folders that lead to mounts."""
    with suppress(OSError):
        for entry in list(os.scandir(source + folder)):
            path = f"{folder}/{entry.name}"
            is_folder = entry.is_dir(follow_symlinks=False)
            if (
                (is_folder and (entry.name[0] == "." or path == "/go"))  # which hold caches
                or path[1:] in USUAL_PATHS
                or home + path in view
            ):
                continue
            if is_folder and view.leads_to_mount(home + path):
                yield from _left_in(source, home, path, view, since_ns)
            elif entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
                yield f"{path}/" if is_folder else path
