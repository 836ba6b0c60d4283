"""Reads the code blocks of a Markdown page, and follows the page as its reader would."""

import doctest
import re
import subprocess
import textwrap
from itertools import zip_longest
from typing import NamedTuple

from tests.support.user import ROOT

DOCS = ROOT / "docs"
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """The path in a first line such as `# agent.yaml` or `// hooks/guard.js`."""
        named = _FILE_NAME.match(self.text)
        return named and named[1]


def blocks(page):
    """`page` is an absolute path, or one under docs/."""
    found = _FENCE.findall((DOCS / page).read_text())
    return [Block(language, textwrap.dedent(text)) for _, language, text in found]


def examples(page, language):
    return [block.text for block in blocks(page) if block.language == language]


def commands(transcript):
    """Each `$ command` of a console block, with the output that is shown for it."""
    return _COMMAND.findall(transcript)


def follow(mm, page):
    """Write the blocks that name a file and run the `console` ones, in the page's order."""
    mm.use_scripted_default()
    for block in blocks(page):
        if block.file:
            mm.write(block.file, block.text)
        elif block.language == "console":
            _run(mm, commands(block.text))


def _run(mm, steps):
    """`...` in an output stands for any text. Only a command before `echo $?` may fail."""
    status = 0
    for (command, shown), (following, _) in zip_longest(steps, steps[1:], fillvalue=("", "")):
        done = mm.command("sh", "-c", f"(exit {status}); {command}", stderr=subprocess.STDOUT)
        status, story = done.returncode, f"$ {command}\n{done.stdout}"
        assert doctest.OutputChecker().check_output(shown, done.stdout, _LOOSELY), story
        assert status == 0 or following == "echo $?", story


def broken_links(text, page):
    """The relative links in `text` that would lead nowhere from the path `page`."""
    prose = re.sub(r"`[^`\n]*`", "", _FENCE.sub("", text))
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose)
    return [link for link in links if not _resolves(link, page)]


def _resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in _anchors(target))


def _anchors(page):
    """Those that are written out, and those that GitHub makes of the headings."""
    text = _FENCE.sub("", page.read_text())
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return slugs + re.findall(r'<a id="(.*?)"', text)
