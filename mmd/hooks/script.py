"""Run a `command:` hook."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from mmd.errors import ProcessError
from mmd.hooks.chain import Guard
from mmd.hooks.reply import MAX_REPLY_BYTES, Finished, show_size, timed_out
from mmd.hooks.supervisor import Supervisor
from mmd.processes import ProcessEnv, Scope, Tail


class Script(Struct, frozen=True):
    """A hook's command, which runs in the session that declared it."""

    guard: Guard
    supervisor: Supervisor

    async def execute(
        self, stdin: bytes, command: Sequence[str] = (), variables: Mapping[str, str] = {}
    ) -> Finished:
        """Run the hook's line, or `command` in its place, with `variables` added."""
        hook = self.guard.hook
        stdout = bytearray()
        stderr = Tail()

        def collect(chunk: bytes) -> None:
            stdout.extend(chunk)
            if len(stdout) > MAX_REPLY_BYTES:
                raise ProcessError(f"printed more than {show_size(MAX_REPLY_BYTES)}", str(stderr))

        scope, env = await self._scope_and_env(command, variables)
        try:
            async with (
                self.supervisor.script_run(self.guard) as (clock, token),
                clock.limit(hook.timeout),
            ):
                # In the sandbox, any command could read the token and start an unguarded agent.
                granted = {} if hook.sandbox else token
                status = await scope.run(
                    command or ("/bin/sh", "-c", hook.command or ""),
                    env.with_env({**granted, "MM_HOOK_EVENT": hook.event}),
                    stdin=stdin,
                    stdout=collect,
                    stderr=stderr,
                )
        except TimeoutError:
            raise ProcessError(timed_out(hook.timeout), str(stderr)) from None
        return Finished(status, bytes(stdout), str(stderr))

    async def _scope_and_env(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> tuple[Scope, ProcessEnv]:
        """Return where the script runs: in the sandbox, or outside with a cleaned `PATH`."""
        hook = self.guard.hook
        owner = self.guard.owner
        added = {"MM_CONFIG_DIR": os.path.dirname(hook.origin.file), **variables}
        if hook.sandbox:
            if not (owner.sandbox and owner.command_env):
                raise ProcessError("needs a sandbox, and there is none")
            return await owner.sandbox.scope(), owner.command_env().with_env(added)
        env = owner.process_env.with_env(added)
        if owner.sandbox:
            env = owner.sandbox.program_env(command or hook.command or "", env)
        return owner.scope, env
