"""Small modules, written in the text format, and ways to run them as hooks."""

import json

from wasmtime import wat2wasm

_IMPORTS = {
    "fd_read": "i32 i32 i32 i32",
    "fd_write": "i32 i32 i32 i32",
    "poll_oneoff": "i32 i32 i32 i32",
    "path_open": "i32 i32 i32 i32 i32 i64 i64 i32 i32",
    "path_symlink": "i32 i32 i32 i32 i32",
    "path_link": "i32 i32 i32 i32 i32 i32 i32",
}
_TEXT = 1024  # where a module's text lies; below it is scratch space
_FIRST_FOLDER = 4  # after stdin, stdout, stderr and the empty root
_READ, _WRITE = 1 << 1, 1 << 6


def module(body="", text="", *, extra="", pages=1):
    """A command that runs `body`, in which `(call $say FD)` writes `text`."""
    imports = "".join(
        f'(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {types}) (result i32)))'
        for name, types in _IMPORTS.items()
    )
    escaped = "".join(f"\\{byte:02x}" for byte in text.encode())
    source = f"""(module {imports}
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") {pages})
        (data (i32.const {_TEXT}) "{escaped}")
        (func $put (param $fd i32) (param $at i32) (param $size i32)
            (i32.store (i32.const 0) (local.get $at))
            (i32.store (i32.const 4) (local.get $size))
            (drop (call $fd_write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))
        (func $say (param $fd i32)
            (call $put (local.get $fd) (i32.const {_TEXT}) (i32.const {len(text.encode())})))
        (func $check (param $errno i32)
            (if (local.get $errno) (then (call $exit (local.get $errno)))))
        (func $main (export "_start") {body})
        {extra})"""
    return bytes(wat2wasm(source))


def replying(**reply):
    return module("(call $say (i32.const 1))", json.dumps(reply))


def opening(path, *, write=False, then=""):
    """Opens `path` in its first folder, or exits with the errno. It writes the path into it."""
    create, rights = (1, _WRITE) if write else (0, _READ)
    body = f"""
        (call $check (call $path_open (i32.const {_FIRST_FOLDER}) (i32.const 1)
            (i32.const {_TEXT}) (i32.const {len(path.encode())}) (i32.const {create})
            (i64.const {rights}) (i64.const 0) (i32.const 0) (i32.const 16)))
        {"(call $say (i32.load (i32.const 16)))" if write else ""} {then}"""
    return module(body, path)


PASS = module()
SPIN = module("(loop (br 0))")
SLEEP = module("""
    (i32.store (i32.const 80) (i32.const 1)) (i64.store (i32.const 88) (i64.const 3600000000000))
    (drop (call $poll_oneoff (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 16)))""")
STARTED_THEN_SPIN = opening("started", write=True, then="(loop (br 0))")
SYMLINK = module(
    f"""(call $check (call $path_symlink (i32.const {_TEXT}) (i32.const 4)
        (i32.const {_FIRST_FOLDER}) (i32.const {_TEXT + 4}) (i32.const 4)))""",
    "filelink",
)
HARD_LINK = module(
    f"""(call $check (call $path_link (i32.const {_FIRST_FOLDER}) (i32.const 0)
        (i32.const {_TEXT}) (i32.const 4)
        (i32.const {_FIRST_FOLDER}) (i32.const {_TEXT + 4}) (i32.const 4)))""",
    "filelink",
)
COPY_INPUT = opening(
    "input",
    write=True,
    then="""(loop
        (i32.store (i32.const 0) (i32.const 4096)) (i32.store (i32.const 4) (i32.const 4096))
        (call $check (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
        (if (i32.load (i32.const 8)) (then
            (call $put (i32.load (i32.const 16)) (i32.const 4096) (i32.load (i32.const 8)))
            (br 1))))""",
)
"""Writes "input", then its input, to the file `input`."""


def flooding(descriptor):
    return module(
        f"(loop (call $put (i32.const {descriptor}) (i32.const 0) (i32.const 65536)) (br 0))"
    )


def guarded(mm, code, name="agent", **keys):
    """Write an agent whose questions pass through this module, and return its path."""
    mm.write(f"{name}.wasm", code)
    return mm.agent(name, hooks={"preGeneration": [{"wasm": f"{name}.wasm", **keys}]})
