"""The system calls that a box refuses, because no namespace confines what they reach."""

import errno
import socket
import struct
from functools import cache
from typing import NamedTuple

_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_ANY_BIT = 0x45
_RETURN = 0x06

_ALLOW = 0x7FFF0000
_KILL_PROCESS = 0x80000000
_FAIL_WITH = 0x00050000

_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16

_X32_BIT = 0x40000000
_CLONE_NEWUSER = 0x10000000
_SPAWNER_PID = 1

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}


class _Refusal(NamedTuple):
    """A system call that fails: always, or when one of its arguments passes a test."""

    x86_64: int
    aarch64: int
    error: int = errno.EPERM
    argument: int | None = None
    test: int = _JUMP_IF_EQUAL
    value: int = 0


REFUSALS = {
    # The user's keyrings, the kernel's log, and the host of a virtual machine.
    "add_key": _Refusal(248, 217),
    "request_key": _Refusal(249, 218),
    "keyctl": _Refusal(250, 219),
    "syslog": _Refusal(103, 116),
    "socket": _Refusal(41, 198, errno.EAFNOSUPPORT, argument=0, value=socket.AF_VSOCK),
    # A user namespace could drop the mounts that keep a protected file's folder in place.
    "unshare": _Refusal(272, 97, argument=0, test=_JUMP_IF_ANY_BIT, value=_CLONE_NEWUSER),
    "clone": _Refusal(56, 220, argument=0, test=_JUMP_IF_ANY_BIT, value=_CLONE_NEWUSER),
    # A filter can't see the arguments of these. Programs fall back on the older calls.
    "clone3": _Refusal(435, 435, errno.ENOSYS),
    "io_uring_setup": _Refusal(425, 425, errno.ENOSYS),
    # Taking over the spawner.
    "ptrace": _Refusal(101, 117, argument=1, value=_SPAWNER_PID),
    "process_vm_writev": _Refusal(311, 271, argument=0, value=_SPAWNER_PID),
    "pidfd_getfd": _Refusal(438, 438),
}


@cache
def build_filter(machine: str) -> bytes:
    """Return the filter for one of `ARCHITECTURES`, as a classic BPF program."""
    program = [
        _instruction(_LOAD, _ARCHITECTURE_OFFSET),
        _instruction(_JUMP_IF_EQUAL, ARCHITECTURES[machine], skip_if_true=1),
        _instruction(_RETURN, _KILL_PROCESS),
        _instruction(_LOAD, _NUMBER_OFFSET),
        _instruction(_JUMP_IF_ANY_BIT, _X32_BIT, skip_if_false=1),
        _instruction(_RETURN, _FAIL_WITH | errno.ENOSYS),
    ]
    for refusal in REFUSALS.values():
        body = _refuse(refusal)
        number = getattr(refusal, machine)
        program += [_instruction(_JUMP_IF_EQUAL, number, skip_if_false=len(body)), *body]
    program.append(_instruction(_RETURN, _ALLOW))
    return b"".join(program)


def _refuse(refusal: _Refusal) -> list[bytes]:
    fail = _instruction(_RETURN, _FAIL_WITH | refusal.error)
    if refusal.argument is None:
        return [fail]
    return [
        _instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * refusal.argument),
        _instruction(refusal.test, refusal.value, skip_if_false=1),
        fail,
        _instruction(_RETURN, _ALLOW),
    ]


def _instruction(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)
