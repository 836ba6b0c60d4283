"""Agent Skills: folders whose SKILL.md starts with a name and a description."""

import asyncio
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct
from ruamel.yaml import YAML

from mmd.config.rules_in_force import RulesInForce
from mmd.errors import ToolError, UsageError
from mmd.messages import join
from mmd.tools.markdown import (
    SKILL_FILE,
    Warn,
    check_length,
    printable,
    read_markdown,
    resolve_markdown,
)

MAX_SKILLS = 200
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_HEADER_CHARACTERS = 16_000

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_UNQUOTED_VALUE = re.compile(r"^([\w-]+:)[ \t]+([^\s\"'|>].*)$", re.MULTILINE)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Header(Struct, frozen=True):
    name: str
    description: str
    hint: str
    for_model: bool
    for_user: bool


class Skill(Struct, frozen=True):
    name: str
    description: str
    hint: str
    """What to type after `/NAME`."""
    for_model: bool
    """Whether the system prompt lists it."""
    for_user: bool
    """Whether `/NAME` runs it."""
    folder: str
    """With links resolved."""
    source: str
    """The path that it was found at, which may go through a link."""
    target: str
    """The file that its SKILL.md is, or links to."""

    @property
    def file(self) -> str:
        return os.path.join(self.folder, SKILL_FILE)

    async def prompt(self, argument: str) -> str:
        """Return the question that `/NAME argument` stands for."""
        try:
            text = await asyncio.to_thread(read_markdown, self.target, lambda _: None)
            check_length(text)
        except ToolError as error:
            raise UsageError(f"cannot run the skill {self.file}: {error}") from error
        header = _HEADER.match(text[:MAX_HEADER_CHARACTERS])
        body = text[header.end() :] if header else text
        return join(
            f"/{self.name} {argument}".rstrip(),
            f"Follow the skill {self.name}, whose files are in {self.folder}:",
            body.strip().replace("$ARGUMENTS", argument),
        )


def find_skills(
    sources: Iterable[str], project_root: str, rules: RulesInForce, warn: Warn
) -> dict[str, Skill]:
    """Load each source, a skill or a folder of skills. The first skill of a name wins."""
    skills: dict[str, Skill] = {}
    for count, folder in enumerate(_skill_folders(sources, warn)):
        if count == MAX_SKILLS:
            warn(f"only the first {MAX_SKILLS} skills are used")
            break
        try:
            skill = _load_skill(folder, project_root, rules, warn)
        except ToolError as error:
            warn(f"the skill {os.path.join(folder, SKILL_FILE)} is left out: {error}")
        else:
            skills.setdefault(skill.name, skill)
    return skills


def _skill_folders(sources: Iterable[str], warn: Warn) -> Iterator[str]:
    for source in sources:
        try:
            names = sorted(os.listdir(source))
        except OSError as error:
            warn(f"the skills in {source} are left out: {str(error.strerror).lower()}")
            continue
        folders = [source] if SKILL_FILE in names else [os.path.join(source, n) for n in names]
        for folder in folders:
            if os.path.lexists(os.path.join(folder, SKILL_FILE)):
                yield folder
            elif os.path.lexists(misnamed := os.path.join(folder, SKILL_FILE.lower())):
                warn(f"the skill {misnamed} is left out: its file must be named {SKILL_FILE}")


def _load_skill(folder: str, project_root: str, rules: RulesInForce, warn: Warn) -> Skill:
    target = resolve_markdown(os.path.join(folder, SKILL_FILE), project_root, rules)
    header = parse_header(read_markdown(target, warn)[:MAX_HEADER_CHARACTERS])
    name = header.name or os.path.basename(folder)
    return Skill(
        name="-".join(name.split()),  # it is typed as one word
        description=header.description,
        hint=header.hint,
        for_model=header.for_model,
        for_user=header.for_user,
        folder=os.path.realpath(folder),
        source=folder,
        target=target,
    )


@lru_cache(MAX_SKILLS)
def parse_header(text: str) -> Header:
    """Return the fields at the top of a SKILL.md. Raises `ToolError`."""
    if not (header := _HEADER.match(text)):
        raise ToolError("it does not start with a header between two `---` lines")
    fields = _load_yaml(header[1].replace("\N{NO-BREAK SPACE}", " "))
    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise ToolError("its header has no `description`")
    name = fields.get("name", "")
    if not isinstance(name, str) or len(name) > MAX_NAME_CHARACTERS:
        raise ToolError(f"its `name` must be text of at most {MAX_NAME_CHARACTERS} characters")
    hint = fields.get("argument-hint", "")
    if isinstance(hint, list):  # as YAML reads the usual `[file]`
        hint = f"[{', '.join(map(str, hint))}]"
    return Header(
        name=_one_line(name),
        description=_one_line(description),
        hint=_one_line(str(hint)),
        for_model=not _flag(fields, "disable-model-invocation", default=False),
        for_user=_flag(fields, "user-invocable", default=True),
    )


def _flag(fields: dict[object, object], key: str, *, default: bool) -> bool:
    # The comment is still there if the header had to be read with its values in quotes.
    word = str(fields.get(key, "")).partition("#")[0].strip().lower()
    if word and word not in _FLAGS:
        raise ToolError(f"its `{key}` must be true or false")
    return _FLAGS.get(word, default)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())[:MAX_DESCRIPTION_CHARACTERS]


def _load_yaml(header: str) -> dict[object, object]:
    # Many skills in use have a line like `description: Use when: …`, which YAML refuses.
    quoted = _UNQUOTED_VALUE.sub(
        lambda line: f"{line[1]} {json.dumps(line[2], ensure_ascii=False)}", header
    )
    for text in (header, quoted):
        try:
            fields = YAML(typ="base", pure=True).load(text)
        except Exception as error:  # a wild escape or directive raises built-in types
            problem = getattr(error, "problem", None) or "it cannot be read"
        else:
            return fields if isinstance(fields, dict) else {}
    raise ToolError(f"its header is not valid YAML: {problem}")
