"""Hosts, from real commands. Each name ends in `.invalid`, and the test's own server answers."""

import json

import pytest

from tests.sandbox.routes import as_proxy, bash, hosts_asked, hosts_reached
from tests.support import wait_until


def fetch(*hosts):
    return "; ".join(f"curl -s -o /dev/null -w '%{{http_code}} ' http://{h}/" for h in hosts)


@pytest.fixture(autouse=True)
def behind_a_proxy(mm, model):
    mm.env |= as_proxy(model)


@pytest.mark.parametrize("keys", [{}, {"sandbox": {}}, {"sandbox": {"network": []}}])
def test_an_empty_list_reaches_nothing_and_mm_exits_4(mm, model, keys):
    model.say(bash(fetch("a.invalid")), "Done.")
    done = mm.run(mm.agent(yolo=True, **keys), "-p", "go", status=4)
    assert model.requests[-1].last.startswith("403") and "a.invalid" in model.requests[-1].last
    assert 'network: ["a.invalid"]' in done.stderr
    assert not hosts_reached(model)


def test_a_no_lasts_for_the_command_and_a_yes_for_the_session(model, worker):
    w = worker()
    w.answer("no")
    assert w.sh(fetch("a.invalid", "a.invalid")).startswith("403 403")
    w.answer("session")
    assert w.sh(fetch("a.invalid")) == w.sh(fetch("a.invalid")) == "200 "
    w.answer("no")
    assert w.sh(fetch("a.invalid:81", "b.invalid")).startswith("403 403")
    assert hosts_asked(w) == ["a.invalid", "a.invalid", "a.invalid:81", "b.invalid"]
    assert worker().must_ask("bash", command=fetch("a.invalid"))
    assert hosts_reached(model) == ["a.invalid"] * 2


def test_always_holds_for_that_project_and_within_a_ceiling(mm, worker):
    w = worker()
    w.answer("always")
    assert w.sh(fetch("a.invalid")) == "200 "
    assert json.loads(mm.read(mm.home / "config/hosts.json")) == {str(mm.cwd): ["a.invalid"]}
    later = worker()
    assert later.sh(fetch("a.invalid")) == "200 " and not later.approvals

    policy = mm.write(mm.home / "config/policy.yaml", "sandbox: {network: [b.invalid]}")
    bound = worker(sandbox={"network": ["*"]})
    assert bound.sh(fetch("a.invalid", "b.invalid")).startswith("403 200") and not bound.approvals
    policy.write_text("sandbox: {network: []}")
    assert worker(sandbox={"network": ["*"]}).sh(fetch("b.invalid")).startswith("403")
    policy.unlink()

    mm.cwd = mm.write("../other/a", "").parent
    assert worker().must_ask("bash", command=fetch("a.invalid"))


def test_a_job_asks_nobody_between_commands(mm, model, worker):
    w = worker()
    w.answer("session")
    w.sh(f"(until [ -e go ]; do sleep 0.02; done; {fetch('a.invalid')}) > status 2>&1 &")
    mm.write("go", "")
    assert wait_until(lambda: (mm.cwd / "status").exists() and mm.read("status")) == "403 "
    assert "a.invalid" in w.sh("true")
    assert not w.approvals and not hosts_reached(model)


def test_only_a_listed_port_of_this_machine_is_reached(model, worker):
    port = model.origin.rpartition(":")[2]
    names = ["localhost", "127.0.0.1", "a.localhost", "[::ffff:127.0.0.1]", "0.0.0.0"]
    proxied = fetch(*(f"{name}:{port}" for name in names)).replace("curl", "curl --noproxy ''")
    w = worker(sandbox={"network": ["*"]})
    w.answer("session")
    assert w.sh(proxied).startswith("403 " * len(names))
    assert "is out of reach" in w.sh(f"curl -sS {model.origin}")
    assert not w.approvals and not hosts_reached(model)
    listed = worker(sandbox={"network": [f"localhost:{port}"]})
    assert listed.sh(fetch(f"localhost:{port}")) == "200 "
