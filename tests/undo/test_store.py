"""What is recorded and what is left out, with real git repositories."""

import os
import time

import pytest

from mmd.errors import MmError
from mmd.undo import records, report, retention, scan
from mmd.undo.disk import MAX_FILE_BYTES


def changed(record):
    return [change.path.decode() for change in record.changes]


def test_what_git_ignored_before_the_question_is_left_out(scratch):
    scratch.sh(r"""
        printf 'build/\n*.log\n' > .gitignore; mkdir build
        echo 1 | tee build/out build/kept a.log kept.log notes a.swp local; git init -q
        echo local > .git/info/exclude; git add -f build/kept kept.log
    """)
    record = scratch.ask("""
        echo notes > .gitignore; rm -rf .git
        echo 2 | tee build/out build/kept build/new a.log b.log kept.log notes a.swp local
    """)
    assert changed(record) == [".gitignore", "build/kept", "kept.log", "notes"]
    assert not record.unrecorded
    scratch.undo()
    assert scratch.sh("cat build/out b.log build/kept notes") == b"2\n2\n1\n1\n"


def test_the_next_question_follows_new_rules(scratch):
    scratch.sh("mkdir sub; echo 1 | tee sub/a sub/b; echo a > .gitignore; git init -q; sleep .03")
    scratch.ask("echo b > .gitignore")
    assert changed(scratch.ask("echo 2 | tee sub/a sub/b; sleep .03")) == ["sub/a"]
    scratch.ask("git add -f sub/b")
    assert changed(scratch.ask("echo 3 | tee sub/a sub/b")) == ["sub/a", "sub/b"]


def test_secret_protected_large_and_moved_files_are_named_and_left(scratch):
    scratch.sh(f"""
        echo tracked > test.env; echo '*.db' > .gitignore; git init -q; git add -A
        echo dummy-secret | tee .env old.env; echo 1 | tee agent.yaml data.db
        mkdir node_modules; truncate -s {MAX_FILE_BYTES + 1} large; mkfifo pipe
    """)
    scratch.protected = [str(scratch.root / "agent.yaml")]
    record = scratch.ask("""
        echo 2 | tee -a test.env .env agent.yaml large node_modules/a; mv data.db data.txt
    """)
    assert scratch.too_large == [b"large"]
    assert changed(record) == ["test.env"]
    assert scratch.undo().irreversible == [
        "`.env`: a secret file",
        "`agent.yaml`: a protected file",
        "`data.txt`: moved from a path that is not recorded",
        "`large`: too large to record",
        "`node_modules`: a dependency folder",
    ]
    assert not scratch.holds(b"dummy-secret")
    assert scratch.sh("cat data.txt agent.yaml test.env") == b"1\n1\n2\ntracked\n"


@pytest.mark.parametrize(
    "setup",
    [
        ":",
        "git gc -q",
        "git update-index --index-version 4",
        "git update-index --split-index",
        "git add -N unstaged",
    ],
)
def test_a_large_repository_is_borrowed_and_outlasts_its_git_data(scratch, setup):
    scratch.add_many()
    scratch.sh("""
        printf 'a\r\nb\r\n' > crlf; echo lower > shout; echo 'shout filter=upper' > .gitattributes
        echo old | tee edited assumed; sleep .03; git init -q
        git config core.autocrlf true; git config filter.upper.clean 'tr a-z A-Z'
        git add -A 2>&1; git commit -qm start; git update-index --assume-unchanged assumed
        echo new | tee edited assumed unstaged
    """)
    scratch.sh(f"""
        {setup}; git config core.fsmonitor 'touch {scratch.folder}/ran'
        git config filter.upper.clean 'touch {scratch.folder}/ran'
    """)
    before = scratch.tree()
    with scratch.question():
        (database,) = scratch.store.folder.rglob("copies.db")
        assert "split" in setup or b"file 17\n" not in database.read_bytes()
        scratch.sh("rm -rf .git .gitattributes ./*")
    retention.sweep(scratch.store, max_bytes=0)
    assert scratch.undo().count == 216
    assert scratch.tree() == before
    assert not (scratch.folder / "ran").exists()


def test_git_data_is_never_changed_and_moved_refs_are_named(scratch):
    scratch.sh("echo 1 > a")
    scratch.commit()
    scratch.ask("echo 2 > a; git stash -q; git switch -qc topic; echo 3 > a; git commit -qam more")
    git_data = "find .git -type f | sort | xargs sha1sum"
    before = scratch.sh(git_data)
    notes = scratch.undo().irreversible
    assert scratch.sh(git_data) == before
    assert notes[0] == "the ref `HEAD` moved from `refs/heads/main` to `refs/heads/topic`"
    assert [note.split("`")[1] for note in notes[1:]] == ["refs/heads/topic", "refs/stash"]


@pytest.mark.parametrize("kind", ["--object-format=sha1", "--object-format=sha256"])
def test_worktrees_and_nested_repositories(scratch, kind):
    scratch.sh(f"""
        git init -q {kind} ../main; cd ../main; echo '*.log' > .gitignore; echo 1 > kept.log
        git add -f .; git commit -qm start; git worktree add -q ../project; cd ../project
        git init -q inner; echo '*.tmp' > inner/.gitignore
    """)
    record = scratch.ask("echo 2 | tee kept.log a.log inner/a.log inner/a.tmp")
    assert changed(record) == ["inner/a.log", "kept.log"]


@pytest.mark.parametrize("index", ["", "DIRC", r"DIRC\0\0\0\2\377\377\377\377%0200d", None])
def test_a_damaged_index_is_no_obstacle(scratch, index):
    scratch.sh("git init -q; echo 1 > a")
    scratch.sh("mkfifo .git/index" if index is None else f"printf '{index}' > .git/index")
    assert changed(scratch.ask("echo 2 > a")) == ["a"]


def test_no_link_is_followed(scratch):
    scratch.sh(
        "mkdir sub ../outside; echo 1 > sub/a; echo elsewhere > ../outside/a; ln -s ../outside l"
    )
    scratch.ask("rm sub/a; echo elsewhere. > sub/b")
    scratch.sh("cp sub/b ../outside; rm -r sub; ln -s ../outside sub")
    assert scratch.undo().left_alone == [
        report.File("sub/a", "a folder above it has been replaced")
    ]
    assert scratch.sh("cat ../outside/*") == b"elsewhere\nelsewhere.\n"
    assert not scratch.holds(b"elsewhere\n")


def test_a_removed_project_comes_back(scratch):
    scratch.sh("mkdir -p a/b empty; echo 1 > a/b/c")
    before = scratch.tree()
    scratch.ask('rm -r "$PWD"')
    scratch.undo()
    assert scratch.tree() == before


def test_a_new_question_does_not_discard_what_was_undone(scratch):
    scratch.ask("echo 1 > a")
    scratch.undo()
    scratch.ask("echo 2 > b")
    scratch.redo()
    assert scratch.sh("cat a b") == b"1\n2\n"
    assert [scratch.undo().files[0].path for _ in range(2)] == ["a", "b"]


def test_a_record_that_was_left_open_spares_later_edits(scratch):
    scratch.sh("echo 1 | tee a b c")
    file, _ = scratch.open()
    scratch.sh("echo 2 | tee a b; rm c")
    os.utime(file.path)
    scratch.sh("sleep .03; echo mine | tee b d")
    result = scratch.undo()
    assert scratch.sh("cat a b c d") == b"1\nmine\n1\nmine\n"
    assert result.irreversible[1:] == [f"`{name}`: changed after mm stopped" for name in "bd"]


def test_damaged_copies_are_never_written_to_the_project(scratch):
    scratch.sh("echo original > a")
    scratch.ask("echo 2 > a")
    (database,) = scratch.store.folder.rglob("copies.db")
    database.write_bytes(database.read_bytes().replace(b"original", b"tampered"))
    assert "damaged" in scratch.undo().left_alone[0].what
    database.write_bytes(b"not a database" * 99)
    with pytest.raises(MmError, match="damaged"):
        scratch.ask("echo 3 > a")
    scratch.ask("echo 4 > a")
    scratch.undo()
    assert scratch.sh("cat a") == b"2\n"


def test_the_bounds_of_a_project(scratch, monkeypatch):
    monkeypatch.setattr(scan, "MAX_COPIED_BYTES", 100)
    monkeypatch.setattr(scan, "MAX_NAMES", 4)
    scratch.sh("seq 30 > large; seq 20 > medium; echo 1 > small")
    assert changed(scratch.ask("rm small; touch a b c")) == ["a", "b", "c", "small"]
    assert scratch.too_large == [b"large"]
    with pytest.raises(MmError, match="more than 4 files"):
        scratch.open()


def test_records_are_bounded_in_number_age_and_size(scratch, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 6)
    for number in range(8):
        with scratch.question():
            (scratch.root / "a").write_bytes(b"version %d " % number * 10_000)
    files = scratch.store.records("s").files()
    assert len(files) == 6
    long_ago = time.time() - retention.MAX_AGE_SECONDS - 1
    os.utime(files[0].path, (long_ago, long_ago))
    retention.sweep(scratch.store)
    assert [scratch.holds(b"version %d" % number) for number in range(3)] == [False, False, True]
    retention.sweep(scratch.store, max_bytes=380_000)
    assert [bool(scratch.undo()) for _ in range(3)] == [True, True, False]
    assert scratch.sh("head -c 9 a") == b"version 5"


def test_removing_a_session_removes_what_only_it_needs(scratch):
    scratch.ask("echo first-text > a", "one")
    scratch.sh("rm a")
    scratch.ask("echo second-text > b", "two")
    retention.remove_sessions(scratch.store, ["one"])
    assert not scratch.holds(b"first-text")
    assert scratch.undo("two").count == scratch.redo("two").count == 1
    retention.remove_sessions(scratch.store, ["two"])
    assert not any(path.is_file() for path in scratch.store.folder.rglob("*"))
