"""Process 1 of a box. It starts commands for the daemon, and reports how they end.

Its standard input is a socket to the daemon. Each message is one packet of words:

    spawn ID        with descriptors: a file that describes the command, then its own from 0 on
    signal ID N     signal that command and all that it started
    socket ID N     make a socket of family N, which belongs to the box's network

    exited ID STATUS JOBS      ID is 0 for an orphan. JOBS counts the processes left in background
    socket ID 0 0              with the socket, if one could be made

Every box waits for this to start, so it imports only modules that are written in C.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import select
import sys

MAX_PACKET_BYTES = 64
MAX_DESCRIPTORS = 5
NOT_STARTED = 127
_MARK_VARIABLE = "MM_COMMAND"
_INT_BYTES = 4


def _other_processes() -> list[int]:
    return [int(name) for name in posix.listdir("/proc") if name.isdigit() and name != "1"]


def _has_mark(pid: int, command_id: int) -> bool:
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
        return f"{_MARK_VARIABLE}={command_id}\0".encode() in environment.read()


class _Spawner:
    def __init__(self) -> None:
        self._daemon = _socket.socket(fileno=0)
        self._running: dict[int, int] = {}
        """The ids of commands, by process id."""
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
            self._spawn(numbers[0], descriptors[0], descriptors[1:])
        elif verb == b"signal":
            self._signal(*numbers)
        else:
            self._send_socket(*numbers)
        for descriptor in descriptors:
            posix.close(descriptor)
        return True

    def _spawn(self, command_id: int, description: int, descriptors: list[int]) -> None:
        size = posix.fstat(description).st_size
        argv, cwd, env, umask = marshal.loads(posix.pread(description, size, 0))
        env[_MARK_VARIABLE.encode()] = b"%d" % command_id
        moves = [(posix.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(descriptors)]
        try:
            posix.chdir(cwd)
            posix.umask(umask)
            posix.putenv(b"PATH", env.get(b"PATH", b"/usr/bin:/bin"))
            pid = posix.posix_spawnp(
                argv[0],
                argv,
                env,
                file_actions=moves,
                setpgroup=0,  # some builds of Python, such as conda-forge's, lack `setsid`
                setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),  # Python ignores these
            )
        except (OSError, ValueError) as error:
            posix.write(descriptors[2], f"could not start: {error}\n"[:1000].encode())
            self._report(command_id, NOT_STARTED)
        else:
            self._running[pid] = command_id
        posix.chdir("/")

    def _signal(self, command_id: int, number: int) -> None:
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
        found = set()
        for pid in _other_processes():
            try:
                if posix.getpgid(pid) == group or _has_mark(pid, command_id):
                    found.add(pid)
            except OSError:
                continue
        return found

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
            self._report(self._running.pop(pid, 0), posix.waitstatus_to_exitcode(status))

    def _report(self, command_id: int, status: int) -> None:
        jobs = len(set(_other_processes()) - self._running.keys())
        self._daemon.send(b"exited %d %d %d" % (command_id, status, jobs))


if __name__ == "__main__":
    _Spawner().serve()
