"""Whether a final answer stands: `outputSchema` first, then the `postGeneration` hooks."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from mmd.agent.guards import consult, enforce
from mmd.agent.session import excerpt
from mmd.agent.work import Work
from mmd.errors import MmError
from mmd.hooks.chain import matching
from mmd.messages import UserMessage
from mmd.models.base import Reply

_SCHEMA_RETRIES = 2
_DENIALS_TO_WORK_ON = 3


class Review:
    """The answers to one question."""

    def __init__(self, work: Work) -> None:
        self._work, self._schema = work, work.session.agent.output_schema
        self._misfits = self._denials = 0
        hooked = matching(work.session.guards, "postGeneration")
        self.holds_text = bool(hooked) or self._schema is not None
        """Text that may yet be turned down is not streamed."""

    async def judge(self, reply: Reply) -> str | None:
        """The answer if it stands, or None once the model has been told why it does not."""
        session, text = self._work.session, reply.message.text
        if self._schema is not None:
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
        if (problem := await asyncio.to_thread(_check, text, self._schema)) is None:
            return None
        self._misfits += 1
        rule, detail = problem
        if self._misfits > _SCHEMA_RETRIES:
            raise MmError(f"{self._misfits} answers in a row did not fit outputSchema: {rule}")
        return (
            f"Your answer does not fit the schema: {rule}. {detail}\nAnswer again, in JSON alone."
        )

    async def _denial(self, text: str) -> str | None:
        if not self.holds_text:
            return None
        sent_back = self._denials > 0
        verdict = await consult(self._work, "postGeneration", {"answer": text}, sent_back=sent_back)
        if verdict.outcome == "deny" and self._denials < _DENIALS_TO_WORK_ON:
            self._denials += 1
            self._work.session.notify(f"the answer was sent back: {verdict.refusal}")
            return f"Your answer was {verdict.refusal}"
        enforce(verdict, "the answer was withheld")
        if verdict.context:
            self._work.session.pending_context = verdict.context
        return None


def _without_fence(text: str) -> str:
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text[:-3].partition("\n")[2].strip()
    return text


def _check(text: str, schema: Mapping[str, Any]) -> tuple[str, str] | None:
    """The rule that is broken, which quotes nothing of the answer, and the details, which do."""
    from jsonschema import Draft202012Validator, exceptions, validators

    try:
        document = msgspec.json.decode(text)
        validator = validators.validator_for(schema, Draft202012Validator)(schema)
        error = exceptions.best_match(validator.iter_errors(document))
    except (msgspec.DecodeError, RecursionError) as problem:
        return "it is not JSON", str(problem)
    if error is None:
        return None
    rule = "/".join(map(str, error.absolute_schema_path))
    return f"it breaks the rule at {rule}", f"At {error.json_path}: {excerpt(error.message)}"
