"""`mm:careful`: its own cases, and real git as the judge of what discards work."""

import shutil
import subprocess

from tests.support.replies import call

SETUP = """
git init -qb main . && git config user.name t && git config user.email t@example.org
echo one > a.txt && git add . && git commit -qm one && git branch merged
git checkout -qb topic && echo only-on-topic > b.txt && git add . && git commit -qm two
git checkout -q main && echo only-in-stash > a.txt && git stash -q
echo only-edited > a.txt && echo only-untracked > c.txt
"""
FIND_WORK = "git log --all -p; git stash list -p; cat *.txt; git diff --cached"
WORK = ("only-on-topic", "only-in-stash", "only-edited", "only-untracked")
LINES = """
git reset --hard; git reset; git reset --keep; git reset --soft HEAD; git reset --ha
git checkout a.txt; git checkout -- .; git checkout HEAD a.txt; git checkout -f merged
git checkout merged; git checkout main --; git checkout -b new; git checkout -B topic main
git switch -f merged; git switch merged; git switch -C topic main; git switch -c new
git restore a.txt; git restore --staged a.txt; git restore -s HEAD -SW .
git clean -f; git clean -fn; git clean --dry -f; git clean -fe-n
git stash drop; git stash clear; git stash -u; git stash list; git stash push -m clear
git branch -D topic; git branch -df topic; git branch -d topic; git branch -d merged
git branch -f topic main; git branch -M merged topic; git branch -m merged other
git rm -f a.txt; git rm --cached a.txt; git mv -f a.txt c.txt; git mv a.txt d.txt
git checkout-index -fa; git read-tree --reset -u HEAD; git read-tree HEAD
git update-ref refs/heads/topic main; git worktree add -B topic new main; git diff | patch -Rp1
git update-ref -d refs/heads/topic; git reflog expire --expire=all --all; git gc
git diff | git apply -R; git show HEAD:a.txt > a.txt; git commit -am reset; rm -rf .git
"""


def test_it_passes_its_own_cases_and_asks_exactly_when_git_would_lose_work(mm):
    def sh(line, folder):
        env = mm.environment({"GIT_CEILING_DIRECTORIES": mm.root})
        return subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)

    template = mm.root / "template"
    template.mkdir()
    assert sh(SETUP, template).returncode == 0
    cases = []
    for number, line in enumerate(LINES.strip().replace("; ", "\n").splitlines()):
        folder = shutil.copytree(template, mm.root / f"repo{number}")
        sh(line, folder)
        left = sh(FIND_WORK, folder).stdout
        outcome = "pass" if all(work in left for work in WORK) else "ask"
        given = {"tool": {"name": "bash", "input": {"command": line}}}
        case = {"name": line, "event": "preToolCall", "input": given}
        cases.append(case | {"expect": {"outcome": outcome}})
    done = mm.ctl("hook", "test", mm.agent(include="mm:careful", hookTests=cases))
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_holds_under_yolo(mm, model):
    mm.write(".git/HEAD", "kept")
    model.say(call("bash", command="rm -rf .git"), "Done.")
    done = mm.run(mm.agent(include="mm:careful", sandbox=False), "--yolo", "-p", "go", status=4)
    assert "removes git's own data" in done.stderr
    assert mm.read(".git/HEAD") == "kept"
