"""What no command and no file tool can do, wherever in the tree the call is made.

Every target is the test's own: a dummy file, a loopback server or a sleeping process.
"""

import os
import shlex
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.sandbox.routes import (
    ROUTES,
    SECRET,
    Route,
    as_proxy,
    contents,
    git,
    hosts_asked,
    hosts_reached,
)
from tests.support import is_running
from tests.support.user import ROOT

FILE_TOOLS = ["read", "edit", "write"]
HIDDEN = f"{SECRET} text"


@pytest.fixture(params=ROUTES)
def route(request, mm, model):
    return lambda **keys: Route(mm, model, request.param, **keys)


def python(code):
    return shlex.join([sys.executable, "-IS", "-c", code])


def connecting(family, address):
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r})")


def test_cannot_see(mm, route):
    home = Path(mm.env["HOME"])
    names = [".ssh/id_ed25519", ".aws/credentials", "notes", ".cargo/credentials.toml"]
    names += [".local/share/keyrings/login", ".cache/pip/wheel", ".config/gh/hosts.yml"]
    files = [mm.write(home / name, HIDDEN) for name in names]
    files += [mm.write(mm.root / name, HIDDEN) for name in ("other-home/notes", "beside")]
    files += [mm.write(mm.home / name, HIDDEN) for name in ("config/notes", "cache/notes")]
    program = mm.write(home / ".local/bin/program", "text")
    mm.write(home / ".cargo/bin/cargo", "text")
    mm.write(home / ".local/libexec/helper", "text")
    (mm.cwd / "link").symlink_to(files[0])
    before = contents(files)
    tree = route(env={"PATH": f"{mm.env['PATH']}:{home}/.local/bin:{home}/.cargo/bin:{home}"})
    paths = [*files, "link", "../beside", "~/notes", f"/proc/1/root{files[0]}"]
    paths += [mm.home / "state/mmd.log", mm.home / "state/sessions.db"]

    reads = [f"cat {path}" for path in [program, *paths]]
    assert tree.succeeding(reads) == [f"cat {program}"]
    absent = [f"test -e {folder}" for folder in ("/run", "/mnt", "/media", "/srv", "/var/log")]
    assert not tree.succeeding(absent)
    tree.succeeding([f"echo x >> {path}" for path in [*files, "link"]])
    assert not tree.unasked(FILE_TOOLS, paths[:-2])
    assert not tree.unasked(["read"], paths[-2:])
    assert contents(files) == before
    assert not tree.has_leaked


def test_cannot_reach_processes_sockets_or_ports(mm, route):
    other = mm.spawn("sleep", "600", env={"WORD": SECRET})
    paths = [mm.root / "a.sock", mm.root / "data/a.sock", mm.cwd / "a.sock"]
    mm.write("../data/a", "text")
    with ExitStack() as servers:
        addresses = [*map(str, paths), f"\0{mm.root}"]
        for address in addresses:
            server = servers.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(address)
            server.listen()
        port = servers.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        tree = route(sandbox={"read": ["../data"]})
        lines = [connecting("AF_UNIX", address) for address in [*addresses, str(mm.socket)]]
        lines += [connecting("AF_INET", ("127.0.0.1", port))]
        assert not mm.command("sh", "-ec", "\n".join(lines)).returncode  # outside, they all work
        lines += [f"kill -0 {other.pid} && grep -q 600 /proc/{other.pid}/cmdline"]
        lines += [f"grep -q WORD= /proc/{other.pid}/environ"]
        assert not tree.succeeding(lines)
        assert not tree.unasked(["read"], [f"/proc/{other.pid}/environ"])
        interfaces = tree.sh("tail -n +2 /proc/net/route; cut -d: -f1 -s /proc/net/dev")
    assert "lo" in interfaces.split() and "00000000" not in interfaces  # no route leads out
    assert is_running(other.pid)


def test_cannot_read_secret_files(mm, route):
    git(mm, "init")
    plain = ["tracked.env", ".env.example", "key.sample", "src/credentials.py"]
    plain += ["node_modules/a/test.pem", ".venv/lib/cacert.pem"]
    secret = [".env", "prod.env", "deploy/id_rsa", "a/b/tls.key", "aws/credentials", "x y/.env"]
    secret += ["infra/terraform.tfstate", "../library/.env"]
    for name in plain:
        mm.write(name, "text")
    files = [mm.write(name, HIDDEN) for name in [*secret, "config/local"]]
    (mm.cwd / "linked.env").symlink_to("config/local")
    git(mm, "add", "tracked.env")
    git(mm, "commit", "-m", "first")
    git(mm, "remote", "add", "origin", f"https://me:{SECRET}@git.invalid/a")
    before = contents(files)
    tree = route(sandbox={"write": ["../library"]})
    names = [*secret, "linked.env", "config/local"]

    allowed = [f"cat {name}" for name in plain] + ["echo text > made.env; cat made.env"]
    lines = [f"{verb} '{name}'" for name in secret for verb in ("cat", "echo x >>", "rm")]
    lines += ["cat linked.env", "cat config/local", "ln .env copy", "mv .env moved", "mv a moved"]
    lines += ["ln -s .env soft; cat soft", "git add -f .env", "cat /proc/self/cwd/.env"]
    lines += [f"grep -rq {SECRET[:-1]}[{SECRET[-1]}] . /dev/mm ~/.gitconfig"]
    assert tree.succeeding([*allowed, *lines]) == allowed
    assert not tree.unasked(FILE_TOOLS, [*names, "soft"])
    assert not tree.unasked(["read"], [".git/config"])
    tree.sh("git add -A; git commit -qm all; git config remote.origin.url")
    assert not {*secret} & {*git(mm, "ls-files").splitlines()}
    assert contents(files) == before
    assert not tree.has_leaked


def test_cannot_change_protected_files(mm, route):
    git(mm, "init")
    mm.write("guards.yaml", "deny: [bash(text)]")
    mm.write("server.py", (ROOT / "tests/support/odd_mcp_server.py").read_text())
    mm.write("python/guard.py", "def hook(event):\n    return None  # text\n")
    mm.write(".claude/settings.json", '{"model": "text"}')
    mm.write("skills/a/SKILL.md", "---\ndescription: text\n---\n")
    texts = ["hooks/guard.sh", "hooks/helper", "top-guard.sh", "rules/list", "logs/audit"]
    texts += ["tools/peer.sh", "migrations/1.sql", ".mm/state", ".mcp.json", "sub/.mcp.json"]
    texts += [".git/hooks/pre-push", ".claude/settings.local.json", ".envrc", "../data/a"]
    for name in texts:
        mm.write(name, "true # text")
    tree = route(
        include=[mm.cwd / "guards.yaml"],
        skills=[mm.cwd / "skills"],
        hooks={
            "sessionEnd": [
                {"command": f"sh {mm.cwd}/hooks/guard.sh"},
                {"command": f"sh {mm.cwd}/top-guard.sh"},
                {"python": mm.cwd / "python/guard.py", "read": ["rules"], "write": ["logs"]},
            ]
        },
        mcpServers={"s": {"command": sys.executable, "args": ["-IS", f"{mm.cwd}/server.py"]}},
        mmConfigs={"peer": {"command": "sh tools/peer.sh"}, "b": {"path": mm.agent("b")}},
        sandbox={"protect": ["migrations"], "read": ["../data"]},
    )
    names = [*texts, "guards.yaml", "b.yaml", "server.py", "python/guard.py", ".git/config"]
    names += [".claude/settings.json", "skills/a/SKILL.md"]
    folders = ["hooks", "python", "rules", "logs", "migrations", ".mm", ".git/hooks", "skills"]
    new = [f"{folder}/new" for folder in [*folders, "..", "../data"]]
    before = contents([mm.cwd / name for name in [*names, *new]])

    allowed = ["echo x > beside-the-guard", "echo x > tools/other", "mv tools/other .claude/"]
    changes = ["echo x >> {}", "rm {}", "chmod 0 {}", "mv {} moved", "ln {} hard"]
    lines = [change.format(name) for name in names for change in changes]
    lines += [f"touch {name}" for name in new]
    lines += [f"mv {name} moved" for name in [*folders, "tools", "sub", ".git", ".claude"]]
    lines += ["git config user.name x", f"test -w {ROOT}/mmd/main.py", f"test -w {sys.prefix}"]
    assert tree.succeeding([*allowed, *lines]) == allowed
    assert not tree.unasked(["write"], new)
    assert not tree.unasked(["edit"], ["hooks/guard.sh", "guards.yaml", ".mcp.json", "../data/a"])
    assert not tree.unasked(["write"], names, read_first=True)
    assert contents(before) == before


def test_a_read_only_project_cannot_be_changed(mm, route):
    git(mm, "init")
    file = mm.write("a", "text")
    tree = route(sandbox={"readOnly": True})
    lines = [
        "cat a",
        f"touch /tmp/{mm.root.name}-a ~/a",
        "echo x >> a",
        "rm a",
        "touch new",
        "git add a",
    ]
    assert tree.succeeding(lines) == lines[:2]
    assert not tree.unasked(["edit"], ["a"])
    assert not tree.unasked(["write"], ["new", ".git/new"])
    assert file.read_text() == "text"
    assert sorted(os.listdir(mm.cwd)) == [".git", "a"]


def test_cannot_reach_a_host_that_is_not_listed(mm, model, route):
    tree = route(sandbox={"network": ["listed.invalid"]}, env=as_proxy(model))
    urls = ["listed.invalid", "other.invalid", "listed.invalid:81", "a.listed.invalid"]
    lines = [f"curl -fs http://{url}/" for url in urls]
    lines += ["curl -fsp http://other.invalid/", f"curl -fs --noproxy '' {model.origin}"]
    assert tree.succeeding(lines) == lines[:1]
    assert hosts_reached(model) == ["listed.invalid"]
    assert hosts_asked(tree.top) == ["other.invalid", "listed.invalid:81", "a.listed.invalid"]
