"""The examples of the sandbox's how-to page run."""

from tests.support.docs import follow


def test_work_in_the_sandbox(mm):
    mm.write(".env", "MODE=development\n")
    mm.write("migrations/1.sql", "")
    library = mm.write("../library/old.py", "").parent
    follow(mm, "how-to/work-in-the-sandbox.md")
    assert (library / "new.py").exists() and (mm.cwd / "notes.txt").exists()
    mm.ctl("check", "web.yaml", "git.yaml", status=0)
