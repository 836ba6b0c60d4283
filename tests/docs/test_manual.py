"""The manual's examples run, its tables are true and its links lead somewhere."""

import re

import pytest

from mmd.config.hook_events import EVENTS
from mmd.hooks.reply import MAX_REPLY_BYTES
from mmd.hooks.wasm import cache, pool, worker_pool
from tests.support import ROOT, call, calls
from tests.support.docs import DOCS, broken_links, examples, follow
from tests.support.peers import ask
from tests.support.wasm_modules import PASS

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md")), *sorted(ROOT.glob("demos/**/*.md"))]
REFERENCES = [page for page in sorted(DOCS.glob("reference/*.md")) if examples(page, "yaml")]


def name_of(page):
    return str(page.relative_to(ROOT))


def test_the_tutorial(mm, model):
    verse = "What is kept twice is never lost."
    model.say(call("bash", command="ls"), "There are two files: agent.yaml and notes.txt.")
    model.say(call("bash", command="rm notes.txt"), "I am not allowed to delete it.")
    model.say(ask("poet", "Backups."), verse, lambda request: f"The poet says: {request.last}")
    follow(mm, "tutorial.md")
    assert model.requests[1].last.split() == ["agent.yaml", "notes.txt"]


def test_guard_the_agent_with_hooks(mm, model):
    model.say(call("read", path=".env"), call("read", path="OWNERS"))
    model.say("The owner's address is hidden from me.")
    follow(mm, "how-to/guard-the-agent-with-hooks.md")
    assert model.requests[-1].last.strip() == "Owner: [address]"


def test_let_the_agent_call_other_agents(mm, model):
    model.say(
        ask("expert", "Which?"), "SIGKILL and SIGSTOP.", lambda sent: f"The expert says {sent.last}"
    )
    model.say("SIGINT.")
    follow(mm, "how-to/let-the-agent-call-other-agents.md")
    assert "You know Linux well" in model.requests[-1].system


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

    page = (DOCS / "reference/hooks.md").read_text()
    table = page.partition("## Events\n\n")[2].partition("\n\n")[0].splitlines()[2:]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]
    assert cells == [row(event) for event in EVENTS.values()]
    assert re.findall(r"^### (\w+)$", page, re.MULTILINE) == list(EVENTS)


def test_the_reference_has_the_bounds_of_modules():
    bounds = [
        f"together | {MAX_REPLY_BYTES >> 20} MiB",
        f"up to {worker_pool.MAX_WORKERS} when",
        f"after {worker_pool.IDLE_SECONDS} s idle",
        f"{pool.MAX_MODULES}, and {pool.MAX_MODULE_BYTES >> 20} MiB",
        f"{cache.MAX_DISK_FILES} files, and {cache.MAX_DISK_BYTES >> 30} GiB",
    ]
    page = (DOCS / "reference/hooks.md").read_text()
    assert [bound for bound in bounds if bound not in page] == []


@pytest.mark.parametrize("page", REFERENCES, ids=name_of)
def test_the_yaml_of_a_reference_page_loads(mm, page):
    files = []
    for number, example in enumerate(examples(page, "yaml")):
        for module in re.findall(r"[\w./-]+\.wasm", example):
            mm.write(module, PASS)
        for other in re.findall(r"[\w./-]+\.yaml", example):
            mm.write(other, "")
        files.append(mm.write(f"example-{number}.yaml", example))
    mm.ctl("check", *files, status=0)
    for file in files:
        if "hookTests:" in file.read_text():
            mm.ctl("hook", "test", file, status=0)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_resolve(page):
    assert broken_links(page.read_text(), page) == []
