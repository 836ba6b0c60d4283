"""The `read`, `write` and `edit` tools."""

import codecs
import json
import os
import re

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmd.errors import ToolError
from mmd.tools.pages import cut_page
from mmd.tools.text import decode, find_matches, replace_matches, with_line_ends_of, with_newlines
from tests.support import call, calls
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
    text = before + old + after
    matches = find_matches(text, with_newlines(old), every=False)
    assert replace_matches(text, matches, with_newlines(old), "x") == f"{before}x{after}"


@given(LINES, LINES.filter(bool))
def test_editing_all_is_pythons_replace_whatever_the_line_ends(text, old):
    text += f"x{old}"
    edited = replace_matches(text, find_matches(text, old, every=True), old, "y")
    assert with_newlines(edited) == with_newlines(text).replace(with_newlines(old), "y")


@given(st.lists(st.sampled_from([0, 5, 9000, 29_999, 30_000, 70_000]), min_size=1, max_size=5))
def test_following_the_notes_shows_every_character_once(lengths):
    text = "".join(("word " * 14_000)[:length] + "\n" for length in lengths)
    page = cut_page(text, 0, 0, 0)
    shown = page.text[: page.end]
    while note := re.search(r"go on with offset (\d+)(?: and column (\d+))?", page.text):
        page = cut_page(text, int(note[1]), 0, int(note[2] or 0))
        assert len(page.text) < 30_200
        shown += page.text[: page.end - page.start]
    assert shown == text


OTHER_ENCODINGS = {
    "shift_jis": "# 温度の設定\nx = 1\n".encode("shift_jis"),
    "gbk": "# 温度a设置\nx = 1\n".encode("gbk"),
    "euc-kr": "# 온도 설정\nx = 1\n".encode("euc-kr"),
    "cp1251": "# настройка и x\nx = 1\n".encode("cp1251"),
    "latin-2": "# zażółć\nx = 1\n".encode("iso8859-2"),
    "utf-8 and a stray byte": "# café\nx = 1\n".encode() + b"caf\xe9",
    "ascii and a stray byte": b"# \xff\nx = 1\n",
    "bom and a stray byte": codecs.BOM_UTF8 + b"# caf\xe9\nx = 1\n",
}


@pytest.mark.parametrize("name", OTHER_ENCODINGS)
def test_only_ascii_can_be_added_in_an_unknown_encoding(name):
    text, encoding = decode(OTHER_ENCODINGS[name])
    encoding.check_change(text, text.replace("x = 1", "x = 2"))
    for character in "é°":
        with pytest.raises(ToolError, match="encoding is unknown"):
            encoding.check_change(text, text.replace("x = 1", f"x = '{character}'"))


def test_no_wrong_byte_is_written_to_a_shift_jis_file(mm, use):
    data = OTHER_ENCODINGS["shift_jis"]
    file = mm.write("a", data)
    assert "not valid UTF-8" in use("edit", path="a", old="1", new="20°")
    use("read", path="a")
    assert "not valid UTF-8" in use("write", path="a", content="é")
    use("edit", path="a", old="1", new="2")
    assert file.read_bytes() == data.replace(b"1", b"2")


def test_line_ends_change_on_request_and_the_result_says_what_happened(mm, use):
    file = mm.write("a", b"1\r\n2\r\n")
    use("read", path="a")
    assert "kept its CRLF line ends" in use("write", path="a", content="1\n3\n")
    assert "from CRLF to LF" in use("write", path="a", content="1\n3\n")
    assert file.read_bytes() == b"1\n3\n"
    assert "Nothing to do" in use("write", path="a", content="1\n3\n")
    assert "Nothing to do" in use("edit", path="a", old="1", new="1")
    use("write", path="a", content="4\r\n5\r\n")
    assert file.read_bytes() == b"4\r\n5\r\n"
    assert "from CRLF to LF" in use("edit", path="a", old="\r\n", new="\n", all=True)
    assert file.read_bytes() == b"4\n5\n"


def test_edit_all_replaces_every_match(mm, use):
    file = mm.write("a", b"old\r\nbold old\r\n")
    assert "`all`" in use("edit", path="a", old="old", new="x")
    assert use("edit", path="a", old="old", new="a\nb", all=True) == "Changed a in 3 places."
    assert file.read_bytes() == b"a\r\nb\r\nba\r\nb a\r\nb\r\n"
    assert "not in the file" in use("edit", path="a", old="old", new="x", all=True)
    mm.write("a", "x" * 100_000)
    assert "10 MiB" in use("edit", path="a", old="x", new="y" * 100_000, all=True)


def test_a_read_counts_once_a_request_has_carried_it(mm, model, use):
    mm.write("a", "unseen\n" * 800)
    write = call("write", path="a", content="new")
    model.say(calls(call("read", path="a"), write), "done")
    use.client.prompt(use.session, "go")
    assert "not seen all of it" in model.requests[-1].last
    assert mm.read("a") == "unseen\n" * 800
    assert use("write", path="a", content="new") == "Changed a."


def test_an_image_reaches_the_model_and_a_false_one_fails_its_call(mm, model, use):
    PIL.Image.new("RGB", (4, 4), "red").save(mm.cwd / "shot", "PNG")
    use("read", path="shot")
    assert "data:image/png;base64," in json.dumps(model.requests[-1].body)
    mm.write("false.png", b"\x89PNG\r\n\x1a\nnothing")
    assert "cannot read false.png" in use("read", path="false.png")
    assert "binary" in use("edit", path="shot", old="PNG", new="GIF")


def test_nothing_is_told_of_a_secret_file_before_approval(mm, careful):
    mm.write(".env", "KEY=sesame\n")
    careful.answer("no")
    results = {careful("edit", path=".env", old=old, new="x") for old in ("KEY=s", "KEY=t", "e")}
    assert len(results) == 1
    assert len(careful.approvals) == 3
    assert "sesame" not in json.dumps(careful.client.received)
    careful.answer("once")
    assert "not in the file" in careful("edit", path=".env", old="KEY=t", new="x")
    careful("edit", path=".env", old="KEY=s", new="KEY=S")
    assert mm.read(".env") == "KEY=Sesame\n"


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
    use.answer("once")
    for path, cause in causes.items():
        assert cause in use("read", path=path)
    assert "a pipe" in use("write", path="fifo", content="x")


def test_a_long_file_comes_in_pages(mm, use):
    mm.write("long", "123456789\n" * 5000 + "x " * 20_000 + "the end")
    assert use("read", path="long").endswith("[lines 1-3000 of 5001; go on with offset 3001]")
    use("read", path="long", offset=3001)
    start = use("read", path="long", offset=5001)
    assert start.endswith("x the end")
    assert "not seen all of it" in use("write", path="long", content="x")
    use("read", path="long", offset=5001, column=re.search(r"column (\d+)", start)[1])
    assert "past its last line" in use("read", path="long", offset=5002)
    assert "past the end of line 1" in use("read", path="long", column=11)
    assert use("write", path="long", content="x") == "Changed long."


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
