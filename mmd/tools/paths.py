"""Where a path that a model wrote really leads."""

import os

from mmd.errors import MmError, ToolError
from mmd.processes import ProcessEnv

MAX_PATH_CHARACTERS = 4096


def check_working_directory(env: ProcessEnv) -> None:
    """End the turn if the session's folder is gone: no call can work, so a retry is no use."""
    if not os.path.isdir(env.cwd):
        raise MmError(
            f"the session's folder {env.cwd} no longer exists. Create or restore it and ask "
            "again, or start mm in another folder"
        )


def resolve(path: str, env: ProcessEnv) -> str:
    """An absolute path with no link in it. The file need not exist."""
    if not path or "\0" in path or len(path) > MAX_PATH_CHARACTERS:
        raise ToolError("`path` is not the name of a file")
    if path.startswith("~/") and (home := env.env.get("HOME")):
        path = home + path[1:]
    try:
        return os.path.realpath(os.path.join(env.cwd, path)).encode().decode()
    except UnicodeEncodeError as error:  # neither a hook nor the user could be told of it
        raise ToolError(f"{path} is a link to a name that is not UTF-8") from error
    except (OSError, RecursionError) as error:
        raise ToolError(f"the links in {path} cannot be followed") from error
