"""One session's line to one model: a request is sent until it gets a whole reply, or must fail."""

import asyncio
import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import msgspec

from mmd.errors import ContextOverflow, MmError
from mmd.events import Emit, Notice
from mmd.models.api import Api
from mmd.models.base import Reply, Request
from mmd.models.draft import MAX_TOKENS, Draft
from mmd.models.endpoint import Endpoint, key_variable
from mmd.models.failures import ServerFault, Unreachable, brief
from mmd.models.http import Http
from mmd.models.windows import Windows

MAX_RETRIES = 3
MAX_RETRY_AFTER_SECONDS = 60
FIRST_RETRY_SECONDS = 0.5
SMALL_REQUEST_TOKENS = 1500
"""Below this a request fits any window, so the server is not asked for its own."""

Reach = Callable[[Emit], AbstractAsyncContextManager[Endpoint]]
"""Has the server ready for the time of one request."""


class Line:
    def __init__(self, api: Api, reach: Reach, http: Http, windows: Windows) -> None:
        self._api, self._reach, self._http, self._windows = api, reach, http, windows
        self._choice = api.choice
        self._has_answered = False

    @property
    def context_window(self) -> int | None:
        return self._api.window

    async def complete(self, request: Request, emit: Emit) -> Reply:
        retries = 0
        while True:
            draft = self._api.draft(emit)
            async with self._reach(emit) as endpoint:
                try:
                    await self._receive(request, endpoint, draft)
                except ServerFault as caught:
                    fault = caught
                else:
                    return await self._accept(request, endpoint, draft, emit)
            problem = self._describe(fault, endpoint)
            if fault.is_overflow:
                await self._learn_window(endpoint, draft, told=fault.window)
                raise ContextOverflow(problem)
            if request.shown and draft.answer:
                raise MmError(f"{problem}; the answer is incomplete")
            if not self._api.give_way(fault):
                wait = self._wait_before_retry(fault, retries, problem)
                retries += 1
                emit(Notice(f"{problem}; retry {retries} of {MAX_RETRIES} in {wait:.1f} s"))
                await asyncio.sleep(wait)
            request.before_retry()

    async def _receive(self, request: Request, endpoint: Endpoint, draft: Draft) -> None:
        body = self._api.encode(request, endpoint)
        try:
            await self._http.stream(endpoint, self._api.path, body, draft)
        except msgspec.DecodeError as error:
            raise ServerFault("sent a reply that mm cannot read", str(error)) from None
        except ServerFault as fault:
            if not (draft.whole and fault.passing):  # after the last word, only usage is lost
                raise
        if not draft.whole:
            raise ServerFault("ended its reply early", passing=True)

    async def _accept(
        self, request: Request, endpoint: Endpoint, draft: Draft, emit: Emit
    ) -> Reply:
        if request.tokens >= SMALL_REQUEST_TOKENS:
            await self._learn_window(endpoint, draft)
        if self._was_truncated(request, draft):
            raise ContextOverflow(
                f"{endpoint.title} cut the prompt to fit its context of {self._api.window} tokens"
            )
        asked, served = self._choice.name, draft.stand_in
        if served and asked.lower() not in served.lower() and not self._has_answered:
            served = brief(served, endpoint.secrets)
            emit(Notice(f"{endpoint.title} answered with {served}, not with {asked}"))
        self._has_answered = True
        return draft.reply(str(self._choice), self._api.history.call_ids)

    async def _learn_window(
        self, endpoint: Endpoint, draft: Draft, told: int | None = None
    ) -> None:
        api, model = self._api, (endpoint.url, self._choice.provider, self._choice.name)
        if told:
            if not api.window:
                self._windows.note(model, told)
            api.window = min(told, api.window or told)
        elif not api.window:
            size = await self._windows.get(
                model, lambda: api.ask_window(self._http, endpoint, draft)
            )
            api.window = size if size and 0 < size < MAX_TOKENS else None

    def _was_truncated(self, request: Request, draft: Draft) -> bool:
        """Ollama drops old messages, then cuts what is left to exactly the size of its context."""
        read = draft.usage.input_tokens if draft.usage else 0
        if draft.may_be_truncated:
            if self._api.window:
                if request.tokens > self._api.window and len(request.messages) > 1:
                    return True
            elif read >= SMALL_REQUEST_TOKENS and read.bit_count() == 1:  # as its defaults are
                self._api.window = read
        return read == self._api.window

    def _wait_before_retry(self, fault: ServerFault, retries: int, problem: str) -> float:
        # A server that has never answered is more likely absent than restarting.
        if not (fault.passing or (isinstance(fault, Unreachable) and self._has_answered)):
            raise MmError(problem)
        if retries == MAX_RETRIES:
            raise MmError(f"{problem}; gave up after {MAX_RETRIES} retries")
        if fault.retry_after is None:
            return FIRST_RETRY_SECONDS * 2.0**retries * random.uniform(1, 1.25)
        if fault.retry_after > MAX_RETRY_AFTER_SECONDS:
            raise MmError(f"{problem}; it asks to wait {fault.retry_after:.0f} s")
        return fault.retry_after

    def _describe(self, fault: ServerFault, endpoint: Endpoint) -> str:
        said = brief(fault.said, endpoint.secrets).removesuffix(".")
        problem = f"{endpoint.title} {fault}" + (f": {said}" if said else "")
        if fault.code != 401:
            return problem
        if variable := key_variable(self._choice):
            return f"{problem}; set {variable} to a valid key"
        return f"{problem}; name the variable that holds the key with the model's apiKeyEnv"
