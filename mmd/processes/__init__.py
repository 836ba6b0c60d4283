"""The one way to start and end a child: for tools, hooks, servers, callees and workers."""

from mmd.processes.child import DAEMON_MARK, Child, describe_exit
from mmd.processes.output import Sink, Tail
from mmd.processes.scope import ProcessEnv, Scope, python_command

__all__ = [
    "DAEMON_MARK",
    "Child",
    "ProcessEnv",
    "Scope",
    "Sink",
    "Tail",
    "describe_exit",
    "python_command",
]
