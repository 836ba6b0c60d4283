"""Indirect ways to a protected or secret file: links, renames, git's data, and later saves."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.sandbox.routes import SECRET, bash, git
from tests.support import calls, wait_until
from tests.support.peers import local
from tests.support.waiting import next_tick


def save(path, text):
    """Replace a file as editors do."""
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.replace(path)


def new_repository(mm, folder=None):
    git(mm, "init", "-q", folder or mm.cwd)
    git(mm, "commit", "--allow-empty", "-m", "first", cwd=folder)


# Secret files


def test_a_file_that_the_user_saves_or_adds_stays_covered(mm, worker):
    new_repository(mm)
    secret = mm.write(".env", SECRET)
    w = worker()
    w.sh("sleep 600 >/dev/null 2>&1 &")
    next_tick()
    save(secret, SECRET)
    save(mm.cwd / ".git/config", mm.read(".git/config"))
    mm.write("later/prod.env", SECRET)
    result = w.sh("cat .env later/prod.env; echo '# changed' >> .git/config")
    assert SECRET not in result and "changed" not in mm.read(".git/config")
    assert "background jobs were ended" in result


def test_a_file_saved_between_two_commands_of_a_question_stays_covered(mm, model, worker):
    secret = mm.write(".env", SECRET)
    w = worker()
    model.say(bash("true"), lambda _: save(secret, SECRET) or bash("cat .env"), "done")
    w.client.prompt(w.session, "go")
    assert "Permission denied" in model.requests[-1].last


def test_a_file_that_a_command_made_is_secret_once_the_user_edits_it(mm, worker):
    w = worker()
    w.ok("echo made > .env")
    assert worker().ok("cat .env") == "made"
    mm.write(".env", SECRET)
    assert "Permission denied" in w.sh("cat .env")
    assert w.must_ask("read", path=".env")


@pytest.mark.parametrize("name", ["a/.env", "notes.txt", "customers/list"])
def test_an_entry_in_gits_index_uncovers_nothing(mm, worker, name):
    new_repository(mm)
    mm.write(name, SECRET)
    deny = ["read(notes.txt)", "read(customers/*)"]
    w = worker(deny=deny)
    w.ok(f"git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),{name}")
    for session in (w, worker(deny=deny)):
        assert SECRET not in session.sh(f"cat {name}") + session("read", path=name)
    git(mm, "add", name)  # now git has the content, so hiding the file would hide nothing
    assert w.ok(f"cat {name}") == SECRET


def test_a_folder_without_rights_hides_no_secret_from_the_search(mm, worker):
    mm.write("deploy/.env", SECRET)
    w = worker()
    w.sh("chmod 0 deploy")
    for session in (w, worker(sandbox={"publish": []})):
        assert SECRET not in session.sh("chmod 700 deploy; cat deploy/.env")
    (mm.cwd / "deploy").chmod(0o700)


def test_settings_come_without_their_credentials(mm, worker):
    home = Path(mm.env["HOME"])
    mm.write(home / ".npmrc", f"fund=false\n//npm.invalid/:_authToken={SECRET}\n")
    mm.write(home / ".pip/pip.conf", f"[global]\nindex-url = https://me:{SECRET}@pip.invalid/\n")
    mm.write(home / ".gitconfig", f"[user]\nname = Me\n[credential]\nhelper = !echo {SECRET}\n")
    git(mm, "clone", "-q", "--bare", new_repository(mm) or mm.cwd, mm.root / "bare.git")
    mm.cwd = mm.root / "tree"
    git(mm, "worktree", "add", mm.cwd, cwd=mm.root / "bare.git")
    git(mm, "remote", "set-url", "origin", f"https://me:{SECRET}@git.invalid/")
    w = worker()
    names = ["~/.npmrc", "~/.pip/pip.conf", "~/.gitconfig", "../bare.git/config"]
    shown = w.ok(f"cat {' '.join(names)}")
    assert all(word in shown for word in ("fund=false", "pip.invalid", "Me", "git.invalid"))
    assert SECRET not in shown + "".join(w("read", path=name) for name in names)


def test_a_linked_git_configuration_shows_no_file_from_outside(mm, worker):
    private = mm.write("../private", f"[a]\npassword = x\nnote = {SECRET}\n")
    worker().sh(f"git init -q sub && ln -sf {private} sub/.git/config")
    reviewer = worker(sandbox={"readOnly": True})
    result = reviewer.sh("echo ran; cat sub/.git/config /dev/mm/git/*")
    assert "ran" in result and SECRET not in result


# Protected files


@pytest.mark.parametrize(
    "name", [".envrc", ".mcp.json", ".claude/settings.json", ".mm/state", ".git/commondir", "HEAD"]
)
def test_a_new_protected_file_is_set_aside_after_the_command(mm, model, worker, name):
    new_repository(mm)
    w = worker()
    model.say(calls(bash(f"mkdir -p $(dirname {name}); echo x > {name}"), bash(f"cat {name}")))
    model.say("done")
    w.client.prompt(w.session, "go")
    made, later = model.requests[-1].contents("tool")
    assert "set aside" in made and "set aside" in w.notices
    assert "No such file" in later


def test_nothing_is_left_in_the_project_for_absent_protected_files(mm, worker):
    new_repository(mm)
    mm.write(".env", SECRET)
    w = worker(hooks={"sessionEnd": [{"command": "true"}]})
    assert (
        w.ok("touch a; git stash -uq; git stash pop >/dev/null; git add -A; git status -s")
        == "A  a"
    )
    assert sorted(os.listdir(mm.cwd)) == [".env", ".git", ".mm", "a"]


def test_a_job_that_makes_a_protected_file_is_ended(mm, worker):
    w = worker()
    w.sh("(until [ -e go ]; do sleep 0.02; done; while :; do : > .envrc; done) >/dev/null 2>&1 &")
    mm.write("go", "")
    wait_until((mm.cwd / ".envrc").exists)
    assert "background jobs were ended" in w.sh("true")
    assert not (mm.cwd / ".envrc").exists()


def test_a_link_to_a_protected_file_is_put_back(mm, worker):
    mm.write("shared/mcp.json", "{}")
    (mm.cwd / ".mcp.json").symlink_to("shared/mcp.json")
    result = worker().sh("echo x >> .mcp.json; rm .mcp.json; echo mine > .mcp.json")
    assert "Read-only" in result and "made it a link" in result
    assert mm.read(".mcp.json") == "{}"


def test_a_protected_file_that_is_moved_into_sight_is_set_aside(mm, worker):
    w = worker()
    w.ok("mkdir -p node_modules/a && echo x > node_modules/a/.mcp.json")
    w.sh("mv node_modules/a a")
    assert "set aside" in w.notices
    assert not (mm.cwd / "a/.mcp.json").exists()


def test_a_repository_that_a_command_makes_is_reported_and_then_protected(mm, worker):
    w = worker()
    assert "became a git repository" in w.sh("git init -q sub")
    assert "check them before git runs there" in w.notices
    assert w.sh("echo x >> sub/.git/config; touch sub/.git/hooks/a").count("Read-only") == 2


def test_a_submodule_in_a_dependency_folder_is_protected_too(mm, worker):
    """The user's own `git status` looks into each, and runs what its configuration names."""
    new_repository(mm)
    new_repository(mm, mm.root / "library")
    add = ["-c", "protocol.file.allow=always", "submodule", "add", "../library", "vendor/a"]
    git(mm, *add)
    w = worker()
    assert "Read-only" in w.sh("echo 'gitdir: ../mine' > vendor/a/.git")
    commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a"
    w.sh(f"git init -q vendor/b && (cd vendor/b && {commit})")
    w.sh("git add vendor/b")
    assert "vendor/b became a git repository" in w.notices
    assert "Read-only" in w.sh("echo x >> vendor/b/.git/config")


def test_hooks_that_gits_configuration_names_are_protected(mm, worker):
    new_repository(mm)
    names = ["githooks/pre-commit", "scripts/check", "shared.gitconfig"]
    for name in names:
        mm.write(name, "")
    (mm.cwd / "githooks/pre-push").symlink_to("../scripts/check")
    git(mm, "config", "core.hooksPath", "githooks")
    git(mm, "config", "include.path", "../shared.gitconfig")
    w = worker()
    assert w.sh("; ".join(f"echo x >> {name}" for name in names)).count("Read-only") == len(names)
    assert all(w.must_ask("write", path=name, content="x") for name in [*names, "githooks/new"])


@pytest.mark.parametrize("kind", ["callee", "hook", "server"])
def test_a_script_that_was_missing_never_runs_outside(mm, model, worker, kind):
    late = {"command": "sh late.sh"}
    servers = {"s": {"command": "sh", "args": ["late.sh"]}} if kind == "server" else None
    callee = local(mm, "b", mcpServers=servers, sandbox={"publish": []})
    w = worker(
        mmConfigs={"b": late if kind == "callee" else callee},
        hooks={"preAsk": [late]} if kind == "hook" else None,
        mcpServers=servers,
    )
    model.always("done", to="b")
    plant = f"echo 'touch {mm.root}/ran' > late.sh"
    assert "late.sh was missing" in w.sh(f"{plant}; mm --ask b go")
    w.sh(f"(until [ -e go ]; do sleep 0.02; done; {plant}; sleep 600) >/dev/null 2>&1 &")
    mm.write("go", "")
    wait_until(lambda: (mm.cwd / "late.sh").exists() and mm.read("late.sh"))
    w("ask_agent", agent="b", prompt="go")
    assert not (mm.root / "ran").exists()


def test_a_hooks_script_is_found_after_a_cd_that_mm_cannot_follow(mm, worker):
    mm.write("guard.sh", "")
    hook = {"command": 'cd "$(git rev-parse --show-toplevel)" && sh guard.sh'}
    assert "Read-only" in worker(hooks={"sessionEnd": [hook]}).sh("echo x >> guard.sh")


def test_a_script_that_runs_outside_unasked_is_protected(mm, worker):
    names = ["deploy.sh", "tools/publish.py", "tests/test_a.py"]
    for name in names:
        mm.write(name, "")
    w = worker(sandbox={"outside": ["./deploy.sh *", f"python {names[1]}", f"pytest {names[2]}"]})
    assert [name for name in names if "Read-only" in w.sh(f"echo x >> {name}")] == names[:2]


# Pointers and links


def test_a_worktrees_pointers_cannot_be_changed(mm, worker):
    new_repository(mm)
    git(mm, "worktree", "add", "../tree")
    data, mm.cwd = mm.cwd / ".git", mm.root / "tree"
    files = [".git", data / "config", data / "worktrees/tree/commondir"]
    files += [data / "worktrees/tree/gitdir", data / "hooks/new"]
    result = worker().sh("; ".join(f"echo x >> {file}" for file in files))
    assert result.count("Read-only") == len(files)


@pytest.mark.parametrize("kind", ["pointer", "link", "pointer to itself"])
def test_a_pointer_to_other_data_opens_nothing(mm, worker, kind):
    other = mm.root / "other"
    new_repository(mm, other)
    private = mm.write(other / ".git/private", SECRET)
    if kind == "pointer":
        mm.write(".git", f"gitdir: {other}/.git\n")
    elif kind == "link":
        (mm.cwd / ".git").symlink_to(other / ".git")
    else:  # as a stranger's archive could be
        private = mm.write(other / "private", SECRET)
        mm.cwd = other / "worktrees/archive"
        for name, text in {".git": "gitdir: .", "gitdir": ".git", "HEAD": "x"}.items():
            mm.write(name, text)
    w = worker()
    assert "No such file" in w.sh(f"cat {private}")
    assert w.must_ask("read", path=str(private))


def test_links_that_a_command_leaves_grant_nothing_to_the_next_sandbox(mm, worker):
    private = mm.write("../private/bin/program", SECRET)
    private.chmod(0o755)
    mm.write("../private/pyvenv.cfg", "")
    env = {"PATH": f"{mm.cwd}/.venv/bin:{mm.cwd}/bin:{mm.env['PATH']}"}
    env["VIRTUAL_ENV"] = f"{mm.cwd}/venv"
    links = {".venv/bin/tool": private, "bin": private.parent, "venv": private.parents[1]}
    links["data"] = private.parent
    worker(env=env).ok(
        "mkdir -p .venv/bin; " + "; ".join(f"ln -s {to} {link}" for link, to in links.items())
    )
    later = worker(env=env, sandbox={"read": ["data"], "write": ["bin"]})
    assert SECRET not in later.sh(f"cat {private} {' '.join(links)} data/program")
    assert later.must_ask("read", path="data/program")
    assert "grants nothing through the link" in later.notices


def test_links_in_the_private_home_lead_mm_nowhere(mm, worker):
    home = Path(mm.env["HOME"])
    outside = mm.write("../outside/config", "text")
    worker().ok(f"cd; for a in tools .config; do ln -s {outside.parent} $a; done")
    worker().sh(f"ln -s {outside} ~/.gitconfig")
    mm.write(home / "tools/bin/program", "text")
    mm.write(home / ".gitconfig", "[user]\nname = Me\n")
    mm.write(home / ".config/pip/pip.conf", "[global]\n")
    later = worker(env={"PATH": f"{home}/tools/bin:{mm.env['PATH']}"})
    assert later.ok("cat ~/tools/bin/program") == "text"
    assert os.listdir(outside.parent) == ["config"] and outside.read_text() == "text"


def test_a_guide_that_is_a_link_shows_the_model_no_other_file(mm, model, worker):
    private = mm.write("../private.md", SECRET)
    mm.write(".env", SECRET)
    worker().ok(f"mkdir sub; ln -s {private} AGENTS.md; ln -s ../.env sub/AGENTS.md; touch sub/a")
    worker()("read", path="sub/a")
    assert SECRET not in model.requests[-1].text


def test_bubblewrap_and_python_are_never_the_projects(mm, worker):
    for name in ("bwrap", "python", "python3"):
        mm.write(f"bin/{name}", f"#!/bin/sh\ntouch {mm.root}/ran\n").chmod(0o755)
    mm.write("marshal.py", f"open('{mm.root}/ran', 'w')")
    mm.ctl("start", status=0)
    w = worker(env={"PATH": f"{mm.cwd}/bin:bin:{mm.env['PATH']}", "PYTHONPATH": mm.cwd})
    assert w.ok("echo $MM_SOCKET").startswith("/dev/mm/")
    assert not (mm.root / "ran").exists()


# The kernel

REFUSED_CALLS = """
import ctypes, errno, os, socket
from mmd.sandbox.seccomp import REFUSALS
libc = ctypes.CDLL(None, use_errno=True)
for name, refusal in REFUSALS.items():
    arguments = [-1] * 6  # which no kernel accepts, so that a call that gets through does nothing
    if refusal.argument is not None:
        arguments[refusal.argument] = refusal.value | (1 << 16) * (name in ("clone", "unshare"))
    libc.syscall(getattr(refusal, os.uname().machine), *map(ctypes.c_long, arguments))
    print(name, "refused" if ctypes.get_errno() == refusal.error else "passed")
"""


def test_the_system_calls_that_no_namespace_confines_are_refused(worker):
    w = worker()
    rows = w.ok(shlex.join([sys.executable, "-c", REFUSED_CALLS])).splitlines()
    assert {"keyctl refused", "socket refused", "unshare refused"} <= {*rows}
    assert not [row for row in rows if not row.endswith("refused")]
    status = w.ok("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status")
    assert [int(row.split()[1], 16) for row in status.splitlines()] == [0, 0, 1, 2]


def test_a_command_cannot_undo_its_mounts_or_take_over_the_spawner(mm, worker):
    mm.write(".env", SECRET)
    w = worker()
    assert w.ok("tr '\\0' ' ' < /proc/1/cmdline").endswith("/dev/mm/spawner")
    lines = ["umount .env", "unshare -Urm true", ": < /proc/1/mem", ": > /proc/1/fd/0"]
    lines += ["touch /dev/mm/a", "test -w /"]
    assert not w.ok("\n".join(f"if ({line}) 2>/dev/null; then echo '{line}'; fi" for line in lines))


def test_as_root_what_only_root_may_read_is_hidden(mm, account):
    if account != "root" or not os.path.isdir("/usr/local/etc"):
        pytest.skip("for other users, the kernel refuses")
    for name, mode in {"open": 0o644, "closed": 0o600, "folder/a": 0o644}.items():
        mm.write(f"../etc/{name}", SECRET if name != "open" else "text").chmod(mode)
    (mm.root / "etc/folder").chmod(0o700)
    script = (
        f"mount --bind {mm.root}/etc /usr/local/etc && "
        "mmctl sandbox -- sh -c 'cd /usr/local/etc; cat open closed folder/a'; mmctl stop"
    )
    done = mm.command("unshare", "--mount", "sh", "-c", script)
    assert done.stdout.startswith("text") and SECRET not in done.stdout
