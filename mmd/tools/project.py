"""What an agent is told of the project that it works in: AGENTS.md, and the skills."""

import asyncio
import os
from collections.abc import Sequence

from msgspec import Struct

from mmd.errors import ToolError
from mmd.events import Emit, Notice
from mmd.messages import join
from mmd.paths import relative_to
from mmd.tools.skills import find_skills, read_markdown, shown

MAX_GUIDE_CHARACTERS = 100_000
MAX_NOTICES = 20
_GUIDE = "AGENTS.md"
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")
_SKILLS_INTRODUCTION = "Skills. When one fits the task, first read its file, then follow it:"


class Project(Struct, frozen=True):
    instructions: str = ""
    skill_folders: tuple[str, ...] = ()


async def open_project(
    cwd: str, own_skills: Sequence[str], *, context: bool, project_skills: bool, emit: Emit
) -> Project:
    """Without `context`, the agent gets its own skills alone."""
    folders = _up_to_the_repository(cwd) if context else []
    guides = _existing(folders[::-1], [_GUIDE])
    sources = [*own_skills, *_existing(folders, _SKILL_FOLDERS if project_skills else ())]
    if not guides and not sources:
        return Project()
    problems: list[str] = []
    project = await asyncio.to_thread(_read, cwd, guides, sources, problems)
    for problem in problems[:MAX_NOTICES]:
        emit(Notice(shown(problem)))
    if len(problems) > MAX_NOTICES:
        emit(Notice(f"{len(problems) - MAX_NOTICES} more problems with skills are not shown"))
    return project


def _up_to_the_repository(cwd: str) -> list[str]:
    """`cwd` and its parents up to the root of its Git repository; outside one, `cwd` alone."""
    folders = [cwd]
    while not os.access(f"{folders[-1]}/.git", os.F_OK):
        if not (parent := folders[-1].rpartition("/")[0]):
            return [cwd]
        folders.append(parent)
    return folders


def _existing(folders: Sequence[str], names: Sequence[str]) -> list[str]:
    paths = [f"{folder}/{name}" for folder in folders for name in names]
    return [path for path in paths if os.access(path, os.F_OK)]


def _read(cwd: str, guides: Sequence[str], sources: Sequence[str], problems: list[str]) -> Project:
    paragraphs = []
    for path in guides:
        try:
            paragraphs.append(_read_guide(path, problems))
        except ToolError as error:
            problems.append(f"{path} is left out: {error}")
    if skills := find_skills(sources, problems.append):
        # A small model copies a short path well, and makes up its own for a long one.
        lines = [
            f"- {s.name} ({relative_to(cwd, s.file) or s.file}): {s.description}" for s in skills
        ]
        paragraphs.append("\n".join([_SKILLS_INTRODUCTION, *lines]))
    return Project(join(*paragraphs), tuple(skill.folder for skill in skills))


def _read_guide(path: str, problems: list[str]) -> str:
    text = read_markdown(path, problems.append).strip()
    if len(text) > MAX_GUIDE_CHARACTERS:
        raise ToolError(f"it is over the limit of {MAX_GUIDE_CHARACTERS:,} characters")
    return text and f"Instructions from {path}:\n{text}"
