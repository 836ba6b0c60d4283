"""What the tests share. The `mm` and `model` fixtures are in `conftest.py`."""

from tests.support.client import Client, RpcError
from tests.support.replies import Answer, Call, Held, Raw, call, calls, http_error, sse
from tests.support.user import ROOT, User, shared
from tests.support.waiting import is_running, wait_until

__all__ = [
    "ROOT",
    "Answer",
    "Call",
    "Client",
    "Held",
    "Raw",
    "RpcError",
    "User",
    "call",
    "calls",
    "http_error",
    "is_running",
    "shared",
    "sse",
    "wait_until",
]
