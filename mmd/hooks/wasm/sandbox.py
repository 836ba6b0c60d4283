"""A worker's program: runs each job in a fresh instance, made while nobody was waiting."""

import os
import socket
import sys
from contextlib import suppress

import msgspec
from wasmtime import (
    ExitTrap,
    Func,
    InstancePre,
    Linker,
    Memory,
    Module,
    Store,
    Trap,
    WasiConfig,
    WasmtimeError,
)

from mmd.errors import ProcessError
from mmd.hooks.wasm.engine import make_linker, root_cause
from mmd.hooks.wasm.folders import grant_folders, path_of
from mmd.hooks.wasm.protocol import DONE, INERT, MAX_PACKET_BYTES, Job, Recipe, show_size

MAX_RECIPES = 64
MAX_TABLES = 2
_TABLE_SHARE = 32  # tables get one part in so many of the memory limit
_TABLE_ELEMENT_BYTES = 8
_PAGE_BYTES = 1 << 16


class Sandbox:
    """One instance, for one run."""

    def __init__(self, linker: Linker, linked: InstancePre, recipe: Recipe) -> None:
        self._linked, self._limit = linked, recipe.memory
        self._entry: Func | None = None
        self._memory: object = None
        self.store = Store(linker.engine)
        for_tables = recipe.memory // _TABLE_SHARE
        self.store.set_limits(
            memory_size=recipe.memory - for_tables,
            table_elements=for_tables // (MAX_TABLES * _TABLE_ELEMENT_BYTES),
            tables=MAX_TABLES,
            memories=1,
        )
        self._wasi = WasiConfig()
        self._wasi.argv = ["hook"]
        self._wasi.env = [("MM_HOOK_EVENT", recipe.event)]
        self._wasi.inherit_stdout()
        self._wasi.inherit_stderr()

    def instantiate(self) -> Func:
        exports = self._linked.instantiate(self.store).exports(self.store)
        entry = exports["_start"]
        assert isinstance(entry, Func)
        self._entry, self._memory = entry, exports.get("memory")
        return entry

    def run(self, job: Job, input_path: str) -> None:
        """Raises `ProcessError` unless the module ends well."""
        self._wasi.stdin_file = input_path
        if job.read or job.write:
            grant_folders(self._wasi, job)
            os.umask(job.umask)
        self.store.set_wasi(self._wasi)
        try:
            (self._entry or self.instantiate())(self.store)
        except ExitTrap as ending:
            if ending.code:
                raise ProcessError(self._explain(f"exited with status {ending.code}")) from None
        except (Trap, WasmtimeError) as error:
            raise ProcessError(self._explain(self._describe(root_cause(error)))) from None

    def _describe(self, cause: str) -> str:
        if "invalid exit status" in cause:
            return "exited with a status above 125"
        if self._entry is None and "limit" in cause:
            return f"ran out of memory ({show_size(self._limit)}) before it could start"
        return f"trapped: {cause}"

    def _explain(self, failure: str) -> str:
        """A module that is refused memory fails in its own way, so go by how much it holds."""
        used = self._memory.data_len(self.store) if isinstance(self._memory, Memory) else 0
        if used + _PAGE_BYTES > self._limit * 7 // 8:
            return f"ran out of memory ({show_size(self._limit)})"
        if used > self._limit // 3:
            return (
                f"{failure}, with {show_size(used)} of its {show_size(self._limit)} of memory used"
            )
        return failure


class Station:
    """A loaded module, and the sandbox for its next run."""

    def __init__(self, linker: Linker, recipe: Recipe, machine_code: int) -> None:
        self._linker, self._recipe = linker, recipe
        self._linked = linker.instantiate_pre(
            Module.deserialize_file(linker.engine, path_of(machine_code))
        )
        self._inert = os.pread(machine_code, 1, os.fstat(machine_code).st_size - 1) == INERT
        self.sandbox = Sandbox(linker, self._linked, recipe)

    def renew(self) -> None:
        self.sandbox.store.close()
        self.sandbox = Sandbox(self._linker, self._linked, self._recipe)
        if self._inert:
            with suppress(Trap, WasmtimeError):  # the run will meet it again, and report it
                self.sandbox.instantiate()


def serve(daemon: socket.socket, input_path: str) -> None:
    linker, decode = make_linker(), msgspec.msgpack.Decoder(Job).decode
    stations: dict[Recipe, Station] = {}
    daemon.send(DONE)
    while True:
        packet, descriptors, _, _ = socket.recv_fds(daemon, MAX_PACKET_BYTES, 1)
        if not packet:
            return
        job, station, outcome = decode(packet), None, DONE
        try:
            station = stations.pop(job.recipe, None) or Station(linker, job.recipe, descriptors[0])
            if job.run:
                station.sandbox.run(job, input_path)
        except ProcessError as error:
            outcome = str(error).encode()
        except (OSError, WasmtimeError) as error:
            outcome = f"could not start: {root_cause(error)}".encode()
        daemon.send(outcome)
        os.close(descriptors[0])
        if station:
            station.renew()
            stations[job.recipe] = station
            if len(stations) > MAX_RECIPES:
                del stations[next(iter(stations))]


if __name__ == "__main__":
    with suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), path_of(int(sys.argv[2])))
