"""Here, a test that uses `mm` needs a working bubblewrap, and runs once for each kind of user.

When root runs the suite, that is root and an ordinary user. Otherwise it is the current user.
The whole test changes user, so make its files with `mm.write` or under `mm.root`, not `tmp_path`.
"""

import os
from contextlib import nullcontext

import pytest

from tests.sandbox.accounts import can_change_user, ordinary_user
from tests.sandbox.working import Worker
from tests.support.user import has_sandbox


@pytest.fixture(params=["root", "user"] if os.geteuid() == 0 else ["user"])
def account(request):
    """Who runs the test: "root" or "user"."""
    must_change = request.param == "user" and os.geteuid() == 0
    if must_change and not can_change_user():
        pytest.skip("root may not make a mount namespace here")
    with ordinary_user() if must_change else nullcontext():
        if not has_sandbox.__wrapped__():  # the answer for root may not hold for the user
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
