"""Undo, redo, patches and ignore patterns, on seeded random input."""

import os
import random
import re
import shutil
import stat
import subprocess
from contextlib import suppress

import pytest

from mmd.undo.patterns import Patterns

NAMES = [
    b"a",
    b"b.txt",
    b"c d",
    b"-rf",
    b"new\nline",
    b"\xff\xfe",
    "é😀".encode(),
    b'q"\\`',
    b".GIT",
]
CONTENTS = [b"", b"one\n", b"two\n", b"one\r\ntwo\r\n", b"no end", b"\xef\xbb\xbfbom\n", b"\0\xff"]
EXAMPLES = int(os.environ.get("MM_TEST_EXAMPLES", 40))


def change_something(rng, scratch, contents=CONTENTS):
    """Make one random change below real folders only, so that no link is followed."""
    root, present = bytes(scratch.root), scratch.tree()
    paths = sorted(path for path in present if not path.startswith(b"many/"))
    folders = [b"", *(path for path in paths if stat.S_ISDIR(present[path][0]))]
    new = os.path.join(root, rng.choice(folders), rng.choice(NAMES))
    old = os.path.join(root, rng.choice(paths)) if paths else new
    action = rng.choice(
        ["write", "write", "edit", "edit", "mkdir", "link", "move", "mode", "remove"]
    )

    def remove(path):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)

    with suppress(OSError):
        if action in ("write", "mkdir", "link"):
            remove(new)
        if action == "write" or (action == "edit" and not os.path.islink(old)):
            with open(new if action == "write" else old, "wb") as file:
                file.write(rng.choice(contents))
        elif action == "mkdir":
            os.mkdir(new)
        elif action == "link":
            os.symlink(rng.choice([*NAMES, bytes(scratch.folder / "outside")]), new)
        elif action == "move":
            os.rename(old, new)
        elif action == "mode" and not os.path.islink(old):
            modes = [0o700, 0o755, 0o775] if os.path.isdir(old) else [0o600, 0o644, 0o755, 0o444]
            os.chmod(old, rng.choice(modes))
        elif action == "remove":
            remove(old)


def random_project(rng, scratch):
    (scratch.folder / "outside").mkdir()
    for _ in range(20):
        change_something(rng, scratch)
    if rng.random() < 0.2:
        scratch.add_many()
        scratch.sh(
            "git init -q; git config core.autocrlf true; git add -A --ignore-errors 2>&1 || :"
        )


def random_question(rng, scratch):
    with scratch.question() as record:
        for _ in range(rng.randint(1, 12)):
            change_something(rng, scratch)
    return record.changes


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_undo_and_redo_give_the_exact_trees(scratch, seed):
    rng = random.Random(seed)
    random_project(rng, scratch)
    trees = [scratch.tree()]
    for _ in range(4):
        if random_question(rng, scratch):
            trees.append(scratch.tree())
    for expected in trees[-2::-1]:
        assert not scratch.undo().left_alone
        assert scratch.tree() == expected
    assert scratch.undo() is None
    for expected in trees[1:]:
        assert not scratch.redo().left_alone
        assert scratch.tree() == expected
    assert not list((scratch.folder / "outside").iterdir())


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_users_edits_survive_and_the_rest_is_restored(scratch, seed):
    rng = random.Random(seed)
    random_project(rng, scratch)
    before = scratch.tree()
    while not random_question(rng, scratch):
        pass
    after = scratch.tree()
    for direction, source, target in (("undo", after, before), ("redo", before, after)):
        for _ in range(3):
            change_something(rng, scratch, [b"the user's %d\n" % number for number in range(99)])
        edited = scratch.tree()
        _, outcome = scratch.store.restore("s", direction)
        now = scratch.tree()
        for path in {*edited, *source, *target}:
            was = edited.get(path)
            is_file = was and was[1] is not None
            if is_file and was != source.get(path):
                assert now.get(path) == was, (direction, path)
            elif source.get(path) != target.get(path) and path not in outcome.left_alone:
                assert now.get(path) == target.get(path), (direction, path)
            elif is_file:
                assert now.get(path) == was, (direction, path)
    assert not list((scratch.folder / "outside").iterdir())


@pytest.mark.parametrize("seed", range(EXAMPLES // 4))
def test_git_can_apply_the_patch(scratch, seed):
    rng = random.Random(seed)
    lines = [
        b"same\n",
        b"\n",
        b"crlf\r\n",
        b"```\n",
        b"form\x0cfeed\n",
        *(b"%d\n" % n for n in range(9)),
    ]
    files = [scratch.root / os.fsdecode(name) for name in NAMES[:-1]]
    for file in files[1:]:
        file.write_bytes(b"".join(rng.choices(lines, k=rng.choice([0, 3, 60]))))
    before = scratch.tree()
    with scratch.question():
        for file in files:
            content = file.read_bytes().splitlines(True) if file.exists() else []
            for _ in range(3):
                at = rng.randint(0, len(content))
                content[at : at + rng.randint(0, 2)] = rng.choices(lines, k=rng.randint(0, 2))
            file.write_bytes(b"".join(content) + rng.choice([b"", b"no end"]))
        files[-1].unlink()
        files[-2].chmod(0o755)
        (scratch.root / "link").symlink_to("a")
    _, patch = scratch.store.diff("s")
    scratch.sh("git apply --reverse --whitespace=nowarn", patch.encode())
    assert scratch.tree() == before


def test_patterns_match_as_gits_do(scratch):
    rng = random.Random(15)
    pieces = [
        *"ab.//**?! #",
        "**/",
        "/**",
        "[ab]",
        "[!a]",
        "[a-c]",
        "[[:digit:]]",
        "[",
        "\\ ",
        "\\!",
    ]
    names = ["a", "b", "ab", "a.b", "ba", "1", "!a", "a ", "#"]
    paths = [f"{x}/{y}/{z}" for x in names[:3] for y in names[:5] for z in names]
    paths += [*names[3:], *(f"{x}/{y}" for x in names[:3] for y in names[5:])]
    scratch.sh("git init -q")
    for path in paths:
        (scratch.root / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch.root / path).touch()

    def random_file():
        lines = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(4)]
        # Some versions of git read `a**/` as `a` and `**/`, against their own manual.
        lines = [line for line in lines if not re.search(r"[^/*]\*\*+(/|$)", line)]
        return rng.choice(["\n", "\r\n"]).join([*lines, ""]).encode()

    for _ in range(EXAMPLES * 4):
        texts = {b"": random_file(), b"a/": random_file()}
        for prefix, text in texts.items():
            (scratch.root / prefix.decode() / ".gitignore").write_bytes(text)
        command = ["git", "ls-files", "-zoi", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=scratch.root, env=scratch.env)
        ours = {path for path in paths if is_ignored(texts, path.encode())}
        assert ours == set(listed.decode().split("\0")) & set(paths), texts


def is_ignored(texts, path):
    patterns, prefix = Patterns(), b""
    *folders, file = path.split(b"/")
    for name in [*(folder + b"/" for folder in folders), file]:
        patterns = patterns.plus(prefix, texts.get(prefix, b""))
        if patterns.match(prefix, name):
            return True
        prefix += name
    return False


def test_a_pattern_built_to_backtrack_does_not():
    patterns = Patterns().plus(b"", b"*a" * 40 + b"*b\n" + b"**/a/" * 40 + b"b\n" + b"[" * 5000)
    assert not patterns.match(b"a/" * 99, b"a" * 250)
