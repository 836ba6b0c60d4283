"""Separates reasoning that a model writes between `<think>` tags from its answer."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 64
_MENTIONED_TAG = re.compile(r"""["'“‘(]</think>|[\w:,] </think>(?!\n)""")


class ThinkSplitter:
    """Takes a leading `<think>` block out of streamed text, wherever the stream is split."""

    def __init__(self) -> None:
        self._state = ThinkSplitter._before  # not bound, which would make a reference cycle
        self._held = ""
        """What may yet turn out to be part of a tag."""
        self.found_block = False

    def feed(self, text: str) -> tuple[str, str]:
        """Return the parts of the thought and of the answer that are now certain."""
        text, self._held = self._held + text, ""
        return self._state(self, text)

    def finish(self) -> tuple[str, str]:
        return (self._held, "") if self._state is ThinkSplitter._inside else ("", self._held)

    def _before(self, text: str) -> tuple[str, str]:
        start = text.lstrip()
        if len(text) - len(start) <= _MAX_LEADING_SPACE:
            if start.startswith(_OPEN):
                self.found_block = True
                self._state = ThinkSplitter._inside
                return self._inside(start.removeprefix(_OPEN))
            if _OPEN.startswith(start):
                self._held = text
                return "", ""
        self._state = ThinkSplitter._answer
        return "", text

    def _inside(self, text: str) -> tuple[str, str]:
        thought, closed, rest = text.partition(_CLOSE)
        if closed:
            self._state = ThinkSplitter._after
            return thought, self._after(rest)[1]
        start = text.rfind("<")
        if start >= 0 and _CLOSE.startswith(text[start:]):
            thought, self._held = text[:start], text[start:]
        return thought, ""

    def _after(self, text: str) -> tuple[str, str]:
        if text := text.lstrip():
            self._state = ThinkSplitter._answer
        return "", text

    def _answer(self, text: str) -> tuple[str, str]:
        return "", text


def without_unopened_thought(text: str) -> str:
    """Drop what comes before a lone `</think>`. Some chat templates write the opening tag.

    An answer that only mentions the tag, in code, quotes, JSON or mid-sentence, is left whole.
    """
    thought, tag, answer = text.partition(_CLOSE)
    if not tag:
        return text
    is_mention = (
        _OPEN in thought
        or thought.count("`") % 2
        or thought.lstrip().startswith(('{"', "{\n"))
        or _MENTIONED_TAG.search(thought[-2:] + tag + answer[:1])
    )
    return text if is_mention else answer.lstrip()
