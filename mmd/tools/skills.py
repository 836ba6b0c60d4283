"""Agent Skills: folders whose SKILL.md starts with a name and a description."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct
from ruamel.yaml import YAML

from mmd.errors import ToolError
from mmd.tools import disk
from mmd.tools.text import LEGACY_ENCODING, decode, with_newlines

MAX_SKILLS = 200
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_HEADER_CHARACTERS = 16_000

_FILE = "SKILL.md"
_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_UNQUOTED_VALUE = re.compile(r"^([\w-]+:)[ \t]+([^\s\"'|>].*)$", re.MULTILINE)


class Skill(Struct, frozen=True):
    name: str
    description: str
    folder: str
    """With links resolved."""

    @property
    def file(self) -> str:
        return os.path.join(self.folder, _FILE)


def shown(text: str) -> str:
    """With a mark in place of each byte of a file's name that is not UTF-8."""
    return text.encode(errors="replace").decode()


def read_markdown(path: str, warn: Callable[[str], object]) -> str:
    target = os.path.realpath(path)
    # A repository can hold a link to any of the user's files, and this text goes to the model.
    if not target.lower().endswith(".md"):
        raise ToolError("it is a link to a file that is not Markdown")
    if shown(path + target) != path + target:
        raise ToolError("its path is not UTF-8")
    if (data := disk.load(target)) is None:
        raise ToolError("it is a link to nothing")
    text, encoding = decode(data)
    if encoding.name == LEGACY_ENCODING:
        warn(f"{path} is not UTF-8, so it is read as Latin-1; save it as UTF-8")
    return with_newlines(text)


def find_skills(sources: Iterable[str], warn: Callable[[str], object]) -> list[Skill]:
    """Each source is a skill or a folder of skills. The first skill of a name wins."""
    skills: dict[str, Skill] = {}
    for count, folder in enumerate(_skill_folders(sources, warn)):
        if count == MAX_SKILLS:
            warn(f"only the first {MAX_SKILLS} skills are used")
            break
        file = os.path.join(folder, _FILE)
        try:
            name, description = _read_header(read_markdown(file, warn)[:MAX_HEADER_CHARACTERS])
        except ToolError as error:
            warn(f"the skill {file} is left out: {error}")
        else:
            name = name or os.path.basename(folder)
            skills.setdefault(name, Skill(name, description, os.path.realpath(folder)))
    return list(skills.values())


def _skill_folders(sources: Iterable[str], warn: Callable[[str], object]) -> Iterator[str]:
    for source in sources:
        try:
            names = sorted(os.listdir(source))
        except OSError as error:
            warn(f"the skills in {source} are left out: {str(error.strerror).lower()}")
            continue
        for folder in [source] if _FILE in names else [os.path.join(source, n) for n in names]:
            if os.path.lexists(os.path.join(folder, _FILE)):
                yield folder
            elif os.path.lexists(misnamed := os.path.join(folder, _FILE.lower())):
                warn(f"the skill {misnamed} is left out: its file must be named {_FILE}")


@lru_cache(MAX_SKILLS)
def _read_header(text: str) -> tuple[str, str]:
    if not (header := _HEADER.match(text)):
        raise ToolError("it does not start with a header between two `---` lines")
    fields = _load_yaml(header[1].replace("\N{NO-BREAK SPACE}", " "))
    if not isinstance(fields, dict):
        raise ToolError("its header has no `description`")
    name, description = fields.get("name", ""), fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise ToolError("its header has no `description`")
    if not isinstance(name, str) or len(name) > MAX_NAME_CHARACTERS:
        raise ToolError(f"its `name` must be text of at most {MAX_NAME_CHARACTERS} characters")
    return _one_line(name), _one_line(description)[:MAX_DESCRIPTION_CHARACTERS]


def _one_line(text: str) -> str:
    return " ".join(shown(text).split())


def _load_yaml(header: str) -> object:
    # Many skills in use have a line like `description: Use when: …`, which YAML refuses.
    quoted = _UNQUOTED_VALUE.sub(
        lambda line: f"{line[1]} {json.dumps(line[2], ensure_ascii=False)}", header
    )
    for text in (header, quoted):
        try:
            return YAML(typ="base", pure=True).load(text)
        except Exception as error:  # a wild escape or directive raises built-in types
            problem = getattr(error, "problem", None) or "it cannot be read"
    raise ToolError(f"its header is not valid YAML: {problem}")
