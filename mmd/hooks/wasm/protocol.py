"""Define the messages and settings that the daemon, the compiler and the workers share.

The fork server forks a worker for each packet it gets. That packet carries the worker's socket,
input file, stdout and stderr. A worker then gets one `Job` in each packet, with the descriptor of
the module's machine code attached. The input waits in a file in memory that both sides hold, and
the module writes straight to the worker's own stdout and stderr. The worker sends one packet when
it is up, with its pidfd, and one after each job: `DONE`, or the cause of a failure.
"""

from msgspec import Struct

DONE = b"\0"
MAX_PACKET_BYTES = 1 << 16
REJECTED = 3
"""The compiler's exit status for a module that cannot be a hook. Its stderr says why."""

ENGINE_SETTINGS = {
    # Each of these would give a module memory that its limit does not count.
    "wasm_multi_memory": False,
    "wasm_threads": False,
    "wasm_gc": False,
    "wasm_exceptions": False,
    "gc_support": False,
}

INERT, SELF_STARTING = b"i", b"s"
"""The last byte of a module's machine code: whether making an instance runs some of it."""


class InstanceSpec(Struct, frozen=True, array_like=True):
    """All that a worker needs to make an instance before its job arrives."""

    digest: str
    event: str
    memory: int
    has_folders: bool


class Job(Struct, frozen=True, array_like=True):
    spec: InstanceSpec
    run: bool = False
    """False only loads the module."""
    cwd: bytes = b""
    umask: int = 0
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
