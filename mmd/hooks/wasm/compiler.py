"""Check the module on stdin, and write its machine code to stdout. Runs as a child process."""

import resource
import sys
from collections.abc import Iterator
from contextlib import suppress

from wasmtime import FuncType, ImportType, Linker, Module, Store, WasmtimeError

from mmclient import platform
from mmd.errors import ConfigError
from mmd.hooks.wasm.engine import WASI, make_engine, make_linker, root_cause
from mmd.hooks.wasm.protocol import INERT, REJECTED, SELF_STARTING

MAX_COMPILER_BYTES = 4 << 30
_NICENESS = 3  # half a share of a busy processor, and no less: somebody waits for this
_MAGIC = b"\0asm"
_COMPONENT_LAYER = b"\1\0"
_HEADER_BYTES = 8
_START_SECTION = 8
_IMPORTS_SHOWN = 5


def compile_hook(code: bytes) -> bytes:
    """Return the machine code. Raises `ConfigError`, whose message follows the module's path."""
    if not code.startswith(_MAGIC):
        raise ConfigError("is not a WebAssembly module")
    if code[6:_HEADER_BYTES] == _COMPONENT_LAYER:
        raise ConfigError("is a component; build it as a WASI preview 1 module (wasip1)")
    linker = make_linker(make_engine())
    try:
        module = Module(linker.engine, code)
    except WasmtimeError as error:
        raise ConfigError(f"is not a module that mm can run: {root_cause(error)!r}") from error
    _check_imports(linker, module)
    _check_entry(module)
    kind = SELF_STARTING if _START_SECTION in _sections(code) else INERT
    return bytes(module.serialize()) + kind


def _check_imports(linker: Linker, module: Module) -> None:
    store = Store(linker.engine)

    def is_known(wanted: ImportType) -> bool:
        with suppress(WasmtimeError):
            return wanted.module == WASI and bool(linker.get(store, WASI, wanted.name or ""))
        return False

    if unknown := [f"{each.module}.{each.name}" for each in module.imports if not is_known(each)]:
        names = ", ".join(repr(name[:80]) for name in unknown[:_IMPORTS_SHOWN])
        more = ", …" if len(unknown) > _IMPORTS_SHOWN else ""
        raise ConfigError(f"has unknown imports: {names}{more}; a hook gets only WASI preview 1")
    try:
        linker.instantiate_pre(module)
    except WasmtimeError as error:
        raise ConfigError(f"imports WASI with a wrong type: {root_cause(error)}") from error


def _check_entry(module: Module) -> None:
    entry = next((export.type for export in module.exports if export.name == "_start"), None)
    if not isinstance(entry, FuncType):
        raise ConfigError("has no _start function; build it as a WASI command, not as a library")
    if entry.params or entry.results:
        raise ConfigError("has a _start function that takes or returns values")


def _sections(code: bytes) -> Iterator[int]:
    """Yield the ids of a valid module's sections. Each id is followed by a size in LEB128."""
    at = _HEADER_BYTES
    while at < len(code):
        yield code[at]
        size = shift = 0
        while shift == 0 or code[at] & 0x80:
            at += 1
            size |= (code[at] & 0x7F) << shift
            shift += 7
        at += 1 + size


def main() -> None:
    platform.lower_priority(_NICENESS)
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_COMPILER_BYTES, MAX_COMPILER_BYTES))
    try:
        sys.stdout.buffer.write(compile_hook(sys.stdin.buffer.read()))
    except ConfigError as error:
        sys.stderr.buffer.write(str(error).encode())
        sys.exit(REJECTED)


if __name__ == "__main__":
    main()
