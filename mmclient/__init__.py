"""Runs mm's agents from Python. The `mm` and `mmctl` commands are built on this package too.

    with mmclient.Session("agent.yaml", cwd="/srv/repo") as session:
        print(session.ask("Why does the build fail?").answer)

The names below are the public interface. Each is imported when first used, since `mm` starts here.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.async_session import AsyncSession
    from mmclient.contract import Failure
    from mmclient.session import Session
    from mmclient.values import (
        Approval,
        Call,
        CallResult,
        Done,
        Event,
        HookRun,
        Notice,
        Relay,
        Result,
        Text,
        TurnFailed,
        Usage,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'mmclient' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(_MODULES.get(name, _VALUES)), name)
        return value


_VALUES = "mmclient.values"
_MODULES = {
    "AsyncSession": "mmclient.async_session",
    "Failure": "mmclient.contract",
    "Session": "mmclient.session",
}

__all__ = [
    "Approval",
    "AsyncSession",
    "Call",
    "CallResult",
    "Done",
    "Event",
    "Failure",
    "HookRun",
    "Notice",
    "Relay",
    "Result",
    "Session",
    "Text",
    "TurnFailed",
    "Usage",
]
