"""One session's client for one model. It sends a request until it has a whole reply, or fails."""

import asyncio
import random
from collections.abc import Callable

import msgspec

from mmd.errors import ContentRefused, ContextOverflow, ModelError
from mmd.events import Emit, Notice
from mmd.messages import Usage
from mmd.models.apis.base import Api
from mmd.models.base import (
    SMALL_REQUEST_TOKENS,
    MalformedCall,
    Reply,
    Request,
    UnexplainedRejection,
)
from mmd.models.endpoint import Endpoint, key_sources
from mmd.models.failures import ServerFault, Unreachable, brief
from mmd.models.http import Http
from mmd.models.lookups import SharedLookups
from mmd.models.prices import Tariff
from mmd.models.quirks import FEWER_TOOLS, MAX_TOOLS, Option
from mmd.models.reply import MAX_TOKENS, ReplyBuilder
from mmd.models.servers import Server

RETRIES = 3
RATE_LIMIT_RETRIES = 7
"""For a 429 that names no delay. Together they outlast a limit that is counted by the minute."""
FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 60


class ModelClient:
    def __init__(
        self,
        api: Api,
        server: Server,
        http: Http,
        windows: SharedLookups[int | None],
        find_tariff: Callable[[], asyncio.Future[Tariff | None]],
    ) -> None:
        self._api = api
        self._choice = api.choice
        self._server = server
        self._http = http
        self._windows = windows
        self._find_tariff = find_tariff
        self._tariff: asyncio.Future[Tariff | None] | None = None
        self._has_answered = False

    @property
    def context_window(self) -> int | None:
        return self._api.window

    async def complete(self, request: Request, emit: Emit) -> Reply:
        self._price_lookup()  # runs while the model thinks
        dropped = self._api.dropped
        left_out = self._api.history.images_left_out
        try:
            reply = await self._send_until_whole(request, emit)
        except ModelError:
            self._api.set_dropped(dropped)  # doing without those options did not help
            await self.has_price()  # the caller prices what the attempt may have cost
            raise
        if (count := self._api.history.images_left_out) > left_out:
            emit(Notice(f"to make room, the model gets a note for the {count} oldest images"))
        if await self.has_price() and reply.usage:
            return msgspec.structs.replace(reply, usage=self.with_cost(reply.usage))
        return reply

    async def has_price(self) -> bool:
        return await self._known_tariff() is not None

    def with_cost(self, usage: Usage) -> Usage:
        lookup = self._price_lookup()
        tariff = lookup.result() if lookup.done() else None
        return msgspec.structs.replace(usage, cost=tariff.cost(usage)) if tariff else usage

    def connect_ahead(self) -> None:
        self._price_lookup()
        if endpoint := self._server.public_endpoint():
            self._http.connect_ahead(endpoint)

    async def _known_tariff(self) -> Tariff | None:
        lookup = self._price_lookup()  # other sessions share it
        return lookup.result() if lookup.done() else await asyncio.shield(lookup)

    def _price_lookup(self) -> asyncio.Future[Tariff | None]:
        self._tariff = self._tariff or self._find_tariff()
        return self._tariff

    async def _send_until_whole(self, request: Request, emit: Emit) -> Reply:
        retries = 0
        has_new_key = False
        lacks_images = False
        while True:
            builder = self._api.builder(emit)
            async with self._server.use(emit) as endpoint:
                lacks_images |= await self._api.drop_ignored_images(self._http, endpoint, request)
                fault = await self._attempt(request, endpoint, builder)
                if fault is None:
                    if lacks_images:
                        emit(Notice(f"{self._choice} does not take an image, and got a note"))
                    return await self._accept(request, endpoint, builder, emit)
            problem = self._describe(fault, request, endpoint)
            if fault.is_malformed_call:  # first, since its body quotes what the model wrote
                raise MalformedCall(problem)
            if fault.is_overflow:
                await self._learn_window(endpoint, builder, told=fault.window)
                raise ContextOverflow(problem)
            if request.shown and builder.answer:
                raise _error_for(fault, f"{problem}; the answer is incomplete")
            if fault.status == 401 and self._server.forget_key() and not has_new_key:
                has_new_key = True
            elif option := self._api.drop_rejected_option(request, fault):
                lacks_images |= option is Option.IMAGES
            else:
                retries += 1
                await self._wait_to_retry(fault, retries, problem, emit)
            request.before_retry()

    async def _attempt(
        self, request: Request, endpoint: Endpoint, builder: ReplyBuilder
    ) -> ServerFault | None:
        """Send the request once, and return what went wrong, if anything."""
        body = self._api.encode(request, endpoint)
        try:
            try:
                await self._http.stream(endpoint, self._api.path, body, builder)
            except ServerFault as fault:
                # A connection that breaks after the last word loses only the usage.
                if fault.status or not (builder.complete and fault.retryable):
                    raise
            builder.finish()
        except msgspec.DecodeError as error:
            return ServerFault("sent a reply that mm cannot read", str(error))
        except ServerFault as fault:
            fault.path = self._api.path
            return fault
        return None

    async def _accept(
        self, request: Request, endpoint: Endpoint, builder: ReplyBuilder, emit: Emit
    ) -> Reply:
        usage = builder.usage or Usage()
        if max(request.tokens, usage.total) >= SMALL_REQUEST_TOKENS:
            await self._learn_window(endpoint, builder)
        if self._was_truncated(request, builder):
            raise ContextOverflow(
                f"{endpoint.title} cut the prompt to fit its context of {self._api.window} tokens"
            )
        builder.cut_off |= self._api.reached_token_limit(usage)
        asked = self._choice.name
        served = builder.served_model
        if served and asked.lower() not in served.lower() and not self._has_answered:
            served = brief(served, endpoint.secrets)
            emit(Notice(f"{endpoint.title} answered with {served}, not with {asked}"))
        self._has_answered = True
        return builder.build(str(self._choice), self._api.history.call_ids)

    async def _learn_window(
        self, endpoint: Endpoint, builder: ReplyBuilder, told: int | None = None
    ) -> None:
        """Take the context size that an error `told`, or else ask the server if it is unknown."""
        api = self._api
        model = (endpoint.url, self._choice.provider, self._choice.name)
        if told:
            if not api.window:
                self._windows.put(model, told)
            api.window = min(told, api.window or told)
        elif not api.window:
            size = await self._windows.get(
                model, lambda: api.ask_window(self._http, endpoint, builder)
            )
            if size and 0 < size < MAX_TOKENS:
                api.window = size
            elif tariff := await self._known_tariff():
                api.window = tariff.window

    def _was_truncated(self, request: Request, builder: ReplyBuilder) -> bool:
        """Detect Ollama's silent cut: it drops old messages, then fills its window exactly."""
        read = builder.usage.input_tokens if builder.usage else 0
        if builder.may_be_truncated:
            if self._api.window:
                if request.tokens > self._api.window and len(request.messages) > 1:
                    return True
            elif read >= SMALL_REQUEST_TOKENS and read.bit_count() == 1:  # as its defaults are
                self._api.window = read
        return read == self._api.window

    async def _wait_to_retry(
        self, fault: ServerFault, retry: int, problem: str, emit: Emit
    ) -> None:
        """Wait before retry number `retry`, or raise `ModelError` if there should be none."""
        # A server that has never answered is more likely absent than restarting.
        if not (fault.retryable or (isinstance(fault, Unreachable) and self._has_answered)):
            raise _error_for(fault, problem)
        seconds = fault.retry_after
        allowed = self._choice.retries
        if allowed is None:
            allowed = RATE_LIMIT_RETRIES if fault.status == 429 and seconds is None else RETRIES
        if retry > allowed:
            count = "1 retry" if retry == 2 else f"{retry - 1} retries"
            raise ModelError(f"{problem}; gave up after {count}" if allowed else problem)
        if seconds is None:
            backoff = FIRST_RETRY_SECONDS * 2 ** min(retry - 1, 10) * random.uniform(1, 1.25)
            seconds = min(backoff, MAX_RETRY_SECONDS)
        if seconds > MAX_RETRY_SECONDS:
            raise ModelError(f"{problem}; it asks to wait {seconds:.0f} s")
        emit(Notice(f"{problem}; retry {retry} of {allowed} in {seconds:.1f} s"))
        await asyncio.sleep(seconds)

    def _describe(self, fault: ServerFault, request: Request, endpoint: Endpoint) -> str:
        problem = f"{endpoint.title} {fault}"
        if words := brief(fault.body, endpoint.secrets).removesuffix("."):
            problem += f": {words}"
        advice = self._key_advice() if fault.status == 401 else fault.advice
        if fault.is_unexplained and len(request.tools) > MAX_TOOLS:
            advice = FEWER_TOOLS
        return f"{problem}; {advice}" if advice else problem

    def _key_advice(self) -> str:
        if self._choice.api_key_command:
            return "check the key that the model's apiKeyCommand prints"
        if variables := key_sources(self._choice):
            return f"set {' or '.join(variables)} to a valid key"
        return "name the variable that holds the key with the model's apiKeyEnv"


def _error_for(fault: ServerFault, message: str) -> ModelError:
    if fault.is_refusal or fault.status == 403:  # a firewall may block what a tool printed
        return ContentRefused(message)
    return UnexplainedRejection(message) if fault.is_unexplained else ModelError(message)
