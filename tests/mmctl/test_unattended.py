"""The how-to for CI, cron and containers."""

import json
import shlex

import pytest

from tests.support import Held, call, wait_until
from tests.support.docs import blocks, examples, follow

PAGE = "how-to/run-unattended.md"
PASSED = {"passed": True, "summary": "All 12 tests pass."}


@pytest.fixture(autouse=True)
def project(mm, model):
    mm.write("Makefile", "test:\n\t@echo 12 passed\n")
    mm.env |= {"MM_MODEL": "openai/gpt-4o", "TMPDIR": str(mm.root)}
    mm.use_scripted_default = lambda: None  # the page's agent needs a model with a price
    for block in blocks(PAGE):
        if block.file:
            mm.write(block.file, block.text)


def run_the_tests(request):
    return json.dumps(PASSED) if request.contents("tool") else call("bash", command="make test")


@pytest.mark.sandbox
def test_by_hand_and_in_ci(mm, model):
    model.always(run_the_tests)
    follow(mm, PAGE)
    assert "12 passed" in model.requests[-1].last
    assert '"sandboxed": true' in mm.read("trace.json")


def test_a_ci_job_fails_with_the_tests_and_keeps_its_result_after_a_timeout(mm, model):
    model.say(json.dumps(PASSED | {"passed": False}), held := Held(), to="gpt-4o")
    mm.command("sh", "ci.sh", status=1)
    job = mm.spawn("sh", "ci.sh")
    wait_until(held.arrived.is_set)
    timeout = mm.read(f"/proc/{job.pid}/task/{job.pid}/children").strip()
    mm.command("sh", "-c", f"kill -ALRM {timeout}", status=0)  # its time is up
    assert job.wait() == 124
    result = json.loads(mm.read("events.jsonl").splitlines()[-1])
    assert (result["errorKind"], bool(result["sessionId"])) == ("cancelled", True)


def test_from_cron(mm, model):
    model.always(run_the_tests)
    home = mm.root / "user"
    (home / "project").mkdir()
    for file in mm.cwd.iterdir():
        file.rename(home / "project" / file.name)
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in mm.env.items())
    mm.write(home / "nightly.env", "".join(exports))
    (entry,) = examples(PAGE, "crontab")
    job = ("env", "-i", f"HOME={home}", "PATH=/usr/bin:/bin", "sh", "-c", entry.split(None, 5)[5])
    for _ in range(2):
        done = mm.command(*job, cwd=home, status=0)
        assert done.stdout + done.stderr == ""
    results = mm.read(home / "project/nightly.jsonl").splitlines()
    assert [json.loads(line)["data"] for line in results] == [PASSED] * 2


def test_the_containers_entry_point(mm, model):
    model.always(run_the_tests)
    (dockerfile,) = examples(PAGE, "dockerfile")
    steps = dict(line.split(" ", 1) for line in dockerfile.splitlines())
    command = json.loads(steps["ENTRYPOINT"].replace("/etc/agents", str(mm.cwd)))
    done = mm.command("env", steps["ENV"], *command, "Check main.", status=0)
    assert json.loads(done.stdout)["data"] == PASSED
    assert '"sandboxed": false' in mm.ctl("trace", "--json", status=0).stdout
