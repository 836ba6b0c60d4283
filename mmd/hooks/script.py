"""Runs a `command:` hook."""

import os
from collections.abc import Sequence

from msgspec import Struct

from mmd.clock import Clock
from mmd.config.values import Hook
from mmd.errors import ProcessError
from mmd.hooks.reply import MAX_REPLY_BYTES, Finished
from mmd.processes import ProcessEnv, Scope, Tail


class Script(Struct, frozen=True):
    """One run of a hook's command, in the session that declared it."""

    hook: Hook
    place: ProcessEnv
    scope: Scope
    clock: Clock

    async def execute(
        self, stdin: bytes, command: Sequence[str] = (), env: dict[str, str] | None = None
    ) -> Finished:
        """Run the hook's line, or `command` in its place, with `env` added."""
        hook, stdout, stderr = self.hook, bytearray(), Tail()

        def collect(chunk: bytes) -> None:
            stdout.extend(chunk)
            if len(stdout) > MAX_REPLY_BYTES:
                raise ProcessError(f"printed more than {MAX_REPLY_BYTES >> 20} MiB", str(stderr))

        own = {"MM_CONFIG_DIR": os.path.dirname(hook.origin.file), "MM_HOOK_EVENT": hook.event}
        try:
            async with self.clock.limit(hook.timeout):
                status = await self.scope.run(
                    command or ("/bin/sh", "-c", hook.command or ""),
                    self.place.with_env(own | (env or {})),
                    stdin=stdin,
                    stdout=collect,
                    stderr=stderr,
                )
        except TimeoutError:
            raise ProcessError(f"timed out after {hook.timeout:g} s", str(stderr)) from None
        return Finished(status, bytes(stdout), str(stderr))
