"""The environment of hooks, servers and callees that run outside.

It keeps them from loading any code that a command could have written.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from mmd.config.scripts import Program
from mmd.processes import ProcessEnv
from mmd.sandbox.safe_files import resolve_all
from mmd.sandbox.scripts import module_files, scripts_of
from mmd.sandbox.toolchains import search_path

_SEARCH_VARIABLES = ("PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "LD_LIBRARY_PATH")

IsChangeable = Callable[[str], bool]


def trusted_folders(folders: Sequence[str], is_changeable: IsChangeable) -> list[str]:
    """Leave out the folders that commands can change or redirect, relative ones included."""

    def is_trusted(folder: str) -> bool:
        steps = (step for path, links in resolve_all([folder]) for step in (path, *links))
        return os.path.isabs(folder) and not any(map(is_changeable, steps))

    return list(filter(is_trusted, folders))


def program_env(
    command: str | Sequence[str], env: ProcessEnv, is_changeable: IsChangeable
) -> ProcessEnv:
    variables = dict(env.env)
    for name in ("PATH", *_SEARCH_VARIABLES):
        if name in variables:
            kept = trusted_folders(variables.pop(name).split(os.pathsep), is_changeable)
            if kept or name == "PATH":
                variables[name] = os.pathsep.join(kept) or os.defpath
    # Python would search the script's folder, or for `-c` the project, before its own library.
    variables["PYTHONSAFEPATH"] = "1"
    scripts = scripts_of(command, env)
    folders = [os.path.dirname(os.path.realpath(path)) for path in scripts if _may_import(path)]
    if beside := trusted_folders(list(dict.fromkeys(folders)), is_changeable):
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [*beside, variables.get("PYTHONPATH")])
        )
    return replace(env, env=variables)


def _may_import(script: str) -> bool:
    """Return whether a script may import the files beside it. An installed program does not."""
    folder = os.path.basename(os.path.dirname(script))
    return folder not in ("bin", "sbin") or script.endswith(".py")


def changes_to(program: Program, env: ProcessEnv, is_changeable: IsChangeable) -> Iterator[str]:
    """Yield a phrase for each thing that `program_env` makes a program find elsewhere."""
    folders = [os.path.join(program.cwd, folder) for folder in search_path(env.env)]
    trusted = trusted_folders(search_path(env.env), is_changeable)
    for argv in program.commands():
        for module in module_files(argv, program.cwd) if is_changeable(program.cwd) else ():
            yield f"does not find {module}, since commands can change its folder"
        if "/" in argv[0] or trusted == folders:
            continue
        before = shutil.which(argv[0], path=os.pathsep.join(folders))
        after = shutil.which(argv[0], path=os.pathsep.join(trusted))
        if before != after:
            instead = f"runs {after}" if after else f"does not find {argv[0]}"
            yield f"{instead}, since commands can change {before}"
