"""Finds the simple commands in bash source, wherever they are nested.

It follows bash's rules for words exactly, and keeps no tree: rules ask only what may run.
tree-sitter's grammar is made for editors. It rejects `python - <<E 2>&1 | tail`, and silently
loses substitutions in here-documents and in backquotes, so it cannot serve a guard.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from mmd.policy.words import Kind, Part, Word, decode_escapes, expand_braces, join

MAX_NESTING = 40
MAX_TOKENS = 100_000

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_COMMENT = re.compile(r"#[^\n]*")
_OPERATOR = re.compile(r";;&?|;&|;|&&|\|\||\|&|\||&(?!>)")
_REDIRECTION = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-?|[<>]&|<>|>[>|]|[<>](?!\())|(&>>?)", re.ASCII)
_TO_NO_FILE = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^\]\n]{0,1000}\])?\+?=", re.ASCII)
_EMPTY_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_BEFORE_COMPOUND = re.compile(
    r"!(?=\()|(?:time(?:[ \t]+-p)?|coproc[ \t]+\w+)"
    r"(?=[ \t]*\(|[ \t]+(?:[{!]|\[\[|if|for|while|until|case|coproc|time)\s)"
)
_KEYWORDS = {
    *("!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"),
    *("esac", "coproc", "for", "select", "in", "case", "function", "[["),
}

_PLAIN_WORD = re.compile(r"""[^ \t\n;&|<>()'"\\$`*?\[{]+(?=[ \t\n;&|)]|\Z)""")
_BARE = re.compile(r"""[^ \t\n;&|<>()'"\\$`]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ESCAPE_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_QUOTED_TEXT = re.compile(r"""[^"\\$`]+""")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-])", re.ASCII)
_INERT = re.compile(r"""[^'"\\$`(){}\[\]<>]+""")
_LINE = re.compile(r"([^\n]*)\n?")
_CONTINUED_LINE = re.compile(r"((?:[^\n\\]|\\.?)*+)\n?", re.DOTALL)


class Unreadable(Exception):
    """The source is not valid bash, or is too long or too deeply nested."""


class Command(Struct):
    words: list[Word]
    stdin: Word | None = None
    """Its here-document or here-string."""


class Script(Struct):
    commands: list[Command] = []
    tokens: int = 0
    readable: bool = True
    """If false, `commands` holds only those before the fault."""
    expands: bool = False
    """Whether it uses a variable, a substitution or arithmetic."""
    joins_lines: bool = False
    """Whether a word goes on in the next line. An operator or a keyword may be split that way."""
    plain: bool = True
    """Whether it is only commands and operators, with no redirection to or from a file."""


class _HereDocument(Struct, frozen=True):
    command: Command
    delimiter: str
    strips_tabs: bool
    expands: bool


def parse(source: str) -> Script:
    script = Script()
    try:
        _Parser(source, script, 0).read_commands()
    except Unreadable:
        script.readable = False
    script.plain &= script.readable and not script.expands
    return script


class _Parser:
    def __init__(self, source: str, script: Script, depth: int) -> None:
        self._source = source
        self._script = script
        self._depth = depth
        self._position = 0
        self._here_documents: list[_HereDocument] = []
        self._not_arithmetic: set[int] = set()

    # Commands

    def read_commands(self, *, until_parenthesis: bool = False) -> None:
        after_command = False
        while character := self._skip_space():
            if character == ")" and until_parenthesis:
                self._position += 1
                return
            if operator := self._take(_OPERATOR):
                self._script.plain &= after_command
                if operator[0].startswith((";;", ";&")):
                    self._read_case_patterns()
            elif character == "(":
                self._read_parentheses()
            else:
                self._read_command()
            after_command = not operator
        if until_parenthesis:
            raise Unreadable

    def _read_parentheses(self) -> None:
        """Read `((arithmetic))` or `(commands)`. Only the end tells which of them `((` starts."""
        self._script.plain = False
        start, known = self._position, len(self._script.commands)
        if self._at("((") and start not in self._not_arithmetic:
            self._position += 2
            self._skip_to(")", nested="(", quoted=True)
            if self._at(")"):
                self._position += 1
                self._script.expands = True
                return
            self._not_arithmetic.add(start)
            del self._script.commands[known:]
        self._position = start + 1
        with self._nesting():
            self.read_commands(until_parenthesis=True)

    def _read_command(self) -> None:
        if self._take(_BEFORE_COMPOUND):
            self._script.plain = False
            return
        command, start = Command([]), self._position
        self._script.commands.append(command)
        while (character := self._skip_blanks()) and character not in "\n#":
            is_first = self._position == start
            if redirection := self._take(_REDIRECTION):
                self._read_redirection(redirection, command)
            elif not command.words and _ASSIGNMENT.match(self._source, self._position):
                self._script.plain = False
                self._read_parts()
            elif command.words and (word := self._take(_PLAIN_WORD)):
                command.words.append(Word(word[0]))
            elif not (parts := self._read_parts()):
                break
            elif is_first and (keyword := _bare_text(parts)) in _KEYWORDS:
                self._read_after_keyword(keyword)
                return
            else:
                words = expand_braces(parts)
                self._script.plain &= words == [join(parts)] and not words[0].unknown
                command.words += words
        if len(command.words) == 1 and self._take(_EMPTY_PARENTHESES):  # it names a function
            self._script.plain = False
            command.words.clear()
        elif self._position == start or self._at("("):
            raise Unreadable

    def _read_after_keyword(self, keyword: str) -> None:
        """Pass over the words that belong to a keyword, and so are no command."""
        self._script.plain = False
        if keyword in ("for", "select", "function", "case"):
            self._skip_blanks()
            self._read_parts()
        if keyword == "case":
            self._skip_space()
            self._read_parts()
            self._read_case_patterns()
        elif keyword == "in":
            while self._skip_blanks() != "#" and self._read_parts():
                pass
        elif keyword == "[[":
            self._skip_words_to("]]")

    def _read_case_patterns(self) -> None:
        self._script.plain = False
        if self._skip_space() == "(":
            self._position += 1
        elif _bare_text(self._read_parts()) == "esac":
            return
        self._skip_words_to(")")

    def _skip_words_to(self, end: str) -> None:
        """Pass over words and operators. Only the substitutions among them run."""
        while character := self._skip_space():
            if parts := self._read_parts():
                if _bare_text(parts) == end:
                    return
                continue
            self._position += 1
            if character == end:
                return
            if end == ")" and character != "|":
                break
        raise Unreadable

    # Redirections

    def _read_redirection(self, redirection: re.Match[str], command: Command) -> None:
        self._skip_blanks()
        if not (parts := self._read_parts()):
            raise Unreadable
        if not (command.words and _TO_NO_FILE.fullmatch(self._since(redirection.start()))):
            self._script.plain = False
        operator = redirection[1]
        if operator == "<<<":
            command.stdin = join(parts)
        elif operator in ("<<", "<<-"):
            expands = all(part.kind is not Kind.QUOTED for part in parts)
            document = _HereDocument(command, join(parts).text, operator == "<<-", expands)
            self._here_documents.append(document)

    def _read_here_document(self, document: _HereDocument) -> None:
        lines = []
        while self._position < len(self._source):
            found = self._require(_CONTINUED_LINE if document.expands else _LINE)
            line = found[1].replace("\\\n", "")
            line = line.lstrip("\t") if document.strips_tabs else line
            if line == document.delimiter:
                break
            lines.append(line + "\n")
        text = "".join(lines)
        parts = self._read_expansions_in(text) if document.expands else [Part(Kind.QUOTED, text)]
        document.command.stdin = join(parts)

    # Words

    def _read_parts(self) -> list[Part]:
        """Read one word. The list is empty if none starts here."""
        parts: list[Part] = []
        while character := self._peek():
            start = self._position
            if bare := self._take(_BARE):
                parts.append(Part(Kind.BARE, bare[0]))
            elif character == "\\":
                self._script.joins_lines |= self._at("\\\n")
                parts += self._read_escape()
            elif character == "'":
                parts.append(Part(Kind.QUOTED, self._require(_SINGLE_QUOTED)[1]))
            elif self._at("$'"):
                self._script.plain = False
                parts.append(Part(Kind.QUOTED, decode_escapes(self._require(_ESCAPE_QUOTED)[1])))
            elif self._at(('"', '$"')):
                self._script.plain &= character == '"'
                self._position = self._source.index('"', start) + 1
                parts += self._read_quoted(closed=True)
            elif character in "$`":
                parts.append(self._read_expansion(quoted=False))
            elif self._at(("<(", ">(")):
                self._read_substitution()
                parts.append(Part(Kind.VALUE, self._since(start)))
            elif character == "(" and _opens_group(parts) and not self._at("()"):
                self._script.plain = False
                self._position += 1
                with self._nesting():
                    self._skip_words_to(")")
                parts.append(Part(Kind.VALUE, self._since(start)))
            else:
                break
        return parts

    def _read_escape(self) -> list[Part]:
        escaped = self._source[self._position + 1 : self._position + 2]
        self._position += 1 + len(escaped)
        return [] if escaped == "\n" else [Part(Kind.QUOTED, escaped or "\\")]

    def _read_quoted(self, *, closed: bool) -> list[Part]:
        """Read up to the closing double quote, or else to the end, as in a here-document."""
        parts = [Part(Kind.QUOTED, "")]
        while character := self._peek():
            if text := self._take(_QUOTED_TEXT):
                parts.append(Part(Kind.QUOTED, text[0]))
            elif self._at(("\\$", "\\`", "\\\\", "\\\n")) or (closed and self._at('\\"')):
                parts += self._read_escape()
            elif character in "$`":
                parts.append(self._read_expansion(quoted=True))
            else:
                self._position += 1
                if closed and character == '"':
                    return parts
                parts.append(Part(Kind.QUOTED, character))
        if closed:
            raise Unreadable
        return parts

    def _read_expansions_in(self, text: str) -> list[Part]:
        with self._nesting():
            return _Parser(text, self._script, self._depth)._read_quoted(closed=False)

    def _read_expansion(self, *, quoted: bool) -> Part:
        start = self._position
        if self._at("`"):
            escapes = r'\\([$`\\"])|\\\n' if quoted else r"\\([$`\\])|\\\n"
            source = re.sub(escapes, r"\1", self._require(_BACKQUOTED)[1])
            with self._nesting():
                _Parser(source, self._script, self._depth).read_commands()
        elif self._at("$("):
            self._read_substitution()
        elif self._at(("${ ", "${\t", "${\n", "${|", "$\\\n")):  # versions of bash differ on these
            raise Unreadable
        elif self._at("${"):
            self._position += 2
            self._skip_to("}", nested=None, quoted=quoted)
        elif self._at("$["):
            self._position += 2
            self._skip_to("]", nested="[", quoted=True)
        elif not self._take(_PARAMETER):
            self._position += 1
            return Part(Kind.QUOTED if quoted else Kind.BARE, "$")
        self._script.expands = True
        text = self._since(start)
        is_list = text == "$@" or (text.startswith("${") and "@" in text)
        return Part(Kind.VALUE if quoted and not is_list else Kind.FIELDS, text)

    def _read_substitution(self) -> None:
        """Read `$(…)`, `<(…)` or `>(…)`. A line end inside starts no outer here-document."""
        self._script.expands = True
        self._position += 1
        outer, self._here_documents = self._here_documents, []
        self._read_parentheses()
        self._here_documents = outer + self._here_documents

    def _skip_to(self, end: str, *, nested: str | None, quoted: bool) -> None:
        """Pass over the rest of `${…}` or of arithmetic, reading the substitutions in it."""
        with self._nesting():
            while character := self._peek():
                if self._take(_INERT):
                    continue
                if character == "\\":
                    self._read_escape()
                elif self._at("$'"):
                    self._require(_ESCAPE_QUOTED)
                elif character == "'":
                    text = self._require(_SINGLE_QUOTED)[1]
                    self._read_expansions_in(text if quoted else "")
                elif character in "$`":
                    self._read_expansion(quoted=quoted)
                elif not quoted and self._at(("<(", ">(")):
                    self._read_substitution()
                else:
                    self._position += 1
                    if character == end:
                        return
                    if character == '"':
                        self._read_quoted(closed=True)
                    elif character == nested:
                        self._skip_to(end, nested=nested, quoted=quoted)
        raise Unreadable

    # The cursor

    def _peek(self) -> str:
        return self._source[self._position : self._position + 1]

    def _at(self, text: str | tuple[str, ...]) -> bool:
        return self._source.startswith(text, self._position)

    def _since(self, start: int) -> str:
        return self._source[start : self._position]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._position):
            self._position = found.end()
        return found

    def _require(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := self._take(pattern)):
            raise Unreadable
        return found

    def _skip_blanks(self) -> str:
        """Pass over spaces and tabs, and return the next character."""
        self._script.tokens += 1
        if self._script.tokens > MAX_TOKENS:
            raise Unreadable
        self._take(_BLANKS)
        return self._peek()

    def _skip_space(self) -> str:
        """Pass over blanks, comments, line ends and here-documents. Return the next character."""
        while (character := self._skip_blanks()) in ("\n", "#"):
            if self._take(_COMMENT):
                self._script.plain = False
                continue
            self._position += 1
            documents, self._here_documents = self._here_documents, []
            for document in documents:
                self._read_here_document(document)
        return character

    @contextmanager
    def _nesting(self) -> Iterator[None]:
        if self._depth == MAX_NESTING:
            raise Unreadable
        self._depth += 1
        yield
        self._depth -= 1


def _bare_text(parts: list[Part]) -> str:
    """Return a word's text if it has no quote or expansion, as a keyword must not."""
    is_bare = all(part.kind is Kind.BARE for part in parts)
    return "".join(part.text for part in parts) if is_bare else ""


def _opens_group(parts: list[Part]) -> bool:
    """Return whether a `(` after these parts opens an array or an extended glob."""
    return bool(parts) and parts[-1].kind is Kind.BARE and parts[-1].text[-1] in "=?*+@!"
