"""The turn loop: from a question to its answer."""

from mmd.agent.calls import run_calls
from mmd.agent.equipment import equip
from mmd.agent.generation import generate
from mmd.agent.guards import consult, enforce
from mmd.agent.review import Review
from mmd.agent.session import excerpt
from mmd.agent.work import Work
from mmd.errors import CutOff, MmError
from mmd.events import Text
from mmd.messages import UserMessage, join


async def answer(work: Work, prompt: str, context: str = "") -> str:
    history = work.session.history
    question = await _admit(work, prompt, context)
    equipment, review = await equip(work), Review(work)
    drafting = work.in_private() if review.holds_text else work
    history.add(question)
    work.session.pending_context = ""
    while True:
        reply = await generate(drafting, equipment, question)
        message = reply.message
        if message.calls:
            history.add(message)
            if review.holds_text and message.text and not work.session.agent.output_schema:
                work.emit(Text(message.text))
            await run_calls(work, equipment, reply)
            continue
        if not message.text.strip():
            cause = "reached its token limit" if reply.cut_off else "gave an empty answer"
            raise MmError(f"the model {work.session.model_choice} {cause}")
        text = await review.judge(reply)
        if text is None:
            continue
        if review.holds_text:
            work.emit(Text(text))
        if reply.cut_off:
            raise CutOff("the answer was cut off by the model's token limit", text)
        return text


async def _admit(work: Work, prompt: str, context: str) -> UserMessage:
    """The question as `preGeneration` leaves it. Nothing keeps what it was before."""
    session = work.session
    verdict = await consult(work, "preGeneration", {"prompt": prompt})
    enforce(verdict, "the question was not sent")
    prompt = verdict.payload["prompt"]
    work.span.detail = excerpt(prompt)
    session.journal.save_span(work.span)
    session.entitle(prompt)
    return UserMessage(prompt, join(session.pending_context, context, verdict.context))
