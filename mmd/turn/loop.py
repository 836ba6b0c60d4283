"""The turn loop: from a question to its answer."""

from msgspec import Struct
from msgspec.structs import replace

from mmd.errors import CutOff, Halted, ModelError, Refused
from mmd.events import Steered, Text
from mmd.messages import Image, ToolResult, UserMessage, join, title_of
from mmd.models.base import Reply
from mmd.session.context import RunContext
from mmd.session.hooks import raise_if_refused, run_hooks
from mmd.session.state import RequestPrefix
from mmd.turn.attachments import attachments_field, kept_images
from mmd.turn.calls import run_calls
from mmd.turn.final_answer import FinalAnswerCheck
from mmd.turn.prefix import request_prefix
from mmd.turn.repeats import RepeatedFailures
from mmd.turn.window import request_within_window

_EMPTY_REPLY_RETRIES = 2


class Question(Struct, frozen=True):
    text: str
    context: str = ""
    """What the caller's hooks add for the model."""
    images: tuple[Image, ...] = ()


async def answer(context: RunContext, asked: Question) -> str:
    """Request replies and run their calls, until the model gives an answer that stands."""
    history = context.session.history
    question = await filter_question(context, asked)
    context.describe_span(title_of(question.text))
    context.session.tracer.annotate(context.span, input=question.text)
    prefix = await request_prefix(context)
    check, repeats = FinalAnswerCheck(context), RepeatedFailures()
    drafting = context.unstreamed() if check.holds_text else context
    question = add_question(context, question)
    while True:
        reply = await _request_reply(drafting, prefix, question)
        if reply.message.calls:
            # No hook checks the text beside a call, so it is held back as an answer would be.
            history.add(replace(reply.message, withheld=check.holds_text))
            await run_calls(context, prefix, reply, repeats)
            await _take_steering(context)
        elif (text := await check.accept(reply)) is not None:
            if check.holds_text:
                context.emit(Text(text))
            if reply.cut_off:
                raise CutOff("the answer was cut off by the model's token limit", text)
            if not await _take_steering(context):
                context.session.tracer.annotate(context.span, output=text)
                return text


async def filter_question(context: RunContext, asked: Question) -> UserMessage:
    """Return a question as `preGeneration` leaves it. Nothing keeps what it was before."""
    fields = {"prompt": asked.text} | attachments_field(asked.images)
    verdict = await run_hooks(context, "preGeneration", fields)
    raise_if_refused(verdict, "the question was not sent")
    images = kept_images(verdict, asked.images)
    return UserMessage(verdict.payload["prompt"], join(asked.context, verdict.context), images)


def add_question(context: RunContext, question: UserMessage) -> UserMessage:
    """Add a question to the history, with the context that has been waiting for one."""
    session = context.session
    session.set_title(question.text)
    session.history.add_lasting_context(session.start_context)
    session.start_context = ""
    question = replace(question, context=join(session.history.pending_context, question.context))
    session.history.add(question)
    return question


async def _request_reply(
    context: RunContext, prefix: RequestPrefix, question: UserMessage
) -> Reply:
    """Return a reply with calls or text. Models now and then say nothing after a tool result."""
    session = context.session
    after_result = isinstance(session.history.messages[-1], ToolResult)
    for _ in range(1 + _EMPTY_REPLY_RETRIES * after_result):
        reply = await request_within_window(context, prefix, question)
        if reply.message.calls or reply.message.text.strip():
            return reply
        if reply.cut_off:
            raise ModelError(f"the model {session.model_choice} reached its token limit")
    raise ModelError(f"the model {session.model_choice} gave an empty answer")


async def _take_steering(context: RunContext) -> bool:
    """Give the model what the user has typed meanwhile. Return whether there was anything."""
    waiting, taken = context.inbox.messages, False
    while waiting:
        try:
            message = await filter_question(context, Question(waiting[0]))
        except Refused as refusal:
            waiting.popleft()
            if isinstance(refusal, Halted):
                raise
            context.session.notify(str(refusal))
        else:
            waiting.popleft()
            add_question(context, message)
            context.emit(Steered(message.text))
            taken = True
    return taken
