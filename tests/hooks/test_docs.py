"""The pages about hooks: their examples run, and their tables are true."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mmd.config.hook_events import EVENTS
from mmd.hooks.reply import MAX_REPLY_BYTES
from mmd.hooks.wasm import cache, pool, worker_pool
from mmd.policy.shell import read_line
from tests.support import call, calls
from tests.support.docs import DOCS, blocks, examples, follow
from tests.support.peers import ask

REFERENCE = (DOCS / "reference/hooks.md").read_text()


def test_guard_the_agent_with_hooks(mm, model):
    model.say(call("bash", command="curl --version"), call("read", path="OWNERS"))
    model.say("The owner's address is hidden from me.")
    follow(mm, "how-to/guard-the-agent-with-hooks.md")
    assert model.requests[-1].last.strip() == "Owner: [address]"


def test_control_relays_with_hooks(mm, model):
    model.say(
        ask("expert", "Pipe?"),
        "A one-way channel between processes: pipe(7).",
        lambda sent: sent.last,
    )
    model.say("A pipe with a name, as from mkfifo: fifo(7).")
    model.say(
        calls(ask("expert", "Where does sk-abc123 go?"), ask("expert", "Sure?")),
        "In a file of mode 0600.",
    )
    model.say("In a file of mode 0600. I could ask only once.")
    follow(mm, "how-to/control-relays-with-hooks.md")
    assert "Bare facts only." in model.requests[1].text
    assert "Add one example." in model.requests[3].text
    assert model.requests[5].last == "Where does [key] go?"


@pytest.mark.timeout(600)  # a first build and compile, on a busy machine
def test_write_a_wasm_hook(mm, model):
    mm.allow_go()
    model.say(call("write", path="uv.lock", content=""), "That file is generated, so I left it.")
    follow(mm, "how-to/write-a-wasm-hook.md")
    assert not (mm.cwd / "uv.lock").exists()


def write_the_recipes(mm):
    """Write the page's files, and return its build commands for Rust and AssemblyScript."""
    page = "how-to/wasm-hooks-in-other-languages.md"
    for block in blocks(page):
        if block.file:
            mm.write(block.file, block.text)
    return examples(page, "sh")


def rust_for_wasi():
    """Return the folder of a cargo that can build for WASI, and its name for that target."""
    for folder in (Path(shutil.which("cargo") or "/").parent, Path("/usr/bin")):
        if (folder / "cargo").exists():
            sysroot = subprocess.check_output([folder / "rustc", "--print", "sysroot"], text=True)
            for target in ("wasm32-wasip1", "wasm32-wasi"):
                if Path(sysroot.strip(), "lib/rustlib", target).exists():
                    return folder, target
    pytest.skip("Rust for WASI is not installed")


@pytest.mark.timeout(600)
def test_a_hook_in_rust(mm):
    folder, target = rust_for_wasi()
    build, _ = write_the_recipes(mm)
    crates = Path("/usr/share/cargo/registry")
    if any(crates.glob("serde_json-*")):  # Debian's, which need no network
        sources = f"crates-io.replace-with = 'debian'\ndebian.directory = '{crates}'"
        mm.write(".cargo/config.toml", f"[source]\n{sources}\n")
    env = {"PATH": f"{folder}:{mm.env['PATH']}", "RUSTUP_HOME": Path.home() / ".rustup"}
    mm.command("sh", "-ec", build.replace("wasm32-wasip1", target), env=env, status=0)
    assert "2 passed" in mm.ctl("hook", "test", "guard.yaml", status=0).stdout


@pytest.mark.timeout(600)
def test_a_hook_in_assemblyscript(mm):
    if not shutil.which("npm"):
        pytest.skip("Node.js is not installed")
    _, build = write_the_recipes(mm)
    install, compile_it = build.splitlines()
    # npm needs the real user's settings and cache.
    if subprocess.run(install, shell=True, cwd=mm.cwd, check=False).returncode:
        pytest.skip("npm cannot fetch the compiler")
    mm.command("sh", "-c", compile_it, status=0)
    assert "2 passed" in mm.ctl("hook", "test", "guard.yaml", status=0).stdout


def test_prove_and_share_a_guard(mm, model):
    chmod = "chmod 777 deploy.sh"
    model.say(call("bash", command=chmod), "Done.")
    model.say(call("bash", command=chmod), "That mode is not allowed.")
    follow(mm, "how-to/prove-and-share-a-guard.md")
    assert "chmod 777 is not allowed here" in model.requests[-1].last


def test_the_reference_has_the_table_of_events():
    def row(event):
        others = [key for key in event.reply_keys if key not in ("action", "reason")]
        lists = (
            ", ".join(f"`{key}`" for key in keys) for keys in (event.inputs, event.actions, others)
        )
        return [f"`{event.name}`", event.when, *lists]

    table = REFERENCE.partition("## Events\n\n")[2].partition("\n\n")[0].splitlines()[2:]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]
    assert cells == [row(event) for event in EVENTS.values()]
    assert re.findall(r"^### (\w+)$", REFERENCE, re.MULTILINE) == list(EVENTS)


def test_the_reference_has_the_bounds_of_modules():
    bounds = [
        f"together | {MAX_REPLY_BYTES >> 20} MiB",
        f"up to {worker_pool.MAX_WORKERS} when",
        f"after {worker_pool.IDLE_SECONDS} s idle",
        f"{pool.MAX_MODULES}, and {pool.MAX_MODULE_BYTES >> 20} MiB",
        f"{cache.MAX_DISK_FILES} files, and {cache.MAX_DISK_BYTES >> 30} GiB",
    ]
    assert [bound for bound in bounds if bound not in REFERENCE] == []


def test_the_reference_shows_how_lines_are_read():
    rows = re.findall(r"^\| `(.*)` \| `(\[\[.*)` \| `(\w+)` \|$", REFERENCE, re.MULTILINE)
    assert len(rows) == 3
    for line, commands, certain in rows:
        read = read_line(line)
        assert [read.argvs, read.certain] == json.loads(f"[{commands}, {certain}]")


def test_python_hooks_have_the_modules_that_the_reference_lists(mm):
    modules = re.findall(r"`(\w+)`", REFERENCE.partition("| Modules |")[2].partition("\n")[0])
    assert "json" in modules
    source = f"import {', '.join(modules)}\ndef hook(event): pass"
    mm.ctl("check", mm.agent(hooks={"sessionEnd": [{"python": source}]}), status=0)
