"""The manual's examples run, its tables are true and its links lead somewhere."""

import re

import pytest

from tests.support import ROOT, call
from tests.support.docs import DOCS, broken_links, examples, follow
from tests.support.peers import ask
from tests.support.wasm_modules import PASS

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("demos/**/*.md")])
REFERENCES = [page for page in sorted(DOCS.glob("reference/*.md")) if examples(page, "yaml")]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.sandbox
def test_the_tutorial(mm, model):
    verse = "What is kept twice is never lost."
    model.say(call("bash", command="ls"), "There are two files: agent.yaml and notes.txt.")
    model.say(ask("poet", "Backups."), verse, lambda request: f"The poet says: {request.last}")
    model.say(call("bash", command="sh -c 'chmod 777 notes.txt'"), "I am not allowed to do that.")
    model.say(call("bash", command="/bin/mv notes.txt old.txt"), "I am not allowed to rename it.")
    model.say(call("bash", command="rm notes.txt"), "It is deleted.")
    follow(mm, "tutorial.md")
    assert model.requests[1].last.split() == ["agent.yaml", "notes.txt"]


def test_the_agent_of_the_readme_loads_and_guards(mm, model):
    (example,) = examples(ROOT / "README.md", "yaml")
    commands = ("terraform destroy", "git reset --hard", "echo DB_PASS=hunter2hunter2")
    model.say(*(call("bash", command=command) for command in commands), "Done.")
    mm.run(mm.write("agent.yaml", example), "--model", "openai/agent", "-p", "Go.", status=4)
    denied, asked, masked = (request.last for request in model.requests[1:])
    assert "bash(terraform destroy)" in denied
    assert "approv" in asked
    assert masked.startswith("DB_PASS=") and "hunter2" not in masked


def test_let_the_agent_call_other_agents(mm, model):
    model.say(
        ask("expert", "Which?"), "SIGKILL and SIGSTOP.", lambda sent: f"The expert says {sent.last}"
    )
    model.say("SIGINT.")
    follow(mm, "how-to/let-the-agent-call-other-agents.md")
    assert "You know Linux well" in model.requests[-1].system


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
