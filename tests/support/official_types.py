"""Checks a request against the types of the official `openai` and `anthropic` packages.

Pydantic would let unknown keys pass, and hosted APIs don't, so this walks the types itself.
"""

import collections.abc
import importlib
import types
import typing
from functools import cache

from typing_extensions import get_type_hints, is_typeddict

_REQUESTS = {
    "/v1/chat/completions": "openai.types.chat.completion_create_params:CompletionCreateParams",
    "/v1/responses": "openai.types.responses.response_create_params:ResponseCreateParams",
    "/v1/messages": "anthropic.types.message_create_params:MessageCreateParams",
}
_EXTENSIONS = {
    # Other servers of the chat API send these, and get them back.
    "ChatCompletionAssistantMessageParam": {"reasoning", "reasoning_content", "reasoning_details"},
    "ChatCompletionMessageFunctionToolCallParam": {"extra_content"},
    # OpenRouter's, for Claude.
    "CompletionCreateParamsStreaming": {"cache_control"},
    "ChatCompletionContentPartTextParam": {"cache_control"},
    "ChatCompletionContentPartImageParam": {"cache_control"},
}


def check_requests(requests):
    """Assert that each request fits. A message that many requests repeat is checked once."""
    seen = set()
    for request in requests:
        field = "input" if "input" in request.body else "messages"
        try:
            messages = {(request.api, repr(each)): each for each in request.body.get(field, ())}
        except RecursionError:  # a test of deep nesting
            continue
        new = [message for key, message in messages.items() if key not in seen]
        seen.update(messages)
        problem = misfit(request.api, request.body | {field: new})
        assert not problem, problem


def misfit(path, body):
    """Return where a request departs from its official type, or None. Ollama's API has none."""
    if path not in _REQUESTS:
        return None
    module, name = _REQUESTS[path].split(":")
    name += "Streaming" if body.get("stream") else "NonStreaming"
    return _misfit(body, getattr(importlib.import_module(module), name), "request")


def _misfit(value, kind, where):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return None
    if origin in (typing.Required, typing.Annotated):
        return _misfit(value, arguments[0], where)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            if not (problem := _misfit(value, option, where)):
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: problem.partition(":")[0].count("."))
    if origin is typing.Literal:
        fits = value in arguments
    elif is_typeddict(kind):
        if isinstance(value, dict):
            return _fields_misfit(value, kind, where)
        fits = False
    elif origin is dict:
        fits = isinstance(value, dict)
    elif origin and issubclass(origin, collections.abc.Iterable):
        if isinstance(value, list):
            items = (_misfit(v, arguments[0], f"{where}.{n}") for n, v in enumerate(value))
            return next(filter(None, items), None)
        fits = False
    else:
        fits = isinstance(value, (int, float) if kind is float else origin or kind)
    return None if fits else f"{where}: {value!r:.80} is no {kind!r:.200}"


def _fields_misfit(value, kind, where):
    fields, required = _fields(kind)
    if missing := required - value.keys():
        return f"{where}: {kind.__name__} needs {sorted(missing)}"
    if unknown := value.keys() - fields.keys() - _EXTENSIONS.get(kind.__name__, set()):
        return f"{where}: {kind.__name__} has no {sorted(unknown)}"
    known = (key for key in value if key in fields)
    return next(filter(None, (_misfit(value[k], fields[k], f"{where}.{k}") for k in known)), None)


@cache
def _fields(kind):
    fields = get_type_hints(kind, include_extras=True)
    required = {key for key, hint in fields.items() if typing.get_origin(hint) is typing.Required}
    return fields, required
