"""Hooks built with the standard Go toolchain."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support import ROOT, call, shared, wait_until
from tests.support.docs import blocks
from tests.support.waiting import children
from tests.support.wasm_modules import PASS, guarded

REFUSED = 3

pytestmark = pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")


def build(source, target):
    environment = os.environ | {"GOOS": "wasip1", "GOARCH": "wasm", "GOTOOLCHAIN": "local"}
    subprocess.run(["go", "build", "-trimpath", "-o", target, source], env=environment, check=True)
    return target.read_bytes()


@pytest.fixture(scope="module")
def probe_code(tmp_path_factory):
    return build(ROOT / "tests/fixtures/wasm/probe.go", tmp_path_factory.mktemp("go") / "probe")


@pytest.fixture
def probe(mm, probe_code):
    """Asks the probe to do something, and returns what the user is told."""
    mm.share_cache()
    mm.write("data/rules/list", "no force")
    (mm.cwd / "logs").mkdir()
    agent = guarded(mm, probe_code, read=["data/rules"], write=["logs"])
    return lambda order: mm.run(agent, "-p", order, env={"KEY": "secret"}, status=REFUSED).stderr


def test_the_guides_hook_refuses_a_force_push(mm, model):
    guide = dict(blocks(shared("guides/wasm-hooks.fr.md")))
    source = mm.write("hooks-src/no_force_push/main.go", guide["go"])
    build(source, mm.cwd / "hooks/no_force_push.wasm")
    agent = mm.agent(yolo=True, displayHooks=True)
    mm.write(agent, mm.read(agent) + guide["yaml"])
    mm.share_cache()

    model.say(
        call("bash", command="echo git push --force"), call("bash", command="echo ok"), "Done"
    )
    done = mm.run(agent, "-p", "Push.", status=0)
    assert "force-push is not allowed in this project" in model.requests[1].last
    assert model.requests[2].last.strip() == "ok"
    assert guide["text"].strip() in done.stdout + done.stderr


def test_a_module_sees_one_variable_and_no_earlier_run(probe):
    assert "saw <[MM_HOOK_EVENT=preGeneration]>" in probe("env")
    assert all("saw <1>" in probe("count") for _ in range(4))


def test_folders_have_their_relative_names(mm, probe):
    assert "saw <no force>" in probe("read data/rules/list")
    for order in ("append logs/audit", "append logs/audit", "mkdir logs/a/b"):
        assert "saw" in probe(order)
    assert mm.read("logs/audit") == "line\nline\n"
    assert (mm.cwd / "logs/a/b").is_dir()


def test_nothing_else_exists(mm, probe):
    orders = ["read agent.yaml", "read logs/../agent.yaml", f"read {mm.cwd}/agent.yaml"]
    orders += ["append new", "mkdir new", "append data/rules/list", "remove data/rules/list"]
    assert [order for order in orders if "could not" not in probe(order)] == []
    assert mm.read("data/rules/list") == "no force"


@pytest.mark.parametrize("order", ["hoard", "gulp"])
def test_running_out_of_memory_is_named(probe, order):
    assert "ran out of memory (256 MiB)" in probe(order)


def test_a_long_compile_is_announced_shared_and_holds_up_nobody(mm, model, probe_code):
    model.always("answered")
    agent = guarded(mm, probe_code, timeout=1)
    mm.ctl("start", status=0)
    leaver = mm.spawn("mm", agent, "-p", "count")
    [compiler] = wait_until(lambda: children(mm, "mmd.hooks.wasm.compiler"))
    os.kill(compiler, signal.SIGSTOP)

    stayer = mm.spawn("mm", agent, "-p", "count")
    assert "Compiling agent.wasm" in stayer.stderr.readline()
    leaver.kill()
    assert mm.run(guarded(mm, PASS, "other"), "-p", "hi", status=0).stdout == "answered\n"

    os.kill(compiler, signal.SIGCONT)
    assert "saw <1>" in stayer.stderr.read()
    assert mm.log().count("wasm compiled") == 2
