"""`allow` rules, and approvals that last for the session."""

import asyncio
import random
import shlex
import subprocess

import pytest

from mmd.config.values import AllowRule
from mmd.tools.base import Action
from mmd.tools.rules import allows
from mmd.tools.shell import plain_commands
from tests.support.docs import examples
from tests.support.tool_user import ToolUser

PATTERNS = ["git diff *", "ls *", "head -5", "printf *", "test *", "make * --dry-run"]
FITTING = [
    "git diff",
    "git  diff\t--stat HEAD~1 @{u} -- '*.py' \"é è\" a\\ b",
    "git diff 2>&1 | head -5",
    "ls *.py && ls ~ || ls; ls &\nls 2>/dev/null\n",
    "ls \\\n  -l",
    "ls '$(x); `y` > z'",
    "printf '%s\\n' a",
    "make all --dry-run",
]
NOT_FITTING = [
    *("git difftool", "git 'diff x'", "git -c a=b diff", "head -5 a", "make a\\ --dry-run", " "),
    *("ls; x", "ls && x", "ls | x", "ls & x", "ls\nx", "ls\n\\x", "ls\\\nx", "ls\rx", "ls\r\nls"),
    *("ls $(x)", 'ls "$(x)"', "ls `x`", 'ls "`x`"', "ls <(x)", "ls $A", "ls ${A:=b}", "ls $((1))"),
    *("ls $[1]", "ls $'a'", "ls {a,b}", "A=b ls", "A=b; ls", "export A=b; ls", "ls() { x; }; ls"),
    *("ls > f", "ls >> f", "ls &> f", "ls >& f", "ls 2>f", "ls < f", "ls <> f", "ls >| f", ">f ls"),
    *("ls >/dev/nullx", "ls >/dev/null/../f", "ls {fd}>&1", "ls <<< a", "ls <<E\n$(x)\nE"),
    *("(ls)", "{ ls; }", "! ls", "if ls; then ls; fi", "ls 'a", "make a # --dry-run"),
    *("printf -v PATH .; ls", "printf -v 'a[$(x)]' b", "test -v 'a[$(x)]'", "ls " + "a" * 20_000),
]


def fits(line):
    rules = [AllowRule("bash", pattern) for pattern in PATTERNS]
    return asyncio.run(allows(rules, "bash", Action(line, "execute", None, line)))


@pytest.mark.parametrize("line", FITTING)
def test_a_line_of_allowed_commands_fits(line):
    assert fits(line)


@pytest.mark.parametrize("line", NOT_FITTING, ids=lambda line: line[:30])
def test_any_other_line_does_not(line):
    assert not fits(line)


PIECES = [" "] * 12 + ["ok"] * 6 + ["; ok ", " && ok ", " | ok ", "\nok ", "'a b'", '"a b"'] * 2
PIECES += [*"'\"\\\n\r\t;&|<>()$`#!={},-12é\xa0", "no", "\\\n", " 2>&1", " >/dev/null", "$(no)"]
PIECES += ["`no`", "\\;", '\\"', "\\\\", "{}", "a=", "${", "$'", "''", '""', "==", "=~", "time"]
RECORDER = """
PATH=/nowhere; HOME="~"; exec 9>>../log
ok() { local IFS=$'\\1'; printf '%s\\0' "ok${1+$IFS}$*" >&9; }
command_not_found_handle() { printf 'other\\0' >&9; }
"""


def random_lines(seed):
    dice = random.Random(seed)
    while True:
        yield "ok" + "".join(dice.choices(PIECES, k=dice.randint(1, 9)))


def check_against_bash(tmp_path, seed, count):
    """Of random lines said to run only `ok`, bash runs exactly that, and makes no file."""
    folder, log = tmp_path / "empty", tmp_path / "log"
    folder.mkdir(exist_ok=True)
    for line in random_lines(seed):
        commands = plain_commands(line)
        if not commands or any(words[0] != "ok" for words in commands):
            continue
        log.write_bytes(b"")
        script = f"{RECORDER}eval {shlex.quote(line)}; wait"
        subprocess.run(["bash", "-c", script], cwd=folder, env={}, input=b"", capture_output=True)
        ran = [record.split("\1") for record in log.read_bytes().decode().split("\0")[:-1]]
        assert all(words in commands for words in ran), line
        assert not list(folder.iterdir()), line
        if not (count := count - bool(ran)):
            return


def test_the_parser_agrees_with_bash(tmp_path):
    check_against_bash(tmp_path, seed=1, count=400)


def test_rules_spare_only_their_calls(mm, model):
    mm.write("src/a", "1")
    mm.write("b", "1")
    (mm.cwd / "src/link").symlink_to("../b")
    use = ToolUser(mm, model, mm.agent(allow=["bash(echo *)", "edit(src/*)", "write", "read(*)"]))
    use.answer("no")
    assert not use.must_ask("bash", command="echo a && echo b")
    assert use.must_ask("bash", command="echo a > made")
    assert not use.must_ask("edit", path="src/a", old="1", new="2")
    assert use.must_ask("edit", path="src/../b", old="1", new="2")
    assert use.must_ask("edit", path="src/link", old="1", new="2")
    assert not use.must_ask("write", path="c", content="3")
    assert use.must_ask("read", path="../outside")
    assert [mm.read(name) for name in ("src/a", "b", "c")] == ["2", "1", "3"]
    assert not (mm.cwd / "made").exists()


def test_an_approval_for_the_session_covers_what_it_says(mm, model):
    use = ToolUser(mm, model, mm.agent())
    use.answer("session")
    assert use.must_ask("bash", command="echo * > $(echo f)")
    assert not use.must_ask("bash", command="echo * > $(echo f)")
    assert use.must_ask("bash", command="echo other > $(echo f)")
    assert use.must_ask("write", path="a", content="1")
    assert not use.must_ask("write", path="sub/b", content="1")
    assert use.must_ask("write", path="../*", content="1")
    assert not use.must_ask("write", path="../*", content="2")
    assert use.must_ask("write", path="../c", content="1")
    options = [approval["options"][1]["name"] for approval in use.approvals]
    assert "this exact command" in options[0]
    assert "in the project" in options[2]


def test_the_example_in_the_docs(mm, model):
    agent = mm.agent()
    mm.write(agent, mm.read(agent) + examples("reference/tools.md", "yaml")[0])
    use = ToolUser(mm, model, agent)
    assert not use.must_ask("bash", command="git diff --stat")
    use.answer("no")
    assert use.must_ask("bash", command="git status")
