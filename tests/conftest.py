"""The fixtures that most tests need.

def test_a_guard_refuses(mm, model):
    guard = mm.hook("guard", {"action": "deny", "reason": "not today"})
    agent = mm.agent(yolo=True, hooks={"preToolCall": [guard]})
    model.say(call("bash", command="ls"), "I could not.")
    assert mm.run(agent, "-p", "List the files.", status=0).stdout == "I could not.\\n"
    assert "not today" in model.requests[1].last
"""

from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.model_server import ModelServer
from tests.support.user import User, has_sandbox
from tests.support.window import Window

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("sandbox") and not has_sandbox():
        pytest.skip("bubblewrap is missing, or does not work here")


@pytest.fixture
def model():
    """A scripted model server."""
    with closing(ModelServer()) as server:
        yield server


@pytest.fixture
def mm(model, request):
    """A user whose agents talk to `model`. Their daemon starts with the first command."""
    with closing(User(model)) as user:
        if request.node.get_closest_marker("real_model"):
            user.allow_embedded_model()
        yield user
        print(user.log())  # pytest shows it if the test failed


@pytest.fixture
def window(mm):
    """Opens `mm` in a terminal."""
    opened = []

    def open_window(*arguments, program="mm", **options):
        opened.append(Window(mm, [program, *arguments], **options))
        return opened[-1]

    yield open_window
    for each in opened:
        print(each.text)  # pytest shows it if the test failed
        each.child.close(force=True)
