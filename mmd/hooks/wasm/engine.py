"""Set up wasmtime, in the same way for the compiler and the workers."""

from collections.abc import Callable

from wasmtime import Config, Engine, FuncType, Linker, ValType

from mmd.hooks.wasm.protocol import ENGINE_SETTINGS

WASI = "wasi_snapshot_preview1"
_NOT_PERMITTED = 63
_LINK_MAKERS = {"path_symlink": 5, "path_link": 7}  # and how many parameters each takes


def make_engine() -> Engine:
    config = Config()
    for name, value in ENGINE_SETTINGS.items():
        setattr(config, name, value)
    return Engine(config)


def make_linker(engine: Engine) -> Linker:
    """Return a linker with all of WASI preview 1, except the calls that create links."""
    linker = Linker(engine)
    linker.define_wasi()
    linker.allow_shadowing = True
    for name, parameters in _LINK_MAKERS.items():
        define_wasi_call(linker, name, parameters, lambda *_: _NOT_PERMITTED)
    return linker


def define_wasi_call(linker: Linker, name: str, parameters: int, call: Callable[..., int]) -> None:
    """Replace a WASI call. `call` gets the caller and that many integers, and returns an errno."""
    signature = FuncType([ValType.i32() for _ in range(parameters)], [ValType.i32()])
    linker.define_func(WASI, name, signature, call, access_caller=True)


def root_cause(error: Exception) -> str:
    """Return wasmtime's message without the backtrace, whose names the module controls."""
    last_line = str(error).strip("\0\n ").rpartition("\n")[2]
    return last_line.strip().lstrip("0123456789: ").removeprefix("wasm trap: ")[:200]
