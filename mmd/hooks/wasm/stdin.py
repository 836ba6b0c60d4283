"""Serve a module's stdin from the worker's own thread.

Wasmtime's own stdin passes each read through three threads, which takes half of a small hook's run.
This `fd_read` knows no other descriptor, so it is only for modules that have no folders.
"""

import os
import struct

from wasmtime import Caller, Linker, Memory

from mmd.hooks.wasm.engine import define_wasi_call

_SUCCESS = 0
_BAD_DESCRIPTOR = 8
_BAD_ADDRESS = 21
_UNSIGNED = 0xFFFF_FFFF
_BUFFER = struct.Struct("<II")  # an address and a length
_COUNT = struct.Struct("<I")


def serve_stdin(linker: Linker, input_file: int) -> None:
    """Have the linker's modules read their stdin from this file, at its current offset."""

    def fd_read(caller: Caller, descriptor: int, *addresses: int) -> int:
        if descriptor != 0:
            return _BAD_DESCRIPTOR
        exported = caller.get("memory")
        if not isinstance(exported, Memory):
            return _BAD_ADDRESS
        memory = memoryview(exported.get_buffer_ptr(caller)).cast("B")
        try:
            _read(input_file, memory, *(address & _UNSIGNED for address in addresses))
        except struct.error:
            return _BAD_ADDRESS
        return _SUCCESS

    define_wasi_call(linker, "fd_read", 4, fd_read)


def _read(file: int, memory: memoryview, buffers_at: int, buffers: int, count_at: int) -> None:
    """Fill the first buffer that has room. Raises `struct.error` for an address out of bounds."""
    count = 0
    for index in range(buffers):
        start, length = _BUFFER.unpack_from(memory, buffers_at + index * _BUFFER.size)
        if start + length > len(memory):
            raise struct.error
        if length:
            count = os.readv(file, [memory[start : start + length]])
            break
    _COUNT.pack_into(memory, count_at, count)
