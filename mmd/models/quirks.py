"""What particular servers say and demand. Everything here is data: add a new server's words here.

The patterns are searched for in the body of an error, unless they say otherwise.
"""

import re
from enum import Enum, auto
from typing import NamedTuple


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Errors

OVERFLOW = _any_of(
    r"context[_ ](length|size|window)[_ ](has been )?exceeded",  # OpenAI, llama.cpp
    r"exceed_context_size",  # llama.cpp
    r"(exceeds?|longer than|greater than) (the )?([\w']+ )?context (length|window|size|limit)",
    r"context window exceeds limit",  # MiniMax
    r"exceeded model token limit",  # Kimi
    r"(prompt|input) (is )?too long",  # Anthropic, Bedrock
    r"too many (input )?tokens",
    r"reduce the length of the messages",  # Groq
    r"maximum (context|model|prompt|input) (length|limit)",  # vLLM, Mistral, xAI
    r"maximum number of tokens allowed",  # Gemini
    r"tokens exceed the configured limit",  # OpenAI
    r"`max_new_tokens` must be <=",  # Text Generation Inference
    r"while limit is",  # Cerebras
    r"range of input length should be",  # Alibaba
    r"context length of only",  # LM Studio
)
BEFORE_WINDOW_SIZE = _any_of(
    r'n_ctx"?: ?',
    r"context (size|length) \(",
    r"context length of only ",
    r"maximum \w+ length (is|of) ",
    r"configured limit of ",
    r"model token limit: ",
    r"tokens allowed \(",
    r"tokens > ",
    r"while limit is ",
    r"too large for model with ",
    r"input length should be \[1, ",
    r"`max_new_tokens` must be <= ",
)
"""What comes just before the window's size, in an overflow error that names it."""

REFUSAL = _any_of(
    r"content[_ ]?(filter|policy|management|moderation)",  # Azure, OpenAI
    r"flagged|usage polic|safety system|policy_violation|bio_policy",  # OpenAI, OpenRouter
    r"data_?inspection_?failed",  # Alibaba
    r"content exists risk",  # DeepSeek
    r"considered high risk",  # Kimi
    r"prohibited_content",  # Gemini
)
MALFORMED_CALL = _any_of(
    r"tool_use_failed|failed to call a function",  # Groq
    r"(error parsing|failed to parse) (the )?tool call",  # Ollama, llama.cpp
    r"failed to parse input at pos",  # llama.cpp
    r"XML syntax error",  # Ollama, with Qwen's calls
    r"malformed_function_call",  # Gemini
)
OUT_OF_CREDIT = _any_of(r"insufficient_quota")
"""OpenAI sends this as a 429, and no wait cures it."""
BEFORE_RETRY_DELAY = _any_of(
    r'"retryDelay": ?"',  # Gemini
    r"(retry|try again) (in|after) ",  # OpenAI, Azure, Groq
)
STATUS_OF_ERROR_TYPE = {
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_request_error": 400,
}
"""For an error inside a stream, which has no HTTP status of its own."""


class Advice(NamedTuple):
    words: re.Pattern[str]
    remedy: str
    path: str = ""
    """The one API that it is for, if it is not for all."""


MAX_TOOLS = 128
"""OpenAI's limit, which other providers have copied."""
FEWER_TOOLS = "for too many tools, choose fewer with `tools` in each entry of `mcpServers`"
ADVICE = (
    Advice(
        _any_of(r"v1/responses", r"responses api"),
        "set `api: responses` in the agent file's `model`",
        "/chat/completions",
    ),
    Advice(
        _any_of(r"unknown parameter: '(seed|stop|n|response_format|logit_bias|\w+_penalty)'"),
        "for this parameter, set `api: chat` in the agent file's `model`",
        "/responses",
    ),
    Advice(
        _any_of(
            r"tools\W.{0,40}(array too long|maximum number of items)",  # OpenAI, Groq
            r"too many tools|maximum (of \d+ )?tools",
        ),
        FEWER_TOOLS,
    ),
    Advice(
        _any_of(r"does not support tools", r"endpoints found that support tool"),
        "choose a model that calls tools, or set `tools: []` in the agent file",
    ),
    Advice(
        _any_of(r"enable-auto-tool-choice"),  # vLLM
        "start the server with those options, or set `tools: []` in the agent file",
    ),
)
"""Errors that only the user can mend."""


# Optional parts of a request


class Option(Enum):
    """A part of a request that mm can do without."""

    USAGE_IN_STREAM = auto()
    ENCRYPTED_REASONING = auto()
    AUTOMATIC_CACHING = auto()
    CACHE_MARKS = auto()
    MESSAGES_WITHOUT_REASONING = auto()
    PAST_REASONING = auto()
    IMAGES = auto()
    OUTPUT_SCHEMA = auto()


REJECTED_OPTIONS = {
    Option.USAGE_IN_STREAM: _any_of(r"stream_options"),
    Option.ENCRYPTED_REASONING: _any_of(r"encrypted content is not supported", r"['\"`]include"),
    Option.AUTOMATIC_CACHING: _any_of(r"cache_control", r"automatic caching"),
    Option.CACHE_MARKS: _any_of(r"cache_control"),
    # DeepSeek wants reasoning even with a message that had none, or that another model wrote.
    Option.MESSAGES_WITHOUT_REASONING: _any_of(r"reasoning_content.{0,40}(passed back|missing)"),
    Option.IMAGES: _any_of(r"image", r"\bvision", r"multi-?modal"),
    # A signature is valid only after the prompt that it was made for, which a summary replaces.
    Option.PAST_REASONING: _any_of(r"thinking|reasoning|signature|encrypted|item with id"),
    Option.OUTPUT_SCHEMA: _any_of(r"schema"),
}
"""The words that blame each option. The first option that is blamed and was sent is dropped."""
SUSPECTED_OPTIONS = (Option.OUTPUT_SCHEMA, Option.IMAGES)
"""What to drop, in this order, when a rejection blames nothing."""


# Replies


class Ending(Enum):
    COMPLETE = auto()
    CUT_OFF = auto()
    REFUSED = auto()
    NOT_YET = auto()


_STOP_REASONS = {
    Ending.COMPLETE: (
        "stop tool_calls function_call end_turn tool_use stop_sequence"
        " eos eos_token end complete completed tool_call"
    ),
    Ending.CUT_OFF: (
        "length model_length context_length max_tokens max_output_tokens max_messages"
        " model_context_window_exceeded pause_turn reasoning_deadline_exceeded"
    ),
    Ending.REFUSED: (
        "content_filter content_filtered refusal safety sensitive recitation"
        " prohibited_content blocklist spii guardrail_intervened"
    ),
    Ending.NOT_YET: "null none",
}
ENDINGS = {word: ending for ending, words in _STOP_REASONS.items() for word in words.split()}
"""What each API's reason for stopping means, in lower case. Any other reason is a failure."""
EXPLAINED_FAILURES = {"schema_enforcement_failed": "could not keep its reply to outputSchema"}

CALL_IN_TEXT = re.compile(
    r"<\|?tool_calls?\|?>\s*(\{|\[|<|\w+\s*[<({])"  # Qwen, Hermes, Granite, GLM
    r"|<function=\w"  # Llama, Qwen Coder
    r"|<\|python_tag\|>\S"  # Llama
    r"|\[TOOL_CALLS\]\s*(\[|\w+\s*[\[{])"  # Mistral
    r"|<\|tool_calls?_(section_)?begin\|>"  # Kimi
    r"|<｜tool▁calls?▁begin｜>"  # DeepSeek
    r"|<invoke name="  # Claude, MiniMax
)
"""Searched for in an answer: the start of a call that the server did not recognise."""


# Models and addresses

HOSTED_ONLY_MODEL = _any_of(r"^(gpt-\d|chatgpt-|o\d(-|$)|claude-|gemini-|grok-)")
"""Searched for in a name. Nobody can run these, so a gateway to one costs its maker's price."""
CACHED_ON_REQUEST = _any_of(r"anthropic/claude")
"""Searched for in a name. Through OpenRouter, Claude caches only what a request asks it to."""
EMBEDDING_MODEL = _any_of(r"embed|bert\b|minilm|\bbge-")
"""Searched for in a name and family, for an Ollama that does not list a model's capabilities."""
OPENAI_ADDRESS = _any_of(r"^https://(\w+\.)?api\.openai\.com(:443)?(/|$)")
WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length")
"""Where a server's list of models gives the context size."""
RESPONSES_PARAMS = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
}
"""Where the Responses API takes a parameter that `params` names as chat completions do."""
