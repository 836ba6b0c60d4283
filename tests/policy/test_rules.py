"""Which calls a rule matches: strictly for `allow`, widely for `deny` and `ask`."""

import os

import pytest

from mmd.config.claude_rules import convert
from mmd.config.rules import parse_rule
from mmd.errors import ConfigError
from mmd.policy.call import Call
from mmd.policy.rule_set import Folders, RuleSet
from mmd.policy.secrets import is_secret_name

FOLDERS = Folders("/nowhere/repo/app", "/nowhere/home", "/nowhere/repo")


def rules(*texts, folders=FOLDERS):
    return RuleSet([parse_rule(text, "deny", "") for text in texts], folders)


def file_call(tool, path, folders=FOLDERS):
    written = os.path.normpath(os.path.join(folders.cwd, path))
    return Call(tool, path, os.path.realpath(written), written)


def verdict(rule_set, call):
    match = rule_set.catches(call)
    return match and ("fits" if match.certain else "may")


ALLOWED = rules(
    *("bash(git diff *)", "bash(ls *)", "bash(head -5)", "bash(printf *)", "bash(test *)"),
    *("bash(make * --dry-run)", "bash(touch:*)", "bash(rm build/*)", "bash(rm *.log)"),
    *("bash(rm tmp*)", "bash(npm run test:*)", "bash(cargo t*)"),
)
COVERED = [
    *("git diff", "git  diff\t--stat HEAD~1 @{u} -- '*.py' \"é è\" a\\ b", "ls \\\n  -l"),
    *("git diff 2>&1 | head -5", "ls *.py && ls ~ || ls; ls &\nls 2>/dev/null\n"),
    *("ls '$(x); `y` > z'", "printf '%s\\n' a", "make all -j2 --dry-run", "touch", "touch a b"),
    *("rm build/x", "rm build/x build/y/z", "rm build/*", "rm a.log", "cargo test --all"),
    *("npm run test", "npm run test:unit -- a"),
]
NOT_COVERED = [
    *("git difftool", "git 'diff x'", "git -c a=b diff", "head -5 a", "make a\\ --dry-run", " "),
    *("ls; x", "ls && x", "ls | x", "ls & x", "ls\nx", "ls\n\\x", "ls\\\nx", "ls\rx", "ls\r\nls"),
    *("ls $(x)", 'ls "$(x)"', "ls `x`", 'ls "`x`"', "ls <(x)", "ls $A", "ls ${A:=b}", "ls $((1))"),
    *("ls $[1]", "ls $'a'", "ls {a,b}", "A=b ls", "A=b; ls", "export A=b; ls", "ls() { x; }; ls"),
    *("ls > f", "ls >> f", "ls &> f", "ls >& f", "ls 2>f", "ls < f", "ls <> f", "ls >| f", ">f ls"),
    *("ls >/dev/nullx", "ls >/dev/null/../f", "ls {fd}>&1", "ls <<< a", "ls <<E\n$(x)\nE"),
    *("(ls)", "{ ls; }", "! ls", "if ls; then ls; fi", "ls 'a", "make a # --dry-run"),
    *("printf -v PATH .; ls", "printf -v 'a[$(x)]' b", "test -v 'a[$(x)]'", "ls " + "a" * 20_000),
    *("./ls", "sudo ls", "touchy", "rm build/x keep.txt", "rm keep.txt a.log", "rm tmp1 keep"),
    *("rm build/../keep.txt", "rm build/.?/keep.txt", "rm ../a.log", "npm run testx", "ls {a,}"),
]


@pytest.mark.parametrize("line", COVERED + NOT_COVERED, ids=lambda line: line[:30])
def test_allow_covers_only_plain_lines_of_allowed_commands(line):
    assert ALLOWED.covers(Call("bash", line)) == (line in COVERED)


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        ("git push --force", "git -C a push origin --force", "fits"),
        ("git push --force", "git push --force-with-lease", None),
        ("git push --force", "git commit -m 'push --force'; echo git push --force", None),
        ("git push --force", "git push; rm --force a", None),
        ("git push --force-with-lease", "git push --force-with-lease=main", "fits"),
        ("git push:*", "git push", "fits"),
        ("git push *", "git pushy", None),
        ("/usr/bin/curl", "ls | ./curl -s", "fits"),
        ("sudo", "A=1 sudo ls", "fits"),
        ("mkfs*", "mkfs.ext4 disk", "fits"),
        ("rm -rf", "rm -v -f a -r", "fits"),
        ("rm -r -f", "rm -fvr a", "fits"),
        ("rm -rf", "rm -r --preserve-root a", None),
        ("rm build", "rm -r ./build/", "fits"),
        ("rm *.db", "rm a.txt data/b.db", "fits"),
        ("*--no-verify*", "cd a && git commit --no-verify -m b", "fits"),
        ("*DROP TABLE*", "psql -c 'DROP TABLE a'", "fits"),
        ("*git push*", "git -C a push", "fits"),
        ("* --force", "git commit -m 'no --force'", None),
        ("curl", '$SHELL -c "curl a"', "fits"),
        ("find -delete", "find . -depth -follow -type f", None),
        ("git push --force", "git push origin $BRANCH", "may"),
        ("git push --force", 'git push origin "topic/$NAME"', None),
        ("git push --force", 'git push "--$HOW"', "may"),
        ("git push --force", "git push --forc?", "may"),
        ("git push --force", "git add $FILE; git push", None),
        ("git push --force", "git log $RANGE; $PYTHON a.py", None),
        ("git push --force", "$(which git) push --force", "may"),
        ("git push --force", "/usr/bin/gi? push --force", "may"),
        ("git push --force", "git push --force $REMOTE", "fits"),
        ("git push --force", "ls '", "may"),
        ("git push --force", "git push --force\nls '", "fits"),
        ("git push --force", "git push $A; git push --force", "fits"),
        ("rm -rf", "rm *", None),
        ("rm -rf /", 'rm "$FILE"', None),
        ("rm -rf /", 'rm -rf "$DIR/"', "may"),
        ("rm notes.txt", "rm *.txt", "may"),
    ],
)
def test_deny_matches_any_command_with_those_words(pattern, line, expected):
    assert verdict(rules(f"bash({pattern})"), Call("bash", line)) == expected


@pytest.mark.parametrize(
    ("line", "asks"),
    [("ls 'a", False), ('ls "a', False), ("ls 'a; git push", True), ("ls `ls 'a`; ls", True)],
)
def test_an_ask_rule_passes_a_missing_last_quote_unless_the_line_names_it(line, asks):
    assert bool(rules("bash(git push)").catches(Call("bash", line), denies=False)) == asks


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        ("~/notes/*", ["/nowhere/home/notes/a/b"], ["/nowhere/home/notes2/a", "~/notes/a"]),
        ("src/**/*.py", ["src/a.py", "src/b/c/a.py"], ["a.py", "src/a.pyc", "lib/src/a.py"]),
        ("docs/", ["docs/a", "docs/b/c"], ["docs2/a"]),
        ("./docs//a.md", ["docs/a.md"], ["docs/a.mdx"]),
        ("../other/*", ["../other/a"], ["other/a"]),
        ("/nowhere/x/*.md", ["/nowhere/x/a.md"], ["a.md"]),
        ("src/*.{js,ts}", ["src/a.js", "src/a.ts"], ["src/a.py"]),
        ("pages/[id]/a.tsx", ["pages/[id]/a.tsx"], ["pages/x/a.tsx"]),
    ],
)
def test_a_path_pattern_means_what_it_seems_to(pattern, fitting, others):
    rule_set = rules(f"write({pattern})")
    for path in fitting + others:
        call = file_call("write", path)
        assert rule_set.covers(call) == bool(rule_set.catches(call)) == (path in fitting), path


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("*.lock", "/elsewhere/a.lock"), ("data/*", "../data/a"), ("data", "data/a")],
)
def test_deny_reaches_further_than_allow(pattern, path):
    rule_set, call = rules(f"read({pattern})"), file_call("read", path)
    assert rule_set.catches(call)
    assert rule_set.hides(call.path)
    assert not rule_set.covers(call)


@pytest.mark.parametrize(
    "rule", ["read(*.pem|*.key)", "edit(a, b/*)", "write(*.{a, b})", "bash(git push, git reset)"]
)
def test_a_list_inside_one_rule_is_an_error(rule):
    with pytest.raises(ConfigError, match="write one rule for each"):
        rules(rule)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [("bash(git\xa0push)", "no-break space"), ("bash(git push \u2014force)", "em dash")],
)
def test_a_typeset_command_is_an_error(rule, cause):
    with pytest.raises(ConfigError, match=cause):
        rules(rule)


def test_links(tmp_path):
    work, real = tmp_path.resolve() / "work", tmp_path.resolve() / "real"
    for folder in (work / "customers", real):
        folder.mkdir(parents=True)
    (tmp_path / "alias").symlink_to(real)
    (work / "planted").symlink_to(real)
    (work / "customers/out").symlink_to(real / "a")
    (work / "in").symlink_to("customers/b")
    folders = Folders(str(work), "/nowhere")

    def check(pattern, path):
        rule_set = rules(f"read({pattern})", folders=folders)
        call = file_call("read", path, folders)
        return rule_set.covers(call), bool(rule_set.catches(call))

    assert check(f"{tmp_path}/alias/*", "../real/a") == (True, True)
    assert check("planted/*", "planted/a") == (False, True)
    assert check(f"{work}/planted/*", "../real/a") == (False, True)
    assert check("customers/*", "customers/out") == (False, True)
    assert check("customers/*", "in") == (True, True)


@pytest.mark.parametrize(
    ("text", "tool", "subject", "expected"),
    [
        ("Bash(git push:*)", "bash", "cd a && git push -u", "fits"),
        ("Bash(curl * | sh)", "bash", "curl -s a | sh", "fits"),
        ("Bash(curl * | sh)", "bash", "curl -s a", None),
        ("Bash(*DROP TABLE*)", "bash", "psql -c 'DROP TABLE a'", "fits"),
        ("Read(.env)", "read", "a/b/.env", "fits"),
        ("Read(./secrets/**)", "read", "secrets/a/b", "fits"),
        ("Read(src/*.key)", "read", "src/a/b.key", None),
        ("Read(//etc/ssh)", "read", "/etc/ssh/a", "fits"),
        ("Read(~/.aws/)", "read", "/nowhere/home/.aws/a", "fits"),
        ("Edit(/docs/*.md)", "write", "/nowhere/repo/docs/a.md", "fits"),
        ("Edit(/docs/*.md)", "write", "docs/a.md", None),
        ("mcp__tracker", "tracker__delete", "", "fits"),
        ("mcp__tracker__find", "tracker__delete", "", None),
        ("Task(expert)", "ask_agent", "expert", "fits"),
        ("WebFetch", "bash", "ls", None),
    ],
)
def test_claude_codes_rules_keep_their_meaning(text, tool, subject, expected):
    call = file_call(tool, subject) if tool in ("read", "write") else Call(tool, subject)
    assert verdict(RuleSet(convert(text, "", "/nowhere/repo"), FOLDERS), call) == expected


SECRETS = """.env .env.local prod.env a/.ENV secrets.yaml config/secrets.prod.yml terraform.tfstate
    terraform.tfstate.backup id_rsa id_ed25519_work deploy_rsa tls.key key.pem store.p12 .netrc
    .aws/credentials .git-credentials gcp-credentials.json .kube/config .npmrc"""
ORDINARY = """src/id_generator.py .env.example .env.local.sample example.env secrets.example.yaml
    id_rsa.pub secrets.py credentials.go env.d.ts environment.yml .envoy.yaml keys.md config
    main.tf id_map.json"""


def test_secret_files_are_known_by_name():
    assert list(filter(is_secret_name, f"{SECRETS} {ORDINARY}".split())) == SECRETS.split()
