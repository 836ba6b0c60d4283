"""Here, a test that uses `mm` needs a working bubblewrap, and runs once for each kind of user.

When root runs the suite, that is root and an ordinary user. Otherwise it is the current user.
The whole test changes user, so make its files with `mm.write` or under `mm.root`, not `tmp_path`.
"""

import os
import shutil
import subprocess
from contextlib import nullcontext
from functools import cache

import pytest

from tests.sandbox.accounts import can_change_user, ordinary_user
from tests.sandbox.working import Worker


@cache
def _bubblewrap_works(for_account):
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc"]
    return shutil.which("bwrap") and not subprocess.call([*trial, "true"])


@pytest.fixture(params=["root", "user"] if os.geteuid() == 0 else ["user"])
def account(request):
    """Who runs the test: "root" or "user"."""
    must_change = request.param == "user" and os.geteuid() == 0
    if must_change and not can_change_user():
        pytest.skip("root may not make a mount namespace here")
    with ordinary_user() if must_change else nullcontext():
        if not _bubblewrap_works(request.param):
            pytest.skip("bubblewrap does not work here")
        yield request.param


@pytest.fixture
def model(account, model):
    """The usual one. `mm` needs it, so the user has changed before either is made."""
    return model


@pytest.fixture
def worker(mm, model):
    """Opens a session of a `yolo` agent with these keys: `worker(sandbox={...}).sh("ls")`."""
    return lambda **keys: Worker(mm, model, **keys)
