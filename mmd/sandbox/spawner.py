"""Process 1 of a box. It starts commands for the daemon, and reports how they end.

Its standard input is a socket to the daemon. Each message is one packet of words:

    spawn ID        with descriptors: a file that describes the command, then its standard streams
    queue ID        the same, but start it only once nothing else runs in the box
    signal ID N     signal that command and all that it started
    socket ID N     make a socket of family N, which belongs to the box's network

    exited ID STATUS JOBS   the command, or the last job that it left, has ended. ID may be 0
    left ID STATUS JOBS     the command has ended, and has left a job in the background
    socket ID 0 0           with the socket, if one could be made

JOBS counts all the processes in the box, apart from this one and the commands themselves.

Every box waits for this to start, so it imports only modules that are written in C.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import select
import sys

MAX_PACKET_BYTES = 64
MAX_DESCRIPTORS = 4
NOT_STARTED = 127
_MARK_VARIABLE = "MM_COMMAND"
_INT_BYTES = 4


def _other_processes() -> set[int]:
    return {int(name) for name in posix.listdir("/proc") if name.isdigit() and name != "1"}


def _has_mark(pid: int, command_id: int) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
            return f"{_MARK_VARIABLE}={command_id}\0".encode() in environment.read()
    except OSError:
        return False


def _is_in_group(pid: int, group: int | None) -> bool:
    try:
        return posix.getpgid(pid) == group
    except OSError:
        return False


def _is_own_child(pid: int) -> bool:
    try:
        posix.waitid(posix.P_PID, pid, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class _Command:
    def __init__(self, command_id: int, descriptors: list[int]) -> None:
        self.id = command_id
        description, *self._streams = descriptors
        # Read at once, since other commands could open it through /proc and change it.
        content = posix.pread(description, posix.fstat(description).st_size, 0)
        posix.close(description)
        self._argv, self._cwd, self._env, self._umask = marshal.loads(content)
        self._env[_MARK_VARIABLE.encode()] = b"%d" % command_id

    def start(self) -> int | None:
        """Return the process id, or None if it could not start."""
        moves = [(posix.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(self._streams)]
        try:
            posix.chdir(self._cwd)
            posix.umask(self._umask)
            posix.putenv(b"PATH", self._env.get(b"PATH", b"/usr/bin:/bin"))
            return posix.posix_spawnp(
                self._argv[0],
                self._argv,
                self._env,
                file_actions=moves,
                setpgroup=0,  # some builds of Python, such as conda-forge's, lack `setsid`
                setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),  # Python ignores these
            )
        except (OSError, ValueError) as error:
            posix.write(self._streams[2], f"could not start: {error}\n"[:1000].encode())
            return None
        finally:
            posix.chdir("/")
            self.close()

    def close(self) -> None:
        for stream in self._streams:
            posix.close(stream)


class _Spawner:
    def __init__(self) -> None:
        self._daemon = _socket.socket(fileno=0)
        self._queued: _Command | None = None
        self._running: dict[int, int] = {}
        """The ids of commands, by process id."""
        self._orphans: dict[int, int] = {}
        """For each process whose parent has exited, the id of the command that started it."""
        self._stopping: dict[int, int] = {}
        """The process groups of commands that were signalled, which may outlast their leaders."""

    def serve(self) -> None:
        wakeups, waker = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
        _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # which process 1 never receives
        while True:
            ready = select.select([0, wakeups], [], [])[0]
            if wakeups in ready:
                posix.read(wakeups, 4096)
                self._reap()
            if 0 in ready and not self._obey():
                return
            if self._queued and not (self._running or _other_processes()):
                command, self._queued = self._queued, None
                self._start(command)

    def _obey(self) -> bool:
        """Carry out one request. Return False once the daemon has gone."""
        room = _socket.CMSG_SPACE(MAX_DESCRIPTORS * _INT_BYTES)
        packet, extras, _, _ = self._daemon.recvmsg(
            MAX_PACKET_BYTES, room, _socket.MSG_CMSG_CLOEXEC
        )
        if not packet:
            return False
        descriptors = list(memoryview(extras[0][2]).cast("i")) if extras else []
        verb, *words = packet.split()
        numbers = [int(word) for word in words]
        if verb == b"spawn":
            self._start(_Command(numbers[0], descriptors))
        elif verb == b"queue":
            if self._queued:  # the daemon has used it, and missed a job that was just forking
                self._start(self._queued)
            self._queued = _Command(numbers[0], descriptors)
        elif verb == b"signal":
            self._signal(*numbers)
        else:
            self._send_socket(*numbers)
        return True

    def _start(self, command: _Command) -> None:
        if pid := command.start():
            self._running[pid] = command.id
        else:
            self._report(command.id, NOT_STARTED)

    def _signal(self, command_id: int, number: int) -> None:
        if self._queued and self._queued.id == command_id:
            self._queued.close()
            self._queued = None
            self._report(command_id, -number)
            return
        for pid, running_id in self._running.items():
            if running_id == command_id:
                self._stopping[command_id] = pid
        group = self._stopping.get(command_id)
        if number == _signal.SIGKILL:
            self._stopping.pop(command_id, None)
        signalled: set[int] = set()
        # A process may fork between the search and the signal.
        while found := self._started_by(command_id, group) - signalled:
            signalled |= found
            for pid in found:
                try:
                    posix.kill(pid, number)
                except ProcessLookupError:
                    continue
            if number != _signal.SIGKILL:
                return

    def _started_by(self, command_id: int, group: int | None) -> set[int]:
        """Find a command's processes by their group, or by the mark that they inherited."""
        return {
            pid
            for pid in _other_processes()
            if _is_in_group(pid, group) or _has_mark(pid, command_id)
        }

    def _send_socket(self, request_id: int, family: int) -> None:
        packet = b"socket %d 0 0" % request_id
        try:
            made = _socket.socket(family)
        except OSError:
            self._daemon.send(packet)
            return
        number = made.fileno().to_bytes(_INT_BYTES, sys.byteorder)
        self._daemon.sendmsg([packet], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
        made.close()

    def _reap(self) -> None:
        while True:
            try:
                pid, status = posix.waitpid(-1, posix.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            command_id = self._running.pop(pid, 0) or self._orphans.pop(pid, 0)
            self._report(command_id, posix.waitstatus_to_exitcode(status))

    def _report(self, command_id: int, status: int) -> None:
        """Tell the daemon that a process of this command has ended."""
        jobs = _other_processes() - self._running.keys()
        for pid in filter(_is_own_child, jobs - self._orphans.keys()):
            if owner := self._marked_owner(pid) or command_id:
                self._orphans[pid] = owner
        if command_id in self._running.values():  # it was only an orphan of that command
            command_id = 0
        verb = b"left" if command_id in self._orphans.values() else b"exited"
        self._daemon.send(b"%s %d %d %d" % (verb, command_id, status, len(jobs)))

    def _marked_owner(self, pid: int) -> int | None:
        """Return the other command, if any, that a new orphan belongs to."""
        known = {*self._running.values(), *self._orphans.values()}
        return next((command_id for command_id in known if _has_mark(pid, command_id)), None)


if __name__ == "__main__":
    _Spawner().serve()
