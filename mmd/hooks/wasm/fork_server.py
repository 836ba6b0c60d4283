"""Talk to the process that forks workers. A fork is far quicker than starting a new Python."""

import socket
from collections.abc import Sequence
from contextlib import suppress

from mmd.processes import Child, ProcessEnv, Scope, Tail, python_command

CHILD_ENV = ProcessEnv(
    "/",
    {
        # Wasmtime's I/O threads, of which there would be one for each processor.
        "TOKIO_WORKER_THREADS": "1",
        # Keep what an instance frees for the next one, instead of faulting it in again.
        "GLIBC_TUNABLES": "glibc.malloc.trim_threshold=8388608:glibc.malloc.mmap_threshold=4194304",
    },
    0o077,
)


class ForkServer:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._running: tuple[Child, socket.socket] | None = None
        self.stderr = Tail()

    def fork(self, descriptors: Sequence[int]) -> None:
        """Request a worker, which answers on the first descriptor. Raises `ProcessError`."""
        if self._running:
            with suppress(ConnectionError):
                socket.send_fds(self._running[1], [b"+"], descriptors)
                return
            self._running[1].close()  # it was killed, and its workers may still be at work
            self._running = None
        self._running = self._start()
        socket.send_fds(self._running[1], [b"+"], descriptors)

    def close(self) -> None:
        """Kill the server and its workers."""
        if self._running:
            child, requests = self._running
            self._running = None
            child.kill()
            requests.close()

    def _start(self) -> tuple[Child, socket.socket]:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            ours.setblocking(False)
            self.stderr = Tail()
            command = python_command("mmd.hooks.wasm.worker_main")
            child = self._scope.spawn(command, CHILD_ENV, stdin=theirs.fileno(), stderr=self.stderr)
            return child, socket.socket(fileno=ours.detach())
