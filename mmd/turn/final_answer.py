"""Whether a final answer stands: `outputSchema` first, then the `postGeneration` hooks."""

import asyncio
from collections.abc import Mapping
from subprocess import DEVNULL
from typing import Any

import msgspec
from msgspec.structs import replace

from mmclient.contract import minimal_environment
from mmd.errors import CutOff, Misfit, MmError
from mmd.hooks.chain import matching
from mmd.messages import HookContext, UserMessage
from mmd.models.base import Reply
from mmd.processes import ProcessEnv, Scope, describe_exit, python_command
from mmd.session.context import RunContext
from mmd.session.hooks import raise_if_refused, run_hooks

_SCHEMA_RETRIES = 2
_DENIALS_TO_WORK_ON = 3
_CHECK_SECONDS = 5
_SLOW_KEYWORDS = (b'"pattern"', b'"patternProperties"', b'"uniqueItems"')


class FinalAnswerCheck:
    """Checks each answer that the model gives to one question."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._schema = context, context.session.agent.output_schema
        self._misfits = self._denials = 0
        hooked = matching(context.session.guards, "postGeneration")
        self.holds_text = bool(hooked) or self._schema is not None
        """Text that may yet be turned down is not streamed."""

    async def accept(self, reply: Reply) -> str | None:
        """Return the answer if it stands, or None once the model has been told why it does not."""
        session, text = self._context.session, reply.message.text
        if self._schema is not None:
            if reply.cut_off:  # even what happens to parse is not the whole answer
                raise CutOff("the answer was cut off by the model's token limit", "")
            text = _without_fence(text)
        stands = False
        try:
            objection = await self._misfit(text) or await self._denial(text)
            stands = objection is None
        finally:
            session.history.add(replace(reply.message, withheld=not stands))
        if objection:
            session.history.add(UserMessage("", objection))
            return None
        return text

    async def _misfit(self, text: str) -> str | None:
        if self._schema is None:
            return None
        if (problem := await _check(text, self._schema, self._context.session.scope)) is None:
            return None
        self._misfits += 1
        rule, detail = problem
        if self._misfits > _SCHEMA_RETRIES:
            raise Misfit(f"{self._misfits} answers did not fit outputSchema: {rule}")
        return (
            f"Your answer does not fit the schema: {rule}. {detail}\nAnswer again, in JSON alone."
        )

    async def _denial(self, text: str) -> str | None:
        if not self.holds_text:
            return None
        sent_back = self._denials > 0
        verdict = await run_hooks(
            self._context, "postGeneration", {"answer": text}, sent_back=sent_back
        )
        if verdict.outcome == "deny" and self._denials < _DENIALS_TO_WORK_ON:
            self._denials += 1
            self._context.session.notify(f"the answer was sent back: {verdict.refusal}")
            return f"Your answer was {verdict.refusal}"
        raise_if_refused(verdict, "the answer was withheld")
        if verdict.context:
            self._context.session.history.add(HookContext(verdict.context))
        return None


def _without_fence(text: str) -> str:
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text[:-3].partition("\n")[2].strip()
    return text


async def _check(text: str, schema: Mapping[str, Any], scope: Scope) -> tuple[str, str] | None:
    """Check in a child process if the schema has a keyword that could run for ever."""
    written = msgspec.json.encode(schema)
    if not any(keyword in written for keyword in _SLOW_KEYWORDS):
        from mmd.turn.schema_check import check  # jsonschema is slow to import

        return await asyncio.to_thread(check, text, schema)
    command, output = python_command("mmd.turn.schema_check"), bytearray()
    env, job = ProcessEnv("/", minimal_environment()), msgspec.json.encode([text, schema])
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            status = await scope.run(command, env, stdin=job, stdout=output.extend, stderr=DEVNULL)
    except TimeoutError:
        raise MmError(
            f"checking the answer against outputSchema took over {_CHECK_SECONDS} s; "
            "look for a `pattern` that backtracks"
        ) from None
    if status:
        raise MmError(f"the check of the answer against outputSchema {describe_exit(status)}")
    problem: tuple[str, str] | None = msgspec.json.decode(output, type=tuple[str, str] | None)
    return problem
