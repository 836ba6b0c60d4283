"""An MCP server as a child. The SDK's own launcher would give it the daemon's environment."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.errors import ProcessError
from mmd.processes import Scope, Sink, describe_exit
from mmd.surrogates import mend_surrogates
from mmd.tools.mcp.launch import Launch

_EXIT_SECONDS = 0.5
TOO_LONG = f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"

Streams = tuple[Any, Any]
"""The SDK's read and write streams, whose types it keeps private."""


def _message(text: str) -> SessionMessage:
    """Mend the lone surrogates that JavaScript can send, or the reply is dropped as noise."""
    text = mend_surrogates(text, "\N{REPLACEMENT CHARACTER}")
    return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))


@asynccontextmanager
async def over_stdio(launch: Launch, stderr: Sink) -> AsyncIterator[Streams]:
    """Start the server. Raise `ProcessError` as soon as it has gone."""
    scope = await launch.enter_sandbox() if launch.enter_sandbox else Scope()
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def receive() -> None:
        try:
            while line := await reader.readline():
                with suppress(ValueError, anyio.BrokenResourceError):  # many servers print noise
                    await to_client.send(_message(line.decode(errors="replace")))
                await asyncio.sleep(0)
        except ValueError as error:
            raise ProcessError(TOO_LONG) from error
        await asyncio.sleep(_EXIT_SECONDS)
        raise ProcessError("closed its output")

    async def send() -> None:
        async for each in from_client:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            if not writer.is_closing():
                writer.write(f"{text}\n".encode())
                with suppress(OSError):
                    await writer.drain()

    async def watch() -> None:
        raise ProcessError(describe_exit(await child.wait()))

    with to_client, incoming, outgoing, from_client, closing(scope):
        child, reader, writer = await scope.converse(
            launch.command, launch.process_env, stderr=stderr, line_limit=MAX_MESSAGE_BYTES
        )
        with closing(writer):
            async with anyio.create_task_group() as tasks:
                for job in (receive, send, watch):
                    tasks.start_soon(job)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
