"""Git works in the sandbox, and sees what the user's git sees."""

import pytest

from tests.sandbox.working import home, make_repository, needs, outside
from tests.support import http_error

pytestmark = needs("git")

STATUS = "git status --porcelain --untracked-files=all"
A_DAY_OF_WORK = """
    git switch -qc topic
    echo two > b.txt; git add -A; git commit -qm second
    git switch -q -
    echo three > c.txt; git add -A; git commit -qm third
    git switch -q topic; git rebase -q @{-1}
    echo draft > draft.txt; echo more >> b.txt
    git stash -qu; test ! -e draft.txt; git stash pop -q
    git mv c.txt d.txt; git commit -qam fourth
    git tag v1; git gc -q; git clean -qfd
"""


@pytest.fixture(params=["top", "subfolder", "worktree"])
def place(request, mm):
    """A repository with a secret and protected files. `mm.cwd` moves to this place in it."""
    mm.write(".mcp.json", "{}")
    mm.write("src/deep/.envrc", "")
    make_repository(mm)
    if request.param == "worktree":
        outside(mm, "git worktree add -q ../linked")
    mm.cwd = {"subfolder": mm.cwd / "src", "worktree": mm.root / "linked"}.get(
        request.param, mm.cwd
    )
    mm.write(".env", "KEY=dummy")


def test_commit_branch_rebase_and_stash(mm, place, worker):
    session = worker(hooks={"preToolCall": [mm.hook("guard")]})
    session.ok(A_DAY_OF_WORK)
    assert outside(mm, "git log --format=%s").split() == ["fourth", "second", "third", "first"]
    assert outside(mm, "git log -1 --format=%an") == "Test User"
    assert outside(mm, "git status --short") == "?? .env"
    assert mm.read(".env") == "KEY=dummy"
    assert "sandbox" not in session.notices


def test_status_shows_nothing_that_the_users_would_not(mm, place, worker):
    mm.write(home(mm) / ".config/git/ignore", "*.scratch\n")
    for name in ("notes.scratch", "new.txt", "keys/id_rsa", "odd [name].env"):
        mm.write(name, "text")
    inside = set(worker().ok(STATUS).splitlines())
    assert inside <= set(outside(mm, STATUS).splitlines())
    assert [line.rpartition("/")[2].removeprefix("?? ") for line in inside] == ["new.txt"]


def test_a_tracked_file_with_a_secrets_name_is_neither_hidden_nor_changed(mm, worker):
    mm.write("test.env", "MODE=test\n")
    make_repository(mm)
    assert worker().ok(f"{STATUS}; cat test.env") == "MODE=test"


def test_files_move_across_the_folders_that_hold_protected_ones(mm, worker):
    mm.write("src/deep/.envrc", "")
    make_repository(mm)
    worker().ok("git mv src/a.txt src/deep/; git mv src/deep/a.txt .; git commit -qm moved")
    assert mm.read("a.txt") == "one\n"


def test_the_users_git_hooks_run(mm, worker):
    make_repository(mm)
    mm.write(".git/hooks/pre-commit", "#!/bin/sh\necho checked\n").chmod(0o755)
    assert worker().ok("git commit -q --allow-empty -m second") == "checked"


def test_pruning_keeps_the_users_other_worktrees(mm, worker):
    make_repository(mm)
    outside(mm, "git worktree add -q ../linked")
    worker().ok("git worktree prune; git gc -q")
    assert outside(mm, "git -C ../linked branch --show-current") == "linked"


def test_a_command_adds_a_worktree_and_later_removes_it(mm, worker):
    make_repository(mm)
    session = worker()
    session.ok('git worktree add -qb trial "$(mktemp -d)/w"')
    session.ok("git worktree remove w; git merge -q trial")
    assert outside(mm, "git worktree list").count("\n") == 0


def test_a_submodule_is_committed_to(mm, worker):
    make_repository(mm)
    outside(
        mm,
        """
        git clone -q . ../library
        git -c protocol.file.allow=always submodule -q add ../library lib; git commit -qm lib
        """,
    )
    worker().ok("git -C lib commit -q --allow-empty -m inner; git commit -qam bump")
    assert outside(mm, f"{STATUS}; git -C lib log -1 --format=%s") == "inner"


@pytest.mark.parametrize(
    "line",
    ["git remote add origin /nowhere", "git branch -m renamed", "git switch -c new --track main"],
)
def test_what_writes_gits_configuration_is_explained(mm, worker, line):
    make_repository(mm)
    before = mm.read(".git/config")
    session = worker()
    result = session.sh(line)
    assert "git's configuration is protected" in result and "outside: true" in result
    assert "git's configuration is protected" in session.notices
    assert mm.read(".git/config") == before
    assert not (mm.cwd / ".git/config.lock").exists()


def test_a_checkout_that_stops_at_a_protected_file_is_told(mm, worker):
    mm.write(".mcp.json", "{}")
    make_repository(mm)
    outside(mm, "git switch -qc other; echo '[]' > .mcp.json; git commit -qam x; git switch -q -")
    assert "may be half done" in worker().sh("git switch other")


def test_a_checkout_that_adds_a_protected_file_warns_against_committing_its_loss(mm, worker):
    make_repository(mm)
    outside(mm, "git switch -qc other; touch .envrc; git add -A; git commit -qm x; git switch -q -")
    result = worker().sh("git switch other")
    assert "set aside" in result and "do not commit that change" in result


def test_a_fetch_that_needs_a_password_is_explained(mm, model, worker):
    model.pages["/private/info/refs"] = http_error(401)
    remote = model.origin.replace("127.0.0.1", "localhost")
    session = worker(sandbox={"network": [remote.removeprefix("http://")]})
    assert "stored credentials" in session.sh(f"git ls-remote {remote}/private")


def test_a_new_repository_is_reported_and_then_protected(mm, worker):
    session = worker()
    assert "became a git repository" in session.sh("git init -q && git config user.name First")
    assert "protected" in session.sh("git config user.name Second")
    assert outside(mm, "git config user.name") == "First"


def test_settings_are_kept_with_their_includes_and_without_credentials(mm, worker):
    make_repository(mm)
    outside(
        mm,
        """
        git config --global credential.helper store
        git config --global include.path '~/more'
        git config --file ~/more alias.hi '!echo "hello; there"'
        git config --file ~/more http.extraHeader 'Authorization: dummy-header'
        git remote add origin https://me:dummy-password@example.org/x.git
        """,
    )
    shown = worker().ok("git hi; git config -l --global --includes; git config -l --local")
    assert shown.startswith("hello; there") and "https://example.org/x.git" in shown
    assert "dummy" not in shown and "credential" not in shown


@needs("ssh-keygen")
def test_no_commit_is_made_unsigned_in_silence(mm, worker):
    make_repository(mm)
    outside(
        mm,
        """
        mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
        git config --global gpg.format ssh
        git config --global user.signingKey ~/.ssh/key
        git config --global commit.gpgSign true
        """,
    )
    commit = "git commit --allow-empty -m second"
    session = worker()
    assert "Do not turn signing off" in session.sh(commit)
    assert 'outside: ["git commit *"]' in session.notices
    assert outside(mm, "git log --format=%s") == "first"
    session.sh(f"{commit} --no-gpg-sign")
    assert "turned signing off" in session.notices

    worker(sandbox={"outside": ["git commit *"]}).sh(commit)
    assert "BEGIN SSH SIGNATURE" in outside(mm, "git cat-file commit HEAD")


@needs("gpg")
def test_signing_with_gpg_is_explained_too(mm, worker):
    make_repository(mm)
    outside(mm, "git config commit.gpgSign true")
    assert "git could not sign" in worker().sh("git commit --allow-empty -m second")
