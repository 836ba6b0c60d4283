"""The `read`, `write` and `edit` tools."""

import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmd.tools.text import decode, replace_once, with_line_ends_of, with_newlines
from tests.support.tool_user import ToolUser

FORMS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
}


@pytest.fixture
def use(mm, model):
    return ToolUser(mm, model, mm.agent(yolo=True), umask=0o027)


@pytest.fixture
def careful(mm, model):
    return ToolUser(mm, model, mm.agent())


def test_encoding_line_ends_and_mode_are_kept(mm, use):
    for name, form in FORMS.items():
        file = mm.write(name, form("café\none\ntwo\nend\n"))
        file.chmod(0o751)
        assert use("read", path=name).startswith("café\none\ntwo\nend")
        use("edit", path=name, old="one\ntwo", new="un\ndeux\nété")
        assert file.read_bytes() == form("café\nun\ndeux\nété\nend\n"), name
        use("write", path=name, content="café\na\nb\n")
        assert file.read_bytes() == form("café\na\nb\n"), name
        assert file.stat().st_mode & 0o777 == 0o751
    assert "cannot hold '→'" in use("edit", path="latin-1", old="b", new="→")
    assert not list(mm.cwd.glob(".*"))


LINES = st.text("ab\r\n", max_size=12)


@given(LINES, LINES, LINES)
def test_an_edit_changes_nothing_around_its_match(before, inside, after):
    old = f"<{inside}>"
    assert replace_once(before + old + after, with_newlines(old), "x") == f"{before}x{after}"


@given(LINES)
def test_writing_back_what_was_read_changes_nothing(text):
    assert with_line_ends_of(text, with_newlines(text)) == text


@given(st.binary().filter(lambda data: b"\0" not in data))
def test_any_bytes_survive_decoding(data):
    text, encoding = decode(data)
    assert encoding.encode(text) == data


def test_edit_needs_exactly_one_match(mm, use):
    mm.write("a", "aaa")
    assert "more than once" in use("edit", path="a", old="aa", new="b")
    assert "not in the file" in use("edit", path="a", old="z", new="b")
    assert "is empty" in use("edit", path="a", old="", new="b")
    assert "no such file" in use("edit", path="b", old="a", new="b")
    assert mm.read("a") == "aaa"


def test_write_replaces_only_what_the_model_has_seen(mm, use):
    mm.write("a", "1\n2\n3\n")
    assert "not seen all of it" in use("write", path="a", content="x")
    assert use("read", path="a", limit="2") == "1\n2\n[lines 1-2 of 3; go on with offset 3]"
    assert "not seen all of it" in use("write", path="a", content="x")
    use("read", path="a", offset=3)
    mm.write("a", "1\n2\nthe user's\n")
    use("edit", path="a", old="1", new="one")
    assert "has changed" in use("write", path="a", content="x")
    assert mm.read("a") == "one\n2\nthe user's\n"
    use("read", path="a")
    use("write", path="a", content="x")
    assert mm.read("a") == "x"


def test_write_does_not_replace_a_secret_that_a_filter_hid(mm, model):
    mm.write("settings", "key = sesame")
    mask = mm.hook("mask", {"output": "key = [masked]"}, matcher="read")
    use = ToolUser(mm, model, mm.agent(yolo=True, hooks={"postToolCall": [mask]}))
    masked = use("read", path="settings")
    assert "not seen all of it" in use("write", path="settings", content=f"{masked}\nmore")
    assert mm.read("settings") == "key = sesame"


def test_new_files_and_folders_follow_the_sessions_umask(mm, use):
    use("write", path="a/b/c", content="new\r\n")
    assert (mm.cwd / "a/b/c").read_bytes() == b"new\r\n"
    assert [(mm.cwd / p).stat().st_mode & 0o777 for p in ("a", "a/b/c")] == [0o750, 0o640]


def test_a_link_stays_a_link_and_a_read_only_file_stays_as_it_is(mm, use):
    file = mm.write("target", "old")
    (mm.cwd / "link").symlink_to("target")
    use("edit", path="link", old="old", new="new")
    assert (mm.cwd / "link").is_symlink()
    file.chmod(0o444)
    assert "read-only" in use("edit", path="link", old="new", new="newer")
    assert file.read_text() == "new"


def test_what_is_not_text_gets_a_clear_message(mm, use):
    mm.write("binary", b"\x7fELF\0\0")
    os.truncate(mm.write("huge", ""), 2 << 30)
    os.mkfifo(mm.cwd / "fifo")
    (mm.cwd / "loop").symlink_to("loop")
    causes = {"binary": "a binary file", "huge": "10 MiB", "fifo": "a pipe", "/dev/zero": "device"}
    causes |= {".": "a folder", "/": "a folder", "gone": "no such", "loop": "link", "": "`path`"}
    for path, cause in causes.items():
        assert cause in use("read", path=path)
    assert "a pipe" in use("write", path="fifo", content="x")


def test_a_long_file_comes_in_pages(mm, use):
    mm.write("long", "123456789\n" * 5000 + "x " * 20_000)
    assert use("read", path="long").endswith("[lines 1-3000 of 5001; go on with offset 3001]")
    assert use("read", path="long", offset=5001).endswith("its end is left out]")
    assert "past its last line" in use("read", path="long", offset=5002)


def test_a_change_made_while_the_diff_is_shown_is_kept(mm, careful):
    mm.write("a", "old\n")
    careful.answer("once", before=lambda: mm.write("a", "old\nthe user's\n"))
    assert "has changed" in careful("edit", path="a", old="old", new="new")
    diff = careful.approvals[0]["toolCall"]["content"][0]
    assert (diff["oldText"], diff["newText"]) == ("old\n", "new\n")
    assert mm.read("a") == "old\nthe user's\n"
    careful.answer("once", before=lambda: mm.write("b", "the user's"))
    assert "has changed" in careful("write", path="b", content="new")
    assert mm.read("b") == "the user's"


def test_a_folder_that_becomes_a_link_after_the_hooks_is_not_followed(mm, careful):
    mm.write("inside/a", "old")
    outside = mm.write(mm.root / "outside/a", "old")

    def swap():
        (mm.cwd / "inside").rename(mm.cwd / "moved")
        (mm.cwd / "inside").symlink_to(outside.parent)

    careful.answer("once", before=swap)
    assert "link" in careful("edit", path="inside/a", old="old", new="new")
    assert outside.read_text() == "old"


def test_only_ordinary_files_inside_are_read_unasked(mm, careful):
    careful.answer("no")
    for name in ("plain", ".env.local", "tls.pem", "sub/id_rsa", "../outside", "../work2/a"):
        mm.write(name, "text")
        assert careful.must_ask("read", path=name) == (name != "plain"), name
    for link, target in {"out": "../outside", "harmless": ".env.local"}.items():
        (mm.cwd / link).symlink_to(target)
        assert careful.must_ask("read", path=link)


def test_an_editors_unsaved_buffer_is_what_is_read_and_changed(mm, model):
    file = mm.write("a", "saved")
    buffers = {str(file): "unsaved text"}

    def editor(method, params):
        if method == "fs/write_text_file":
            buffers[params["path"]] = params["content"]
            return {}
        return {"content": buffers[params["path"]]}

    capabilities = {"fs": {"readTextFile": True, "writeTextFile": True}}
    use = ToolUser(mm, model, mm.agent(yolo=True), capabilities=capabilities)
    use.client.on_request = editor
    assert use("read", path="a") == "unsaved text"
    use("edit", path="a", old="text", new="words")
    assert buffers == {str(file): "unsaved words"}
    assert file.read_text() == "saved"
