"""Markdown within one line: emphasis, code and links."""

import re

from markdown_it import MarkdownIt
from rich.text import Text

# Entities stay off, since they can spell the characters that `inert` has taken out.
_PARSER = MarkdownIt("zero").enable(["backticks", "emphasis", "escape", "link", "strikethrough"])
_MARKUP = re.compile(r"[`*_\\\[~]")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}


def styled(source: str) -> Text:
    if not _MARKUP.search(source):
        return Text(source)
    text = Text()
    styles: list[str] = []
    address = ""
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # Far more often Python's `__init__` than bold.
            text.append("__", " ".join(styles))
        elif token.nesting > 0:
            styles.append(_STYLES[token.tag])
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            styles.pop()
            if token.tag == "a" and not text.plain.endswith(address):
                text.append(f" ({address})", "dim")
        else:
            colour = ["cyan"] if token.type == "code_inline" else []
            text.append(token.content, " ".join(styles + colour))
    return text
