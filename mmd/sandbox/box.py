"""A running box: the daemon's side of the protocol that `spawner` describes."""

import asyncio
import importlib.util
import itertools
import json
import marshal
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mmclient import platform
from mmd import reaper
from mmd.errors import ProcessError
from mmd.processes import Child, Pipe, ProcessEnv, Scope, Spawn, Tail
from mmd.sandbox import bubblewrap, spawner
from mmd.sandbox.safe_files import put_file, put_link
from mmd.sandbox.shell import Shell, can_start_ahead
from mmd.sandbox.view import OWN_FOLDER, View

START_SECONDS = 30
_KILL_SECONDS = 5
"""How long a killed command may take to end, before the whole box is ended instead."""
_REPORT = re.compile(rb"(exited|left|socket) (\d{1,12}) (-?\d{1,3}) (\d{1,9})")
_KILLED = -signal.SIGKILL
_PYTHON = os.path.realpath(sys.executable)


def install_spawner(folder: str) -> None:
    """Put it in a box's `OWN_FOLDER`, under names that `pgrep -f python` does not find."""
    put_link(folder, "init", _PYTHON)
    put_file(folder, "spawner", _compiled_spawner())


@cache
def _compiled_spawner() -> bytes:
    """Return it in the format of a .pyc file, which spares every box the time to compile it."""
    code = compile(Path(spawner.__file__).read_bytes(), "spawner", "exec")
    return importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


class Report(NamedTuple):
    verb: bytes
    id: int
    status: int
    jobs: int


def parse_report(packet: bytes) -> Report:
    """Raise `ValueError` for anything that the spawner would not send."""
    if not (words := _REPORT.fullmatch(packet)):
        raise ValueError("not a report")
    return Report(words[1], int(words[2]), int(words[3]), int(words[4]))


def _describe(command: Sequence[str], process_env: ProcessEnv) -> bytes:
    argv = [os.fsencode(word) for word in command]
    env = {os.fsencode(name): os.fsencode(value) for name, value in process_env.env.items()}
    return marshal.dumps((argv, os.fsencode(process_env.cwd), env, process_env.umask))


class Box(Scope):
    """One bubblewrap sandbox. As a `Scope`, it starts its children inside."""

    def __init__(self, program: str, view: View, env: ProcessEnv) -> None:
        """Start the box, without waiting for it. Raise `ProcessError` if that fails at once."""
        super().__init__()
        self.alive = True
        self.jobs = 0
        """How many processes commands have left in the background."""
        self.left_jobs: dict[int, BoxChild] = {}
        """The commands that have ended, and whose background jobs have not."""
        self.on_exit: Callable[[], None] = lambda: None
        """Called whenever a process in the box has ended."""
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._children: dict[int, BoxChild] = {}
        self._spare: Shell | None = None
        """A shell that waits for the next line, since bash starts slower than most lines run."""
        self._wanted: dict[int, asyncio.Future[int | None]] = {}
        """The requests for sockets that have no answer yet."""
        self._described: tuple[Sequence[str], ProcessEnv, bytes] = (), env, b""
        """The latest command and its encoding, which the next shell most likely shares."""
        self._stderr = Tail()
        self._outside = Scope()
        self._spawner: int | None = None
        """A descriptor of process 1, which is the last in the box to end."""
        self._gone = asyncio.Event()
        self._info = platform.memory_file("info")
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [f"{OWN_FOLDER}/init", "-I", "-S", f"{OWN_FOLDER}/spawner"]
        with theirs, ExitStack() as on_failure:
            on_failure.callback(self._channel.close)
            on_failure.callback(os.close, self._info)
            self._process = bubblewrap.start(
                self._outside,
                program,
                view,
                command,
                env,
                stdin=theirs.fileno(),
                stderr=self._stderr,
                info=self._info,
            )
            on_failure.pop_all()
        self._channel.setblocking(False)
        self._loop.add_reader(self._channel.fileno(), self._receive)

    @property
    def is_busy(self) -> bool:
        """Whether a command, a job or another program is running."""
        spares = int(bool(self._spare and self._spare.child.alive))
        return self.alive and bool(self.jobs or len(self._children) > spares)

    def start_shell(self, env: ProcessEnv, script: bytes, stdout: int | None) -> Shell:
        """Run a script in the spare shell if it fits, and queue another. Raise `ProcessError`.

        A spare does not count as running, so nothing else may run beside it and take it over.
        It starts only in an empty box, and ends before any other process starts.
        """
        shell = self._spare
        if (
            shell
            and shell.env == env
            and stdout is None
            and not self.is_busy
            and shell.send(script)
        ):
            self._spare = None
        else:
            shell = Shell(self, env, script, stdout)
        if can_start_ahead(env):
            with suppress(ProcessError):
                self._spare = Shell(_Queue(self), env)
        return shell

    async def make_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Return a new socket of the box's network. Raise `OSError` if there can be none."""
        request_id = next(self._ids)
        answer = self._wanted[request_id] = self._loop.create_future()
        try:
            self.send(b"socket %d %d" % (request_id, family))
            descriptor = await answer
        finally:
            del self._wanted[request_id]
        if descriptor is None:
            raise ConnectionRefusedError("the sandbox gave no socket")
        with ExitStack() as on_failure:
            on_failure.callback(os.close, descriptor)
            made = socket.socket(fileno=descriptor)
            on_failure.pop_all()
        if (made.family, made.type) != (family, socket.SOCK_STREAM):
            made.close()
            raise ConnectionRefusedError("the sandbox gave another kind of socket")
        return made

    def shared_memory_files(self) -> list[str]:
        return os.listdir(f"/proc/{self._spawner_pid()}/root/dev/shm")

    async def wait_until_gone(self) -> None:
        """Wait, after `close`, until nothing that was in the box can act any more."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_KILL_SECONDS):
                await self._gone.wait()

    async def last_words(self) -> str:
        """End the box, and return what bubblewrap or the spawner printed."""
        self.close()
        await self._process.wait()
        return str(self._stderr)

    def close(self) -> None:
        """End every process in the box. This needs no help from inside."""
        if not self.alive:
            return
        self.alive = False
        self._process.kill()
        self._end_spare()
        self.left_jobs.clear()
        os.close(self._info)
        if self._spawner is None:
            self._gone.set()
        else:
            with suppress(ProcessLookupError):
                platform.signal_process(self._spawner, signal.SIGKILL)
            self._loop.add_reader(self._spawner, self._note_gone, self._spawner)
        self._loop.remove_reader(self._channel.fileno())
        self._channel.close()
        for answer in self._wanted.values():
            if not answer.done():
                answer.set_result(None)
        while self._children:
            self._children.popitem()[1].ended(_KILLED)
        self.on_exit()

    def send(self, packet: bytes, descriptors: Sequence[int] = ()) -> None:
        """Raise `OSError` if the box has ended, or takes no more requests."""
        if descriptors:
            socket.send_fds(self._channel, [packet], descriptors)
        else:
            self._channel.send(packet)

    def _start(self, spawn: Spawn) -> Child:
        self._end_spare()
        return self._request(b"spawn", spawn)

    def _end_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.dismiss()
            if spare.child.alive and self.alive:
                spare.child.kill()

    def _request(self, verb: bytes, spawn: Spawn) -> Child:
        command, process_env, stdio, pass_fds, outputs = spawn
        assert not pass_fds, "a command in a box has only its standard streams"
        if self._described[:2] != (command, process_env):
            self._described = command, process_env, _describe(command, process_env)
        command_id = next(self._ids)
        with ExitStack() as opened:
            description = platform.memory_file("command")
            opened.callback(os.close, description)
            os.write(description, self._described[2])
            descriptors = [description]
            for stream in stdio:
                if stream == subprocess.DEVNULL:
                    stream = os.open(os.devnull, os.O_RDWR)
                    opened.callback(os.close, stream)
                descriptors.append(descriptors[-1] if stream == subprocess.STDOUT else stream)
            self.send(b"%s %d" % (verb, command_id), descriptors)
        child = self._children[command_id] = BoxChild(self, command_id, outputs)
        return child

    def _spawner_pid(self) -> int:
        return int(json.loads(os.pread(self._info, 4096, 0))["child-pid"])

    def _note_gone(self, spawner: int) -> None:
        self._loop.remove_reader(spawner)
        os.close(spawner)
        self._gone.set()

    def _receive(self) -> None:
        descriptors: list[int] = []
        try:
            packet, descriptors, _, _ = socket.recv_fds(self._channel, spawner.MAX_PACKET_BYTES, 1)
            self._handle(parse_report(packet), descriptors)
        except BlockingIOError:
            pass
        except (OSError, ValueError):
            self.close()
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _handle(self, report: Report, descriptors: list[int]) -> None:
        if self._spawner is None:
            self._spawner = platform.open_process(self._spawner_pid())
        if report.verb == b"socket":
            if (answer := self._wanted.get(report.id)) and not answer.done():
                answer.set_result(descriptors.pop() if descriptors else None)
            return
        self.jobs = report.jobs
        if child := self._children.pop(report.id, None):
            self.left_jobs[report.id] = child
            child.ended(report.status)
        if report.verb == b"exited":
            self.left_jobs.pop(report.id, None)
        self.on_exit()


class _Queue(Scope):
    """Starts its child in a box once nothing else runs there."""

    def __init__(self, box: Box) -> None:
        super().__init__()
        self._box = box

    def _start(self, spawn: Spawn) -> Child:
        return self._box._request(b"queue", spawn)


class BoxChild(Child):
    """A command in a box."""

    def __init__(self, box: Box, command_id: int, outputs: list[Pipe]) -> None:
        super().__init__(outputs)
        self._box = box
        self._id = command_id

    @property
    def has_job(self) -> bool:
        return self._id in self._box.left_jobs

    def ended(self, status: int) -> None:
        self._finish(status)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        if self.alive:
            asyncio.get_running_loop().call_later(_KILL_SECONDS, self._insist)

    async def stop(self) -> None:
        self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(reaper.GRACE_SECONDS, self.kill)
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * reaper.GRACE_SECONDS):
                await self.wait()

    def _signal(self, number: int) -> None:
        try:
            self._box.send(b"signal %d %d" % (self._id, number))
        except OSError:
            self._box.close()

    def _insist(self) -> None:
        if self.alive:
            self._box.close()


async def listen_inside(box: Box, host: str, port: int) -> socket.socket:
    """Return a socket that listens on the box's own loopback. Raise `OSError` if it can't."""
    listener = await box.make_socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    with ExitStack() as on_failure:
        on_failure.callback(listener.close)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(platform.BACKLOG)
        on_failure.pop_all()
    return listener


async def connect_inside(box: Box, port: int) -> socket.socket:
    """Connect to a port of the box's own loopback. Raise `OSError` if nothing listens there."""
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with suppress(OSError), ExitStack() as on_failure:
            connection = on_failure.enter_context(await box.make_socket(family))
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (host, port))
            on_failure.pop_all()
            return connection
    raise ConnectionRefusedError(f"nothing listens on port {port} in the sandbox")


async def wait_until_started(box: Box, port: int) -> socket.socket:
    """Return the box's first listening socket. Raise `ProcessError` if it never gets that far."""
    try:
        async with asyncio.timeout(START_SECONDS):
            return await listen_inside(box, "127.0.0.1", port)
    except OSError as error:
        cause = await box.last_words() or str(error) or "it took too long"
        raise ProcessError(f"was not run, since its sandbox did not start: {cause}") from error
