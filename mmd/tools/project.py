"""What an agent is told of the project that it works in: AGENTS.md or CLAUDE.md, and skills."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from mmclient.contract import config_dir
from mmd.config.rules_in_force import RulesInForce
from mmd.config.values import Agent
from mmd.errors import ToolError
from mmd.events import Emit, Notice
from mmd.messages import join
from mmd.paths import is_within, relative_to
from mmd.processes import ProcessEnv
from mmd.tools.markdown import (
    GUIDE_NAMES,
    Warn,
    check_length,
    printable,
    read_markdown,
    resolve_markdown,
)
from mmd.tools.skills import Skill, find_skills

MAX_NOTICES = 20
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")
_SKILLS_INTRODUCTION = "Skills. When one fits the task, first read its file, then follow it:"


class Project(Struct, frozen=True):
    folders: tuple[str, ...] = ()
    """From the repository's root down to the working directory. Empty without `projectContext`."""
    instructions: str = ""
    """For the system prompt: the guides of those folders and of the user, and the skills."""
    skills: Mapping[str, Skill] = {}
    notices: tuple[str, ...] = ()
    """What was left out, and why."""


async def load_project(
    agent: Agent, env: ProcessEnv, rules: RulesInForce, *, is_top: bool
) -> Project:
    """Read an agent's guides and skills. Without `projectContext` it gets only its own skills."""
    has_context = _has_context(agent, is_top)
    if not has_context and not agent.skills:
        return Project()
    folders = _down_from_the_repository(env.cwd)
    covered = folders if has_context else ()
    own_folder = config_dir(env.env)
    guide_folders = dict.fromkeys([own_folder, *folders]) if has_context else {}
    guides = list(filter(None, map(_find_guide, guide_folders)))
    sources = _skill_sources(agent, own_folder, covered)
    if not guides and not sources:
        return Project(covered)

    def read() -> Project:
        problems: list[str] = []
        paragraphs = [_read_guide(path, folders[0], rules, problems.append) for path in guides]
        skills = find_skills(sources, folders[0], rules, problems.append)
        instructions = join(*paragraphs, _list_skills(skills, env.cwd))
        return Project(covered, instructions, skills, _as_notices(problems))

    return await asyncio.to_thread(read)


async def load_user_skills(
    agent: Agent, env: ProcessEnv, rules: RulesInForce
) -> Mapping[str, Skill]:
    """Return the skills of a top agent that `/NAME` runs. `load_project` reports faulty ones."""
    folders = _down_from_the_repository(env.cwd)
    covered = folders if _has_context(agent, is_top=True) else ()
    sources = _skill_sources(agent, config_dir(env.env), covered)
    if not sources:
        return {}
    skills = await asyncio.to_thread(find_skills, sources, folders[0], rules, lambda _: None)
    return {name: skill for name, skill in skills.items() if skill.for_user}


class SubfolderGuides:
    """The guides that the system prompt lacks. Each is read when a file tool first goes there."""

    def __init__(self, project: Project, rules: RulesInForce, emit: Emit) -> None:
        self._root = project.folders[0] if project.folders else None
        self._guides = dict.fromkeys(project.folders, "")
        self._rules = rules
        self._emit = emit

    async def visit(self, path: str, was_told: Callable[[str], bool]) -> str:
        """Return the guides above `path` that the model lacks, as it does after a summary."""
        guides: list[str] = []
        folder = os.path.dirname(path)
        while self._root and folder != self._root and is_within(self._root, folder):
            if folder not in self._guides:
                self._guides[folder] = await self._read(folder, self._root)
            guides.insert(0, self._guides[folder])
            folder = os.path.dirname(folder)
        return join(*(guide for guide in guides if guide and not was_told(guide)))

    async def _read(self, folder: str, root: str) -> str:
        if not (path := _find_guide(folder)):
            return ""
        problems: list[str] = []
        guide = await asyncio.to_thread(
            _read_guide, path, root, self._rules, problems.append, strict=True
        )
        for notice in _as_notices(problems):
            self._emit(Notice(notice))
        return guide


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK)  # quicker than `os.path.exists`, which raises inside


def _has_context(agent: Agent, is_top: bool) -> bool:
    return is_top if agent.project_context is None else agent.project_context


def _skill_sources(agent: Agent, own_folder: str, folders: Sequence[str]) -> list[str]:
    """Return the places to look for skills, from the highest precedence down."""
    if not folders or not agent.tools:
        return list(agent.skills)
    in_project = [f"{folder}/{name}" for folder in reversed(folders) for name in _SKILL_FOLDERS]
    return [*agent.skills, *filter(_exists, [*in_project, f"{own_folder}/skills"])]


def _down_from_the_repository(cwd: str) -> tuple[str, ...]:
    """Return the folders from the root of the git repository to `cwd`; outside one, `cwd`."""
    folders: tuple[str, ...] = (cwd,)
    while not _exists(f"{folders[0]}/.git"):
        if not (parent := folders[0].rpartition("/")[0]):
            return (cwd,)
        folders = (parent, *folders)
    return folders


def _find_guide(folder: str) -> str | None:
    return next(filter(_exists, (f"{folder}/{name}" for name in GUIDE_NAMES)), None)


def _read_guide(
    path: str, root: str, rules: RulesInForce, warn: Warn, *, strict: bool = False
) -> str:
    """Return a guide under a heading. A `strict` one may not be a link out of the project."""
    try:
        target = resolve_markdown(path, root, rules)
        if strict and not is_within(root, target):
            raise ToolError("it is a link to a file outside the project")
        text = read_markdown(target, warn).strip()
        check_length(text)
    except ToolError as error:
        warn(f"{path} is left out: {error}")
        return ""
    return text and f"Instructions from {path}:\n{text}"


def _list_skills(skills: Mapping[str, Skill], cwd: str) -> str:
    # A small model copies a short path well, and makes up its own for a long one.
    lines = [
        f"- {skill.name} ({relative_to(cwd, skill.file) or skill.file}): {skill.description}"
        for skill in skills.values()
        if skill.for_model
    ]
    return "\n".join([_SKILLS_INTRODUCTION, *lines]) if lines else ""


def _as_notices(problems: Sequence[str]) -> tuple[str, ...]:
    notices = [printable(problem) for problem in problems[:MAX_NOTICES]]
    if len(problems) > MAX_NOTICES:
        notices.append(f"{len(problems) - MAX_NOTICES} more problems with skills are not shown")
    return tuple(notices)
