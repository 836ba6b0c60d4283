"""Every call that only Linux has, for the daemon and its clients.

Python builds such as conda-forge's lack `os.pidfd_open`, `os.memfd_create` and the seal constants,
so those calls go to the C library. Every `mm` run imports this module, so each function imports
what it needs.
"""

import _socket
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import CDLL
    from typing import Any

MAX_SOCKET_PATH_BYTES = 107
BACKLOG = 4096
"""Not `socket.SOMAXCONN`, which is 128 in some builds of Python."""
O_PATH = os.O_PATH
"""The `os.open` flag for a descriptor that names a file and gives no access to its content."""

_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1
_MFD_ALLOW_SEALING = 2
_F_ADD_SEALS = 1033
_F_SEAL_SHRINK = 2
_F_SEAL_GROW = 4
_F_SEAL_WRITE = 8
_MADV_POPULATE_WRITE = 23
_CLOCK_REALTIME_COARSE = 5
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_NAMESPACES = ("ipc", "mnt", "net", "pid", "user", "uts")
_RIGHTS = ("Uid", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_HANGUP_BIT = 1
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# An entry of /proc/self/pagemap; see the kernel's admin-guide/mm/pagemap.
_PAGE_ENTRY_BYTES = 8
_PAGE_PRESENT = 1 << 63
_PAGE_FILE_BACKED = 1 << 61
_PAGE_EXCLUSIVE = 1 << 56

_loaded_libc: "CDLL | None" = None


def _libc() -> "CDLL":
    global _loaded_libc
    if _loaded_libc is None:
        import ctypes

        _loaded_libc = ctypes.CDLL(None, use_errno=True)
    return _loaded_libc


def _checked(result: int) -> int:
    """Return a C function's result, or raise its `errno` as `OSError`."""
    if result < 0:
        from ctypes import get_errno

        raise OSError(get_errno(), os.strerror(get_errno()))
    return result


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


# Other processes


def open_process(pid: int) -> int:
    """Return a descriptor that becomes readable when the process exits, and never names another."""
    return _checked(_libc().syscall(_SYS_PIDFD_OPEN, pid, 0))


def signal_process(descriptor: int, number: int) -> None:
    """Signal a process that `open_process` opened. Raise `ProcessLookupError` if it is gone."""
    _checked(_libc().syscall(_SYS_PIDFD_SEND_SIGNAL, descriptor, int(number), None, 0))


def process_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def process_variable(pid: int, name: str) -> bytes:
    """Return a variable of the environment that a process started with, or nothing."""
    environment = b"\0" + _read(f"/proc/{pid}/environ")
    return environment.partition(f"\0{name}=".encode())[2].partition(b"\0")[0]


def open_files(pid: int) -> list[str]:
    """Return a path to each file that a process has open."""
    return [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]


def is_suspended(pid: int) -> bool:
    """Tell whether a process is stopped by a signal such as SIGSTOP."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[0] == b"T"


# This process


def describe_process() -> "dict[str, Any]":
    """Return what a child of this process would inherit, besides its environment and umask.

    Two processes with the same `confinement` see the same files and network, with the same rights.
    """
    status = _read("/proc/self/status")
    namespaces = [os.readlink(f"/proc/self/ns/{name}") for name in _NAMESPACES]
    root = os.stat("/")
    groups = sorted({os.getegid(), *os.getgroups()})
    rights = [_field(status, name) for name in _RIGHTS]
    return {
        "confinement": repr((namespaces, root.st_dev, root.st_ino, groups, rights, _own_profile())),
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "limits": _own_limits(),
        "cpus": sorted(usable_cpus()),
        "ignoresHangup": bool(int(_field(status, "SigIgn"), 16) & _HANGUP_BIT),
    }


def umask() -> int:
    """Return the umask. `os.umask` would change it for a moment, in every thread."""
    return int(_field(_read("/proc/self/status"), "Umask"), 8)


def _field(status: bytes, name: str) -> bytes:
    return status.partition(f"\n{name}:\t".encode())[2].partition(b"\n")[0]


def _own_profile() -> bytes:
    """Return the AppArmor or SELinux label, if it restricts this process."""
    try:
        label = _read("/proc/self/attr/current")
    except OSError:  # the kernel has neither
        return b""
    return b"" if b"unconfined" in label or b"(complain)" in label else label


def _own_limits() -> list[list[int]]:
    """Return each resource's number, soft limit and hard limit, leaving out infinite limits."""
    _heading, *rows = _read("/proc/self/limits").splitlines()
    return [
        [number, *map(int, filter(bytes.isdigit, row.split()))] for number, row in enumerate(rows)
    ]


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0)


def use_cpus(cpus: "set[int] | frozenset[int]") -> None:
    os.sched_setaffinity(0, cpus)


def lower_priority(niceness: int) -> None:
    """Give other programs the CPU first. The caller must lead a process session of its own."""
    from contextlib import suppress

    os.nice(niceness)
    # Where Linux schedules by process session, only this setting counts.
    with suppress(OSError), open("/proc/self/autogroup", "w") as group:
        group.write(str(niceness))


def resident_bytes() -> int:
    return int(_read("/proc/self/statm").split()[1]) * _PAGE_BYTES


def trim_heap() -> None:
    """Give freed memory back to the system."""
    if malloc_trim := getattr(_libc(), "malloc_trim", None):  # musl has none
        malloc_trim(None)


def limit_heap_slack(size: int) -> None:
    """Keep about this much freed memory for each thread, where `trim_heap` does not reach.

    glibc's own limit grows with the largest block that was freed, up to 64 MiB.
    """
    if mallopt := getattr(_libc(), "mallopt", None):  # musl has none
        mallopt(_M_MMAP_THRESHOLD, size // 2)
        mallopt(_M_TRIM_THRESHOLD, size)


def written_pages(address: int, size: int) -> list[bool]:
    """Tell, for each page of this memory, whether this process has written to it."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(address // _PAGE_BYTES * _PAGE_ENTRY_BYTES)
        entries = pagemap.read(size // _PAGE_BYTES * _PAGE_ENTRY_BYTES)
    written = _PAGE_PRESENT | _PAGE_EXCLUSIVE
    mask = written | _PAGE_FILE_BACKED
    return [entry & mask == written for entry in memoryview(entries).cast("Q")]


def populate_pages(address: int, size: int) -> None:
    """Take this memory's page faults now, in one call. Kernels before 5.14 do nothing."""
    from ctypes import c_size_t, c_void_p

    _libc().madvise(c_void_p(address), c_size_t(size), _MADV_POPULATE_WRITE)


# Files


def file_time_ns() -> int:
    """Return the time that a file changed now would get. It lags behind the exact time."""
    import time

    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def memory_file(name: str) -> int:
    """Return the descriptor of a new, empty file that exists only in memory."""
    return _checked(_libc().memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def seal(descriptor: int) -> None:
    """Forbid every later change to a `memory_file`."""
    import fcntl

    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_WRITE | _F_SEAL_SHRINK | _F_SEAL_GROW)


def descriptor_path(descriptor: int) -> str:
    """Return a link that leads to this very file, for as long as the descriptor is open."""
    return f"/proc/self/fd/{descriptor}"


def copy_extended_attributes(source: str, target: int) -> None:
    """Copy those that this user may, access control lists included."""
    from contextlib import suppress

    with suppress(OSError):
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(target, name, os.getxattr(source, name))


# Sockets


def use_socket_path(bind_or_connect: "Callable[[str], object]", path: str) -> None:
    """Bind or connect to `path`, even if it is longer than a socket address can be."""
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES:
        bind_or_connect(path)
        return
    folder = os.open(os.path.dirname(path), O_PATH | os.O_DIRECTORY)
    try:
        bind_or_connect(f"{descriptor_path(folder)}/{os.path.basename(path)}")
    finally:
        os.close(folder)


def peer_user(connection: _socket.socket) -> int:
    """Return the user id at the other end of a Unix socket."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    _pid, uid, _gid = memoryview(credentials).cast("I")
    return uid


def watch_connection(connection: _socket.socket, idle: int, patience: int) -> None:
    """Have the kernel probe a TCP connection whenever it has been silent for `idle` seconds.

    The connection fails when a probe or any other data goes unanswered for `patience` seconds.
    """
    connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPIDLE, idle)
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPINTVL, patience)
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_USER_TIMEOUT, patience * 1000)
