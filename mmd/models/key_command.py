"""Runs a model's `apiKeyCommand`. Its key is kept in memory only."""

import asyncio

from mmd.errors import ModelError, ProcessError
from mmd.events import Emit, Notice
from mmd.masking import mask
from mmd.models.endpoint import fits_a_header
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit

TIMEOUT_SECONDS = 60
"""A password manager may wait for its user."""
MAX_KEY_BYTES = 16 << 10


async def run_key_command(command: str, process_env: ProcessEnv, scope: Scope, emit: Emit) -> str:
    """Return the key that the command prints. No error repeats any of that output."""
    printed = bytearray()
    stderr = Tail()

    def collect(chunk: bytes) -> None:
        printed.extend(chunk)
        if len(printed) > MAX_KEY_BYTES:
            raise ProcessError(f"printed more than {MAX_KEY_BYTES >> 10} KiB")

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            shell = ["/bin/sh", "-c", command]
            status = await scope.run(shell, process_env, stdout=collect, stderr=stderr)
    except TimeoutError:
        problem = f"did not finish within {TIMEOUT_SECONDS} s"
    except ProcessError as error:
        problem = str(error)
    else:
        key = printed.decode("utf-8-sig", errors="replace").strip()
        if status:
            problem = describe_exit(status)
        elif not key:
            problem = "printed no key"
        elif not fits_a_header(key):
            problem = "must print only the key, as one line of ASCII"
        else:
            return key
    # A notice reaches only the user, while an error in a callee is also read by a model.
    if complaint := str(stderr):
        secrets = printed.decode(errors="replace").split()
        emit(Notice(f"apiKeyCommand: {mask(complaint, secrets)}"))
    raise ModelError(f"the model's apiKeyCommand {problem}")
