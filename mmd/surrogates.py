"""JavaScript can cut an emoji in half. That is valid JSON, which the parsers here refuse."""

import re

_START, _HIGH, _LOW = r"\\u[dD]", "[89abAB][0-9a-fA-F]{2}", "[c-fC-F][0-9a-fA-F]{2}"
_ANY = re.compile(_START)
# One literal start for both halves makes the search several times quicker.
_LONE = re.compile(f"{_START}(?:{_HIGH}(?!{_START}{_LOW})|(?<!{_START}{_HIGH}{_START}){_LOW})")


def mend_surrogates(json_text: str, mark: str) -> str:
    """The same JSON, with the character `mark` in place of each half."""
    if not _ANY.search(json_text):
        return json_text
    # An escaped backslash is spelt another way first, so that it cannot pass for an escape's start.
    return _LONE.sub(mark, json_text.replace("\\\\", "\\u005c"))
