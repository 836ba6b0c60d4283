"""Which commands a shell line runs, when that can be known for certain.

tree-sitter gives the structure. Its grammar is made for editors, and differs from bash's at the
edges (carriage returns, escaped line ends), so every byte must also be accounted for here.
"""

import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_LINE_BYTES = 20_000

_BASH = Language(tree_sitter_bash.language())
_GROUPS = {"program", "list", "pipeline", "redirected_statement"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&"}
_TO_ASCII = bytes(range(128)) + b"x" * 128  # bash gives no other byte a meaning

_NEVER = re.compile(r"[\0-\x08\x0b-\x1f\x7f]|<<")
_SPACE = re.compile(r"[ \t](?:[ \t]|\\\n)*")
_LINE_END = re.compile(r"[ \t]*\n[ \t\n]*")
_NO_FILE = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null")
_WORD_PART = re.compile(
    r"""(?P<bare>[^\s'"\\$`;&|<>()]+)
      | '(?P<single>[^']*)'
      | "(?P<double>(?:[^"\\$`]|\\[^\n]|\$(?="))*)"
      | \\(?P<escaped>[^\n])""",
    re.VERBOSE | re.ASCII,
)
_ESCAPED_IN_QUOTES = re.compile(r"""\\(["\\$`])""")

# These builtins take a variable's name after -v, and run the substitutions in its subscript.
_NAME_TAKERS = {"printf", "test", "["}
_MAY_NAME_A_VARIABLE = re.compile(r"^-v|[*?\[]")


class _Unclear(Exception):
    """The line does more than run commands with literal arguments."""


def plain_commands(line: str) -> list[list[str]] | None:
    """Each command's words, unquoted. None if the line expands, assigns or redirects to a file."""
    source = line.encode()
    if len(source) > MAX_LINE_BYTES or _NEVER.search(line):
        return None
    root = Parser(_BASH).parse(source.translate(_TO_ASCII)).root_node
    try:
        return None if root.has_error else list(_commands(root, source))
    except _Unclear:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unclear


def _pieces(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _GROUPS:
            pending += reversed(node.children)
        else:
            yield node


def _commands(root: Node, source: bytes) -> Iterator[list[str]]:
    position, separated = 0, True
    for node in _pieces(root):
        gap = source[position : node.start_byte].decode()
        text = source[node.start_byte : node.end_byte].decode()
        spaced, new_line = _SPACE.fullmatch(gap), _LINE_END.fullmatch(gap)
        if node.type == "command":
            _require(new_line or (separated and (spaced or not gap)))
            yield _words(node, source)
        elif node.type == "file_redirect":
            _require(spaced and _NO_FILE.fullmatch(text))
        else:
            _require(text in _OPERATORS and (spaced or not gap))
        position, separated = node.end_byte, text in _OPERATORS
    _require(not source[position:].strip())


def _words(command: Node, source: bytes) -> list[str]:
    words: list[str] = []
    position = command.start_byte
    for node in command.children:
        _require(not words or _SPACE.fullmatch(source[position : node.start_byte].decode()))
        words.append(_unquote(source[node.start_byte : node.end_byte].decode()))
        position = node.end_byte
    name, *arguments = words
    _require("=" not in name)
    _require(name not in _NAME_TAKERS or not any(map(_MAY_NAME_A_VARIABLE.search, arguments)))
    return words


def _unquote(word: str) -> str:
    _require(word and not word.startswith("#"))
    value, bare, position = [], "", 0
    while position < len(word):
        part = _WORD_PART.match(word, position)
        if not part or not part.lastgroup:
            raise _Unclear
        text = part[part.lastgroup]
        value.append(_ESCAPED_IN_QUOTES.sub(r"\1", text) if part["double"] else text)
        bare += part["bare"] or ""
        position = part.end()
    in_braces = bare.partition("{")[2]
    _require("," not in in_braces and ".." not in in_braces.rpartition("}")[0])
    return "".join(value)
