"""Split a bash line into the simple commands that it would run, without running anything."""

from __future__ import annotations

import re

UNKNOWN = "\0"  # Stands for text that exists only once the line runs, such as $x or $(date).
HOME = "/home/user"  # Stands for ~ and $HOME.
MAX_DEPTH = 24

KEYWORDS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do"}
BLOCK_HEADS = {"function", "coproc", "time", "for", "select"}
VARIABLES = {"HOME": HOME, "PWD": "."}
C_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}

BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
OPERATOR = re.compile(r"(?:[0-9]*|&)(<<<|<<-?|[<>](?!\()[>&|]?)|(;;&?|;&|\(\(|[;&|()\n]|\Z)")
PLAIN = re.compile(r"[^ \t\n;&|()<>'\"\\$`{]+")
PLAIN_IN_QUOTES = re.compile(r"[^()'\"\\$`}]+")
TILDE = re.compile(r"~(\w*)(?=[/ \t\n;&|()<>])", re.ASCII)
BRACE_LIST = re.compile(r"\{[\w./*+~-]*,[\w./*+~,-]*\}", re.ASCII)
PARAMETER = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)


class UnreadableError(Exception):
    """The line is not one that this reader can follow."""


class Command:
    """A program with its arguments, unquoted, and the text on its standard input."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.stdin = UNKNOWN


def commands_of(line: str, depth: int) -> list[Command]:
    """Return every command of the line, those in substitutions and subshells included."""
    commands: list[Command] = []
    _Reader(line + "\n", commands).read_list("", depth)
    return commands


def deeper(depth: int) -> int:
    """Count one more level of nesting."""
    if depth >= MAX_DEPTH:
        raise UnreadableError
    return depth + 1


class _Reader:
    def __init__(self, text: str, commands: list[Command]) -> None:
        self.text = text
        self.at = 0
        self.commands = commands
        # Here-documents whose bodies start on the next line: owner, delimiter, quoted, `<<-`.
        self.awaited: list[tuple[Command, str, bool, bool]] = []

    def read_list(self, closer: str, depth: int) -> None:
        """Read commands up to `closer`, which is ")" or, for the end of the text, ""."""
        depth = deeper(depth)
        command = Command()
        while True:
            operator = self._operator(depth)
            if operator is None:
                self._add_word(command, depth)
                continue
            if operator.startswith(("<", ">")):
                self._redirect(operator, command, depth)
                continue
            if command.words:
                self.commands.append(command)
            command = Command()
            if operator == closer:
                return
            if operator in ("", ")"):
                raise UnreadableError
            if operator == "((":
                self._arithmetic(depth)
            elif operator == "(":
                self.read_list(")", depth)
            elif operator in (";;", ";;&", ";&"):
                self._skip_to((")", "esac"), depth)

    def _add_word(self, command: Command, depth: int) -> None:
        word, written = self._word(depth)
        first = not command.words
        if written.endswith("=") and self._take("("):
            self._skip_to((")",), depth)
        elif first and written == "case":
            self._skip_to((")", "esac"), depth)
        elif first and written == "[[":
            self._skip_to(("]]",), depth)
        elif not first and written in ("{", "do") and command.words[0] in BLOCK_HEADS:
            command.words.clear()
        elif not (first and written in KEYWORDS):
            command.words.append(word)

    def _skip_to(self, ends: tuple[str, ...], depth: int) -> None:
        """Pass over an array, a case pattern or a test, where only substitutions run."""
        while True:
            token = self._operator(depth)
            if token == "":
                raise UnreadableError
            if (token or self._word(depth)[1]) in ends:
                return

    def _operator(self, depth: int) -> str | None:
        """Take the next operator: "" at the end of the text, None before a word."""
        self._match(BLANKS)
        found = self._match(OPERATOR)
        if not found:
            return None
        if found[0] == "\n":
            self._here_documents(depth)
        return found[1] or found[2]

    def _redirect(self, operator: str, command: Command, depth: int) -> None:
        self._match(BLANKS)
        word, written = self._word(depth)
        if not written:
            raise UnreadableError
        if operator == "<<<":
            command.stdin = word
        elif operator.startswith("<<"):
            self.awaited.append((command, word, word != written, operator == "<<-"))

    def _here_documents(self, depth: int) -> None:
        for command, delimiter, quoted, indented in self.awaited:
            body = []
            while True:
                line = self._until("\n")
                line = line.lstrip("\t") if indented else line
                if line == delimiter:
                    break
                body.append(line + "\n")
            text = "".join(body)
            command.stdin = text if quoted else _Reader(text, self.commands)._expand("", depth)
        self.awaited.clear()

    def _word(self, depth: int) -> tuple[str, str]:
        """Take a word; return its value and how it was written."""
        start = self.at
        parts = []
        if tilde := self._match(TILDE):
            parts.append("/home/" + tilde[1] if tilde[1] else HOME)
        while (part := self._word_part(depth)) is not None:
            parts.append(part)
        return "".join(parts), self.text[start : self.at]

    def _word_part(self, depth: int) -> str | None:
        if plain := self._match(PLAIN):
            return plain[0]
        if self._take("'"):
            return self._until("'")
        if self._take('"') or self._take('$"'):
            return self._expand('"', depth)
        if self._take("$'"):
            return re.sub(r"(?s)\\(.)", lambda m: C_ESCAPES.get(m[1], UNKNOWN), self._escaped("'"))
        if self._take("\\"):
            return self._next().strip("\n")
        if self._take("<(") or self._take(">("):
            self.read_list(")", depth)
            return "/dev/fd/" + UNKNOWN
        if self._match(BRACE_LIST):
            return UNKNOWN
        return "{" if self._take("{") else self._substitution("", depth)

    def _expand(self, closer: str, depth: int) -> str:
        """Take text in which only `$`, backquotes and backslashes act, up to `closer`."""
        depth = deeper(depth)
        parts = []
        while not (self._take(closer) if closer else self.at == len(self.text)):
            if plain := self._match(PLAIN_IN_QUOTES):
                parts.append(plain[0])
            elif (value := self._substitution(closer, depth)) is not None:
                parts.append(value)
            elif (char := self._next()) == "\\":
                char = self._next()
                parts.append(char.strip("\n") if char in "$`\\\n" + closer else "\\" + char)
            elif closer in ("}", ")") and char in "'\"":
                parts.append(self._expand(char, depth))
            elif closer == ")" and char == "(":
                parts.append(self._expand(")", depth))
            else:
                parts.append(char)
        return "".join(parts)

    def _substitution(self, closer: str, depth: int) -> str | None:
        if self._take("$(("):
            self._arithmetic(depth)
        elif self._take("$("):
            self.read_list(")", depth)
        elif self._take("`"):
            escape = r'\\([$`\\"])' if closer == '"' else r"\\([$`\\])"
            script = re.sub(escape, r"\1", self._escaped("`"))
            _Reader(script + "\n", self.commands).read_list("", depth)
        elif self._take("${"):
            return VARIABLES.get(self._expand("}", depth).partition(":")[0], UNKNOWN)
        elif self._take("$"):
            name = self._match(PARAMETER)
            return VARIABLES.get(name[0], UNKNOWN) if name else "$"
        else:
            return None
        return UNKNOWN

    def _arithmetic(self, depth: int) -> None:
        self._expand(")", depth)
        if not self._take(")"):
            raise UnreadableError

    def _escaped(self, closer: str) -> str:
        """Take text as written, up to a `closer` that has no backslash before it."""
        start = self.at
        while (char := self._next()) != closer:
            if char == "\\":
                self._next()
        return self.text[start : self.at - 1]

    def _until(self, closer: str) -> str:
        start, end = self.at, self.text.find(closer, self.at)
        if end < 0:
            raise UnreadableError
        self.at = end + 1
        return self.text[start:end]

    def _next(self) -> str:
        if self.at == len(self.text):
            raise UnreadableError
        self.at += 1
        return self.text[self.at - 1]

    def _take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        if found:
            self.at += len(expected)
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found
