"""Run a `command:` hook."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from mmd.errors import ProcessError
from mmd.hooks.chain import Guard
from mmd.hooks.reply import MAX_REPLY_BYTES, Finished, show_size, timed_out
from mmd.hooks.supervisor import Supervisor
from mmd.processes import Tail


class Script(Struct, frozen=True):
    """A hook's command, which runs in the session that declared it."""

    guard: Guard
    supervisor: Supervisor

    async def execute(
        self, stdin: bytes, command: Sequence[str] = (), variables: Mapping[str, str] = {}
    ) -> Finished:
        """Run the hook's line, or `command` in its place, with `variables` added."""
        hook = self.guard.hook
        owner = self.guard.owner
        stdout = bytearray()
        stderr = Tail()

        def collect(chunk: bytes) -> None:
            stdout.extend(chunk)
            if len(stdout) > MAX_REPLY_BYTES:
                raise ProcessError(f"printed more than {show_size(MAX_REPLY_BYTES)}", str(stderr))

        own = {"MM_CONFIG_DIR": os.path.dirname(hook.origin.file), "MM_HOOK_EVENT": hook.event}
        try:
            async with (
                self.supervisor.script_run(self.guard) as (clock, token),
                clock.limit(hook.timeout),
            ):
                status = await owner.scope.run(
                    command or ("/bin/sh", "-c", hook.command or ""),
                    owner.process_env.with_env({**token, **own, **variables}),
                    stdin=stdin,
                    stdout=collect,
                    stderr=stderr,
                )
        except TimeoutError:
            raise ProcessError(timed_out(hook.timeout), str(stderr)) from None
        return Finished(status, bytes(stdout), str(stderr))
