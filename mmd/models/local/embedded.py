"""Names the embedded model, and fetches it on its first use."""

import asyncio
import os
from collections.abc import Mapping

import msgspec

from mmclient import contract
from mmd.errors import ModelError
from mmd.events import Emit, Notice, Progress
from mmd.models.framing import Lines
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit, python_command

NAME = "granite-4.0-350m"
REPOSITORY = f"ibm-granite/{NAME}"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
_FETCH_VARIABLES = ("HF_", "SSL_CERT_", "XDG_", "HOME", "PATH", "LANG", "LC_")


class Embedded:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._fetching = asyncio.Lock()

    async def path(self, env: Mapping[str, str], emit: Emit) -> str:
        """Return the model's file, fetched if need be. If one session cancels, another goes on."""
        path = os.path.join(contract.cache_dir(), "models", f"{NAME}-{REVISION[:7]}-Q8_0.gguf")
        if not os.path.exists(path):
            emit(Notice(f"fetching the embedded model, once: {REPOSITORY}, 0.7 GB"))
            async with self._fetching:
                if not os.path.exists(path):
                    await self._fetch(path, env, emit)
        return path

    async def _fetch(self, path: str, env: Mapping[str, str], emit: Emit) -> None:
        lines = Lines()
        errors = Tail()
        progress = Progress("", 0, 0)

        def report(output: bytes) -> None:
            nonlocal progress
            for line in lines.feed(output):
                emit(progress := msgspec.json.decode(line, type=Progress))

        needed = {
            name: value
            for name, value in env.items()
            if name.startswith(_FETCH_VARIABLES) or name.upper().endswith("_PROXY")
        }
        command = python_command("mmd.models.local.fetch", path)
        try:
            process_env = ProcessEnv("/", needed, umask=0o077)
            status = await self._scope.run(command, process_env, stdout=report, stderr=errors)
        finally:
            if progress.done != progress.total:
                emit(Progress(progress.label, progress.total, progress.total))
        if status:
            cause = str(errors).rpartition("\n")[2] if status > 0 else describe_exit(status)
            raise ModelError(f"could not fetch the embedded model ({REPOSITORY}): {cause}")
