"""The one way to start and end a child: for tools, hooks, servers, callees and workers."""

from mmd.processes.attributes import ProcessAttributes, child_attributes
from mmd.processes.child import DAEMON_MARK, Child, describe_exit, remove_at_exit
from mmd.processes.output import Pipe, Sink, Tail
from mmd.processes.scope import ChildScope, ProcessEnv, Scope, Spawn, python_command

__all__ = [
    "DAEMON_MARK",
    "Child",
    "ChildScope",
    "Pipe",
    "ProcessAttributes",
    "ProcessEnv",
    "Scope",
    "Sink",
    "Spawn",
    "Tail",
    "child_attributes",
    "describe_exit",
    "python_command",
    "remove_at_exit",
]
