"""Run the fork server, and the workers that it forks.

A worker runs each job in a fresh instance, which it made after its previous job.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from wasmtime import Engine, Linker, Module, Trap, WasmtimeError

from mmclient import platform
from mmd.cache import LruCache
from mmd.errors import ProcessError
from mmd.hooks.wasm import pages
from mmd.hooks.wasm.engine import make_engine, make_linker, root_cause
from mmd.hooks.wasm.instance import Instance
from mmd.hooks.wasm.protocol import DONE, INERT, MAX_PACKET_BYTES, InstanceSpec, Job
from mmd.hooks.wasm.stdin import serve_stdin

MAX_LOADED_MODULES = 64
_WORKER_DESCRIPTORS = 4


class LoadedModule:
    """A loaded module, and the instance for its next run."""

    def __init__(self, linker: Linker, spec: InstanceSpec, machine_code: int) -> None:
        self._linker = linker
        self._spec = spec
        module = Module.deserialize_file(linker.engine, platform.descriptor_path(machine_code))
        self._linked = linker.instantiate_pre(module)
        self._inert = os.pread(machine_code, 1, os.fstat(machine_code).st_size - 1) == INERT
        self._first_size = 0  # of an instance's memory
        self._busy_spans: pages.Spans | None = None
        self.instance = Instance(linker, self._linked, spec)

    def renew(self, *, ran: bool) -> None:
        """Replace the used instance with a fresh one."""
        if ran and self._busy_spans is None and self._first_size:
            self._busy_spans = pages.written_spans(self.instance.memory_address(), self._first_size)
        self.instance.store.close()
        self.instance = Instance(self._linker, self._linked, self._spec)
        if not self._inert:
            return
        with suppress(Trap, WasmtimeError):  # the run will meet it again, and report it
            self.instance.instantiate()
            self._first_size = self._first_size or self.instance.memory_size()
            if self._busy_spans:
                pages.populate(self.instance.memory_address(), self._busy_spans)


def serve(engine: Engine, daemon: socket.socket, input_file: int) -> None:
    with_folders = make_linker(engine)
    without_folders = make_linker(engine)
    serve_stdin(without_folders, input_file)
    decode = msgspec.msgpack.Decoder(Job).decode
    modules: LruCache[InstanceSpec, LoadedModule] = LruCache(MAX_LOADED_MODULES)
    socket.send_fds(daemon, [DONE], [platform.open_process(os.getpid())])
    while True:
        packet, descriptors, _, _ = socket.recv_fds(daemon, MAX_PACKET_BYTES, 1)
        if not packet:
            return
        job = decode(packet)
        linker = with_folders if job.spec.has_folders else without_folders
        module = None
        outcome = DONE
        try:
            module = modules.get(job.spec) or LoadedModule(linker, job.spec, descriptors[0])
            if job.run:
                module.instance.run(job, input_file)
        except ProcessError as error:
            outcome = str(error).encode()
        except (OSError, WasmtimeError) as error:
            outcome = f"could not start: {root_cause(error)}".encode()
        daemon.send(outcome)
        os.close(descriptors[0])
        if module:
            module.renew(ran=job.run and outcome == DONE)
            modules.put(job.spec, module)


def fork_workers(requests: socket.socket) -> Sequence[int] | None:
    """Fork a worker for each request, and return that worker's descriptors in the worker.

    The server itself runs no module, so it has no threads and is safe to fork.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    gc.freeze()  # or each worker's collector would copy the pages that they share
    while descriptors := socket.recv_fds(requests, 1, _WORKER_DESCRIPTORS)[1]:
        with suppress(OSError):  # the daemon sees that the worker's socket has closed
            if not os.fork():
                return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    return None


def main() -> None:
    engine = make_engine()
    with socket.socket(fileno=sys.stdin.fileno()) as requests:
        descriptors = fork_workers(requests)
    if descriptors:
        daemon, input_file, stdout, stderr = descriptors
        os.dup2(stdout, sys.stdout.fileno())
        os.dup2(stderr, sys.stderr.fileno())
        with suppress(ConnectionError):
            serve(engine, socket.socket(fileno=daemon), input_file)


if __name__ == "__main__":
    main()
